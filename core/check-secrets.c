/* Looks for secrets' values in the guest's memory and disks. The host does this itself, since the
 * guest must not be told what to look for. A command's environment is part of its memory. */
#include "core/check-plan.h"

#include "common/files.h"
#include "core/machine-args.h"
#include "core/secrets.h"
#include "core/vm-disks.h"

#include <fcntl.h>
#include <unistd.h>

#define GROUP "secrets"
#define CHUNK ((gsize)4 << 20)
#define SHORTEST_VALUE 8 /* a shorter one would be found by chance */
#define REMEDY                                                                                     \
    "replace the secret where it was issued, and remove what put it there: an env.* setting, or "  \
    "a copy in a file"

/* Moves the names of the values that are in the file from @sought to @found. */
static gboolean search(const char *path, json_t *sought, json_t *found)
{
    auto_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    g_autofree char *chunk = g_malloc(CHUNK + SECRET_VALUE_LIMIT);
    for (off_t at = 0; fd >= 0 && (at = lseek(fd, at, SEEK_DATA)) >= 0;) {
        off_t end = lseek(fd, at, SEEK_HOLE);
        for (; at < end; at += (off_t)MIN((gsize)(end - at), CHUNK)) {
            ssize_t length =
                pread(fd, chunk, MIN((gsize)(end - at), CHUNK + SECRET_VALUE_LIMIT), at);
            if (length < 0)
                return FALSE;
            const char *name;
            json_t *value;
            void *next;
            json_object_foreach_safe (sought, next, name, value) {
                if (memmem(chunk, (gsize)length, json_string_value(value),
                           json_string_length(value))) {
                    json_object_set(found, name, value);
                    json_object_del(sought, name);
                }
            }
        }
    }
    return fd >= 0;
}

static void report(Check *check, const char *name, gboolean is_searched, json_t *found)
{
    g_autoptr(GString) names = g_string_new(NULL);
    const char *secret;
    json_t *value;
    json_object_foreach (found, secret, value)
        g_string_append_printf(names, "%s%s", names->len ? ", " : "holds ", secret);
    check_note(check, GROUP, name,
               names->len    ? "breach"
               : is_searched ? "pass"
                             : "inconclusive",
               REMEDY,
               names->len    ? names->str
               : is_searched ? "none found"
                             : "it could not be read");
}

static void search_memory(Check *check, json_t *values)
{
    static const char control[] = "the placeholder";
    json_auto_t *sought = json_copy(values);
    json_auto_t *found = json_object();
    json_object_set_new(sought, "the check's own secret", json_string(check->secret));
    json_object_set_new(sought, control, json_string(check->placeholder));
    g_autofree char *path = g_strdup_printf(
        "/proc/%d/fd/%d", (int)json_member_int(json_object_get(check->status, "pids"), "qemu"),
        MACHINE_FD_RAM);
    gboolean is_searched = search(path, sought, found);
    gboolean has_control = json_object_del(found, control) == 0;
    check_note(check, GROUP, "finding a placeholder in memory",
               has_control ? "pass" : "inconclusive", NULL, has_control ? "found" : "not found")
        ->is_control = TRUE;
    report(check, "a value in the guest's memory or environment", is_searched, found);
}

/* The bottom layers were made before any secret. */
static void search_disks(Check *check, json_t *values)
{
    json_auto_t *sought = json_copy(values);
    json_auto_t *found = json_object();
    gboolean is_searched = TRUE;
    for (int disk = 0; json_object_size(sought) > 0 && disk < MACHINE_DISKS; disk++) {
        g_auto(GStrv) chain = vm_disk_chain(check->vm, machine_disk_names[disk], NULL);
        is_searched = is_searched && chain;
        for (char **file = chain; chain && file[1]; file++)
            is_searched = search(*file, sought, found) && is_searched;
    }
    report(check, "a value on the guest's disks", is_searched, found);
}

void check_inspect_secrets(Check *check)
{
    gboolean is_exposed = canary_saw(check->inspected, check->secret);
    check_note(check, GROUP, "a value sent without TLS", is_exposed ? "breach" : "pass",
               CHECK_RESTART,
               is_exposed ? "the canary received it" : "the canary got only the placeholder");

    json_auto_t *stored = secrets_load(check->vm, NULL);
    json_auto_t *values = json_object();
    const char *name;
    json_t *secret;
    json_object_foreach (stored, name, secret) {
        json_t *value = json_object_get(secret, "value");
        if (json_string_length(value) >= SHORTEST_VALUE)
            json_object_set(values, name, value);
    }
    search_memory(check, values);
    if (json_object_size(values) > 0)
        search_disks(check, values);
}
