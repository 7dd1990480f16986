/* The guest's git writes a pack, and the host's checks it as it would one from a stranger, in a
 * folder of its own, before any object joins the repository. */
#include "share/git-round.h"

#include "common/files.h"
#include "share/git-run.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define PACK_LIMIT ((guint64)1 << 30)
#define UNPACKED_LIMIT ((guint64)4 << 30)
#define REFUSALS_REMEMBERED 100
#define FREE_SPACE_RESERVE ((guint64)1 << 30)

/* Small packs are stored as loose objects, since every fifty packs make git repack them all. */
#define LOOSE_OBJECT_LIMIT 100
#define LOOSE_BYTE_LIMIT (16 << 20)

static gboolean is_connected(const GitRound *round, const char *id, GError **error)
{
    return git_do(round->repo, GIT_ARGS("rev-list", "--objects", "--quiet", id, "--not", "--all"),
                  NULL, error);
}

static gboolean download(const GitRound *round, const char *id, const char *near,
                         const char *folder, const char *pack, GError **error)
{
    guint64 free_space = path_free_space(folder);
    if (free_space < FREE_SPACE_RESERVE + LOOSE_BYTE_LIMIT)
        return error_set(error, VMCTL_ERROR_BUSY,
                         "the host's disk is nearly full; free some space");
    auto_fd fd = open(pack, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    if (fd < 0)
        return error_errno(error, "cannot create %s", pack);

    /* --local leaves out what is borrowed from the host, so these only cut the walk short. */
    g_autoptr(GString) wanted = g_string_new(id);
    for (guint i = 0; i <= round->mirror->trees->len; i++) {
        const GitTree *tree = i > 0 ? round->mirror->trees->pdata[i - 1] : NULL;
        const char *known = git_table_resolve(
            round->host, tree ? git_table_get(round->host, tree->head_key) : near);
        if (known)
            g_string_append_printf(wanted, "\n^%s", known);
    }
    g_string_append_c(wanted, '\n');
    return round->guest->run(round->guest->data,
                             GIT_ARGS("git", "--git-dir", round->mirror->guest_folder,
                                      "pack-objects", "--revs", "--local", "--delta-base-offset",
                                      "--stdout", "-q"),
                             wanted, fd, MIN(PACK_LIMIT, free_space - FREE_SPACE_RESERVE), error);
}

static gboolean move_pack_file(const char *pack_stem, const char *objects, const char *name,
                               const char *ending, GError **error)
{
    g_autofree char *from = g_strconcat(pack_stem, ending, NULL);
    g_autofree char *to = g_strdup_printf("%s/pack/pack-%s%s", objects, name, ending);
    return rename(from, to) == 0 || error_errno(error, "cannot create %s", to);
}

static gboolean take_pack(const GitRound *round, const char *id, const char *near,
                          const char *objects, const char *quarantine, GError **error)
{
    g_autofree char *folder = g_build_filename(quarantine, "pack", NULL);
    g_autofree char *stem = g_build_filename(folder, "pack-incoming", NULL);
    g_autofree char *pack = g_strconcat(stem, ".pack", NULL);
    if (!folder_make(folder, error) || !download(round, id, near, folder, pack, error))
        return FALSE;

    g_autoptr(GError) failure = NULL;
    g_autofree char *name =
        git_ask(round->repo, GIT_ARGS("index-pack", "--strict", "--threads=1", pack), &failure);
    if (!name)
        return error_set(error, VMCTL_ERROR_REFUSED, "its objects are unsound (%s)",
                         failure->message);

    g_autofree char *alone = g_strconcat("GIT_OBJECT_DIRECTORY=", quarantine, NULL);
    g_autoptr(GString) sizes = git_run(
        round->repo, GIT_ARGS("cat-file", "--batch-all-objects", "--batch-check=%(objectsize)"),
        &(GitOptions){.environment = GIT_ARGS(alone)}, error);
    if (!sizes)
        return FALSE;
    guint64 count = 0;
    guint64 bytes = 0;
    for (char *at = sizes->str; *at && bytes <= UNPACKED_LIMIT; at++, count++)
        bytes += g_ascii_strtoull(at, &at, 10);
    if (bytes > UNPACKED_LIMIT)
        return error_set(error, VMCTL_ERROR_REFUSED, "its objects unpack to over %d GiB",
                         (int)(UNPACKED_LIMIT >> 30));

    if (count <= LOOSE_OBJECT_LIMIT && bytes <= LOOSE_BYTE_LIMIT)
        return git_do(round->repo, GIT_ARGS("unpack-objects", "-q"),
                      &(GitOptions){.input_path = pack}, error);
    /* Git takes a pack for whole once its index is there. */
    return file_sync(pack, error) && move_pack_file(stem, objects, name, ".pack", error) &&
           move_pack_file(stem, objects, name, ".idx", error);
}

gboolean git_receive(GitRound *round, const char *id, const char *near, GError **error)
{
    if (is_connected(round, id, NULL))
        return TRUE;
    GitTable *refused = round->state->refused;
    if (git_table_get(refused, id))
        return error_set(error, VMCTL_ERROR_REFUSED, "%s", git_table_get(refused, id));

    /* "git gc" clears away folders of this name, should we be killed. */
    g_autofree char *objects = g_build_filename(round->repo->common_dir, "objects", NULL);
    g_autofree char *quarantine =
        g_strdup_printf("%s/tmp_objdir-vmctl-%s", objects, round->guest->vm_id);
    g_autoptr(GError) failure = NULL;
    gboolean taken = folder_remove_tree(quarantine, &failure) &&
                     take_pack(round, id, near, objects, quarantine, &failure) &&
                     is_connected(round, id, &failure);
    folder_remove_tree(quarantine, NULL);
    if (taken)
        return TRUE;
    if (g_hash_table_size(refused) >= REFUSALS_REMEMBERED)
        g_hash_table_remove_all(refused);
    if (error_is(failure, VMCTL_ERROR_REFUSED))
        git_table_set(refused, id, failure->message);
    g_propagate_error(error, g_steal_pointer(&failure));
    return FALSE;
}
