#include "core/host-memory.h"

#include "common/files.h"
#include "common/text.h"

/* A fresh guest with its QEMU, and as much again left for the host. */
#define START_BYTES ((guint64)512 << 20)

gboolean host_memory_admit(guint64 saved_bytes, GError **error)
{
    static const char label[] = "MemAvailable:";
    g_autofree char *meminfo = file_read("/proc/meminfo", 65536, NULL, NULL);
    const char *line = meminfo ? strstr(meminfo, label) : NULL;
    guint64 available = line ? g_ascii_strtoull(line + strlen(label), NULL, 10) << 10 : G_MAXUINT64;
    if (available >= START_BYTES + saved_bytes)
        return TRUE;
    g_autofree char *has = text_format_size(available);
    g_autofree char *needs = text_format_size(START_BYTES + saved_bytes);
    return error_set(
        error, VMCTL_ERROR_REFUSED,
        "it needs %s of memory and the host has %s free; 'vmctl ls' shows what each VM "
        "uses, and 'vmctl --vm NAME hibernate' frees it",
        needs, has);
}
