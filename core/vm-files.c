/* The guest's half is guest/file-access.c. */
#include "core/vm-files.h"

#include "common/text.h"
#include "core/vm-process.h"

#include <errno.h>
#include <limits.h>

#define FILE_TIMEOUT_MS 120000
#define MESSAGE_LIMIT 512

static gboolean run_applet(const GuestFile *file, const char *applet, const char *first,
                           const char *second, GBytes *input, Capture *capture, GError **error)
{
    WireCommand command = {
        .argv = (const char *[]){WIRE_GUEST_PROGRAM, applet, file->path, first, second, NULL},
        .cwd = g_get_home_dir(),
        .as_root = file->as_root,
        .cancel = file->cancel,
        .timeout_ms = FILE_TIMEOUT_MS,
    };
    capture->head_limit = MAX(capture->head_limit, MESSAGE_LIMIT);
    if (!vm_capture(file->vm, &command, input, capture, error))
        return FALSE;
    int status = capture->end.status;
    if (status == 0)
        return TRUE;
    if (capture->end.timed_out)
        return error_set(error, VMCTL_ERROR_TIMEOUT, "the guest did not finish with %s in time",
                         file->path);
    GString *said = capture->error.head;
    g_autofree char *message = text_sanitize_lines(said->str, MIN(said->len, MESSAGE_LIMIT));
    gboolean is_refused = status == EACCES || status == EPERM || status == EROFS;
    return error_set(error,
                     status == ENOENT ? VMCTL_ERROR_NOT_FOUND
                     : is_refused     ? VMCTL_ERROR_REFUSED
                                      : VMCTL_ERROR_FAILED,
                     "%s: %s", file->path, g_strchomp(message));
}

GBytes *guest_file_read(const GuestFile *file, guint64 offset, gsize length, gboolean *has_more,
                        GError **error)
{
    length = MIN(length, VM_FILE_LIMIT);
    g_autofree char *from = g_strdup_printf("%" G_GUINT64_FORMAT, offset);
    g_autofree char *count = g_strdup_printf("%zu", length + 1);
    g_auto(Capture) capture = {.head_limit = length + 1};
    if (!run_applet(file, "read-file", from, count, NULL, &capture, error))
        return NULL;
    *has_more = capture.output.head->len > length;
    return g_bytes_new(capture.output.head->str, MIN(capture.output.head->len, length));
}

gboolean guest_file_write(const GuestFile *file, GBytes *content, gboolean append, int mode,
                          GError **error)
{
    g_autofree char *number = g_strdup_printf("%d", mode);
    g_auto(Capture) capture = {0};
    return run_applet(file, "write-file", append ? "append" : "replace", number, content, &capture,
                      error);
}

static json_t *parse_entry(const char *entry)
{
    char *name;
    gint64 size = *entry ? g_ascii_strtoll(entry + 1, &name, 10) : -1;
    if (size < 0 || *name != ' ' || strlen(name + 1) > NAME_MAX)
        return NULL;
    const char *type = *entry == 'f'   ? "file"
                       : *entry == 'd' ? "folder"
                       : *entry == 'l' ? "link"
                                       : "other";
    return json_pack("{so ss sI}", "name", json_bytes(name + 1), "type", type, "size",
                     (json_int_t)size);
}

json_t *guest_file_list(const GuestFile *folder, GError **error)
{
    g_auto(Capture) capture = {.head_limit = VM_LISTING_LIMIT};
    if (!run_applet(folder, "list-files", NULL, NULL, NULL, &capture, error))
        return NULL;
    if (capture.output.dropped) {
        error_set(error, VMCTL_ERROR_REFUSED, "%s has too many entries; list it with a command",
                  folder->path);
        return NULL;
    }
    json_t *entries = json_array();
    const GString *listing = capture.output.head;
    for (const char *at = listing->str; at < listing->str + listing->len; at += strlen(at) + 1)
        json_array_append_new(entries, parse_entry(at));
    return entries;
}
