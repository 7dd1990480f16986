#include "core/packages-ledger.h"

#include "common/files.h"

#include <fcntl.h>
#include <unistd.h>

#define LEDGER_FORMAT 1
#define MAX_LEDGER_SIZE ((gsize)64 << 20)
#define MAX_TEXT_LENGTH 2048

static const char *const text_members[] = {"ecosystem", "name",     "version", "file",
                                           "hash",      "registry", NULL};

static GHashTable *known; /* digests of the entries, once the first is added */

/* A line that a power cut tore is passed over. */
static gboolean for_each_entry(const Vm *vm, void (*take)(json_t *entry, void *data), void *data,
                               GError **error)
{
    g_autofree char *path = vm_path(vm, VM_PACKAGE_LEDGER);
    if (!g_file_test(path, G_FILE_TEST_EXISTS))
        return TRUE;
    gsize length;
    g_autofree char *text = file_read(path, MAX_LEDGER_SIZE * 2, &length, error);
    for (const char *line = text, *end; text && (end = memchr(line, '\n', text + length - line));
         line = end + 1) {
        json_auto_t *entry = json_loadb(line, end - line, 0, NULL);
        if (json_member_int(entry, "format") > LEDGER_FORMAT)
            return error_set(error, VMCTL_ERROR_INVALID, "%s is from a newer vmctl; upgrade", path);
        if (json_member_string(entry, "name") && json_member_string(entry, "version"))
            take(entry, data);
    }
    return text != NULL;
}

static void append_entry(json_t *entry, void *entries)
{
    json_array_append(entries, entry);
}

json_t *ledger_read(const Vm *vm, GError **error)
{
    json_auto_t *entries = json_array();
    return for_each_entry(vm, append_entry, entries, error) ? g_steal_pointer(&entries) : NULL;
}

static char *digest_of(const json_t *entry)
{
    g_autoptr(GString) key = g_string_new(NULL);
    for (const char *const *member = text_members; *member; member++)
        g_string_append_printf(key, "%s\n", json_member_string(entry, *member) ?: "");
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, key->str, -1);
}

static void remember_entry(json_t *entry, void *digests)
{
    g_hash_table_add(digests, digest_of(entry));
}

static gboolean append_line(const Vm *vm, const json_t *entry, GError **error)
{
    g_autofree char *path = vm_path(vm, VM_PACKAGE_LEDGER);
    auto_fd fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
    if (size > (off_t)MAX_LEDGER_SIZE)
        return error_set(error, VMCTL_ERROR_REFUSED,
                         "the VM's list of packages is full; move its " VM_PACKAGE_LEDGER " away");
    char last = '\n';
    const char *before = size ? "" : "{\"format\":" G_STRINGIFY(LEDGER_FORMAT) "}\n";
    if (size && pread(fd, &last, 1, size - 1) == 1 && last != '\n')
        before = "\n";
    g_autofree char *text = json_dumps(entry, JSON_COMPACT);
    g_autofree char *line = g_strconcat(before, text, "\n", NULL);
    return (fd >= 0 && fd_write_all(fd, line, strlen(line))) ||
           error_errno(error, "cannot write " VM_PACKAGE_LEDGER);
}

gboolean ledger_add(const Vm *vm, const json_t *fields, gboolean *is_new, GError **error)
{
    if (!known) {
        g_autoptr(GHashTable) digests =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
        if (!for_each_entry(vm, remember_entry, digests, error))
            return FALSE;
        known = g_steal_pointer(&digests);
    }
    json_auto_t *entry = json_object();
    for (const char *const *member = text_members; *member; member++) {
        const char *text = json_member_string(fields, *member);
        if (text && strlen(text) <= MAX_TEXT_LENGTH)
            json_object_set_new(entry, *member, json_string(text));
    }
    if (json_member_int(fields, "published"))
        json_object_set(entry, "published", json_object_get(fields, "published"));
    json_object_set_new(entry, "fetched", json_integer(g_get_real_time() / G_USEC_PER_SEC));

    g_autofree char *digest = digest_of(entry);
    *is_new = !g_hash_table_contains(known, digest);
    if (*is_new && !append_line(vm, entry, error))
        return FALSE;
    g_hash_table_add(known, g_steal_pointer(&digest));
    return TRUE;
}
