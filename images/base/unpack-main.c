/* vmctl-unpack reads archives that nobody vouches for, so it runs in a jail.
 *
 *   vmctl-unpack identify ARCHIVE RESULT   writes "root", "docker-archive" or "oci-archive"
 *   vmctl-unpack root DISK ARCHIVE         fills the empty ext4 DISK from a root tarball
 *   vmctl-unpack layers DISK FOLDER ARCHIVE...
 *       the same from a container's layers, lowest first, making its working FOLDER if they do not
 *
 * Each archive is read twice: once to learn the final tree, and once for the contents of the files
 * that are in it. So what a later layer deletes never reaches the disk. */
#include "common/files.h"
#include "common/text.h"
#include "images/base/ext4-writer.h"

#include <errno.h>
#include <locale.h>

#define READ_BYTES (1 << 20)

typedef struct archive Archive;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Archive, archive_read_free)

typedef struct {
    Tree *tree;
    Ext4Writer *writer;
    GPtrArray *files; /* for each entry of each archive, the TreeNode of its data or NULL */
    guint next_file;
    const char *disk;
    guint64 written;
    const char *kind;
    gboolean stop;
} Job;

typedef gboolean (*Visit)(Job *job, Archive *archive, struct archive_entry *entry, GError **error);

static gboolean each_entry(Job *job, const char *path, Visit visit, GError **error)
{
    g_autoptr(Archive) archive = archive_read_new();
    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_bzip2(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_format_tar(archive);
    int state = archive_read_open_filename(archive, path, READ_BYTES);
    while (state >= ARCHIVE_WARN && !job->stop) {
        struct archive_entry *entry;
        /* A name that is not UTF-8 draws a warning, and is kept as it is. */
        state = archive_read_next_header(archive, &entry);
        if (state == ARCHIVE_EOF)
            return TRUE;
        if (state >= ARCHIVE_WARN && !visit(job, archive, entry, error)) {
            const char *name = archive_entry_pathname(entry);
            g_prefix_error(error, "%.200s: ", name ? name : "");
            return FALSE;
        }
    }
    const char *reason = archive_error_string(archive);
    return job->stop || error_set(error, VMCTL_ERROR_INVALID, "it is no sound tar archive (%s)",
                                  reason ? reason : "damaged");
}

static gboolean look_for_marks(Job *job, Archive *archive, struct archive_entry *entry,
                               GError **error)
{
    const char *path = archive_entry_pathname(entry);
    g_autofree char *clean = g_canonicalize_filename(path ? path : "", "/");
    if (g_str_equal(clean, "/oci-layout") && g_str_equal(job->kind, "root"))
        job->kind = "oci-archive";
    if (g_str_equal(clean, "/manifest.json"))
        job->kind = "docker-archive";
    job->stop = path_is_within(clean, "/usr") || path_is_within(clean, "/bin") ||
                path_is_within(clean, "/etc");
    if (job->stop)
        job->kind = "root";
    return TRUE;
}

static gboolean learn(Job *job, Archive *archive, struct archive_entry *entry, GError **error)
{
    TreeNode *file;
    if (job->files->len > 4 * TREE_NODE_LIMIT)
        return error_set(error, VMCTL_ERROR_INVALID, "the image has too many entries");
    if (!tree_apply(job->tree, entry, &file, error))
        return FALSE;
    g_ptr_array_add(job->files, file);
    return TRUE;
}

static gboolean fill(Job *job, Archive *archive, struct archive_entry *entry, GError **error)
{
    if (job->next_file == job->files->len)
        return error_set(error, VMCTL_ERROR_INVALID, "the archive changed while it was read");
    const TreeNode *file = job->files->pdata[job->next_file++];
    if (!file || !file->inode)
        return TRUE;
    /* A small archive can unpack to a great deal, and sealing the disk takes as much again. */
    guint64 size = archive_entry_sparse_count(entry) ? 0 : (guint64)archive_entry_size(entry);
    job->written += size;
    if (path_free_space(job->disk) < size + job->written) {
        errno = ENOSPC;
        return error_errno(error, "cannot unpack it");
    }
    return ext4_writer_fill(job->writer, file, archive, archive_entry_size(entry), error);
}

static gboolean unpack(const char *disk, char **archives, const char *working_folder,
                       GError **error)
{
    g_autoptr(Tree) tree = tree_new(working_folder != NULL);
    g_autoptr(GPtrArray) files = g_ptr_array_new();
    g_autoptr(Ext4Writer) writer = ext4_writer_open(disk, error);
    Job job = {.tree = tree, .writer = writer, .files = files, .disk = disk};
    gboolean done = writer != NULL;
    for (char **archive = archives; done && *archive; archive++) {
        tree->layer++;
        done = each_entry(&job, *archive, learn, error);
    }
    done = done && (!working_folder || tree_make_folder(tree, working_folder, error)) &&
           ext4_writer_add_tree(writer, tree, error);
    for (char **archive = archives; done && *archive; archive++)
        done = each_entry(&job, *archive, fill, error);
    return done && ext4_writer_finish(writer, error);
}

static gboolean identify(const char *path, const char *result, GError **error)
{
    Job job = {.kind = "root"};
    return each_entry(&job, path, look_for_marks, error) &&
           file_replace_volatile(result, job.kind, strlen(job.kind), error);
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    (void)setlocale(LC_CTYPE, "C.UTF-8");
    if (argc == 4 && g_str_equal(argv[1], "identify"))
        identify(argv[2], argv[3], &error);
    else if (argc == 4 && g_str_equal(argv[1], "root"))
        unpack(argv[2], argv + 3, NULL, &error);
    else if (argc >= 4 && g_str_equal(argv[1], "layers"))
        unpack(argv[2], argv + 4, argv[3], &error);
    else
        error_set(&error, VMCTL_ERROR_INVALID, "this program is run by 'vmctl image import'");
    if (!error)
        return 0;
    g_autofree char *message = text_sanitize(error->message);
    g_printerr("%s\n", message);
    return 1;
}
