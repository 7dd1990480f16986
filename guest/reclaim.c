#include "guest/reclaim.h"

#include "guest/support.h"

#include <stdlib.h>
#include <string.h>

#define KEPT_CACHE_KIB (128 << 10)

static long long kib_of(const char *meminfo, const char *label)
{
    const char *line = meminfo ? strstr(meminfo, label) : NULL;
    return line ? strtoll(line + strlen(label), NULL, 10) : 0;
}

void reclaim_memory(void)
{
    scoped_memory char *meminfo = guest_read_file("/proc/meminfo");
    long long unmapped = kib_of(meminfo, "\nActive(file):") + kib_of(meminfo, "\nInactive(file):") -
                         kib_of(meminfo, "\nMapped:");
    if (unmapped > KEPT_CACHE_KIB) {
        scoped_memory char *excess = guest_format("%lldK", unmapped - KEPT_CACHE_KIB);
        guest_set("/sys/fs/cgroup/memory.reclaim", excess);
    }
    guest_set("/proc/sys/vm/compact_memory", "1");
}
