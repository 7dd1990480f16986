#include "images/base/boot-set.h"

#include "common/files.h"
#include "common/json.h"
#include "common/paths.h"
#include "common/process.h"
#include "images/workshop.h"

#include <stdint.h>
#include <sys/stat.h>
#include <unistd.h>

#define BOOT_SET_FORMAT 1
#define ID_DIGITS 16
#define MEMBER_LIMIT (64 << 20)
#define CONSOLE_MAJOR 5
#define CONSOLE_MINOR 1

/* One member in the "newc" cpio format. libarchive could write it, but would add a dozen shared
 * libraries to every start of vmctl. */
static void add_member(GString *archive, const char *name, mode_t mode, const char *bytes,
                       gsize length)
{
    gboolean console = S_ISCHR(mode);
    const gsize fields[] = {archive->len,
                            mode,
                            0,
                            0,
                            1,
                            0,
                            length,
                            0,
                            0,
                            console ? CONSOLE_MAJOR : 0,
                            console ? CONSOLE_MINOR : 0,
                            strlen(name) + 1,
                            0};
    g_string_append(archive, "070701");
    for (gsize i = 0; i < G_N_ELEMENTS(fields); i++)
        g_string_append_printf(archive, "%08zx", fields[i]);
    g_string_append_len(archive, name, (gssize)strlen(name) + 1);
    g_string_append_len(archive, "\0\0\0", (gssize)(-archive->len % 4));
    g_string_append_len(archive, bytes, (gssize)length);
    g_string_append_len(archive, "\0\0\0", (gssize)(-archive->len % 4));
}

static gboolean add_file(GString *archive, const char *name, const char *path, GError **error)
{
    gsize length;
    g_autofree char *bytes = file_read(path, MEMBER_LIMIT, &length, error);
    if (bytes)
        add_member(archive, name, S_IFREG | 0755, bytes, length);
    return bytes != NULL;
}

static GString *make_initrd(const char *kernel_id, const char *program, GError **error)
{
    g_autoptr(GString) archive = g_string_new(NULL);
    add_member(archive, "dev", S_IFDIR | 0755, "", 0);
    add_member(archive, "dev/console", S_IFCHR | 0600, "", 0);
    add_member(archive, "modules", S_IFDIR | 0755, "", 0);
    if (!add_file(archive, "init", program, error))
        return NULL;
    g_autofree char *early = paths_data("kernels", kernel_id, "early", NULL);
    g_auto(GStrv) modules = folder_list(early);
    for (char **module = modules; *module; module++) {
        g_autofree char *name = g_build_filename("modules", *module, NULL);
        g_autofree char *path = g_build_filename(early, *module, NULL);
        if (!add_file(archive, name, path, error))
            return NULL;
    }
    add_member(archive, "TRAILER!!!", 0, "", 0);
    return g_steal_pointer(&archive);
}

static char *make_set(const char *kernel_id, const char *program, GError **error)
{
    g_autoptr(GString) initrd = make_initrd(kernel_id, program, error);
    g_autoptr(Workshop) workshop = initrd ? workshop_new(error) : NULL;
    if (!workshop)
        return NULL;
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
    g_checksum_update(sum, (const guchar *)kernel_id, -1);
    g_checksum_update(sum, (const guchar *)initrd->str, (gssize)initrd->len);
    g_autofree char *id = g_strndup(g_checksum_get_string(sum), ID_DIGITS);
    g_autofree char *folder = paths_data("boot", id, NULL);
    json_auto_t *record = json_pack("{s:s}", "kernel", kernel_id);
    if (!folder_make(workshop_path(workshop, "set"), error) ||
        !file_replace(workshop_path(workshop, "set/initrd"), initrd->str, initrd->len, error) ||
        !json_file_save(workshop_path(workshop, "set/set.json"), record, BOOT_SET_FORMAT, error) ||
        !workshop_publish(workshop, "set", folder, error))
        return NULL;
    return g_steal_pointer(&id);
}

BootSet *boot_set_open(const char *id, GError **error)
{
    g_autofree char *path = paths_data("boot", id, "set.json", NULL);
    json_auto_t *record = json_file_load(path, BOOT_SET_FORMAT, NULL);
    const char *kernel_id = json_member_string(record, "kernel");
    if (!kernel_id) {
        error_set(error, VMCTL_ERROR_NOT_FOUND, "the boot set %s is missing", id);
        return NULL;
    }
    BootSet *set = g_new(BootSet, 1);
    *set = (BootSet){.id = g_strdup(id),
                     .kernel_id = g_strdup(kernel_id),
                     .kernel = paths_data("kernels", kernel_id, "vmlinux", NULL),
                     .initrd = paths_data("boot", id, "initrd", NULL),
                     .modules = paths_data("kernels", kernel_id, "modules", NULL)};
    return set;
}

BootSet *boot_set_for_kernel(const char *kernel_id, GError **error)
{
    g_autofree char *program = program_find("guest/vmctl-guest", error);
    if (!program)
        return NULL;
    g_autofree char *kernel = paths_data("kernels", kernel_id, "vmlinux", NULL);
    struct stat status;
    if (access(kernel, R_OK) < 0 || stat(program, &status) < 0) {
        error_set(error, VMCTL_ERROR_NOT_FOUND,
                  "%s is missing; run 'vmctl image build' and then 'vmctl upgrade'", kernel);
        return NULL;
    }

    /* Each kernel remembers its last set, so an unchanged guest program is not read again. */
    g_autofree char *stamp =
        g_strdup_printf("%ju %jd %jd.%ld", (uintmax_t)status.st_ino, (intmax_t)status.st_size,
                        (intmax_t)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    g_autofree char *path = paths_data("kernels", kernel_id, "last-set.json", NULL);
    json_auto_t *last = json_file_load(path, BOOT_SET_FORMAT, NULL);
    const char *last_id = json_member_string(last, "id");
    BootSet *set = last_id && g_strcmp0(json_member_string(last, "program"), stamp) == 0
                       ? boot_set_open(last_id, NULL)
                       : NULL;
    if (set)
        return set;

    g_autofree char *id = make_set(kernel_id, program, error);
    json_auto_t *record = json_pack("{s:s?, s:s}", "id", id, "program", stamp);
    return id && json_file_save(path, record, BOOT_SET_FORMAT, error) ? boot_set_open(id, error)
                                                                      : NULL;
}

void boot_set_free(BootSet *set)
{
    g_free(set->id);
    g_free(set->kernel_id);
    g_free(set->kernel);
    g_free(set->initrd);
    g_free(set->modules);
    g_free(set);
}
