/* Probes of the virtual hardware. They only look: no device is opened. */
#include "containment-check/probe.h"

#include <cpuid.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CPUID_VMX (1U << 5)
#define CPUID_SVM (1U << 2)

/* Finds a device on @bus whose ID is among @ids, or is not. An ID is four hex digits. */
static ProbeOutcome find_device(Probe *probe, const char *bus, const char *ids, bool is_among)
{
    scoped_memory char *pattern = guest_format("/sys/bus/%s/devices/*/device", bus);
    glob_t files = {0};
    char found[16] = "";
    glob(pattern, 0, NULL, &files);
    for (size_t i = 0; i < files.gl_pathc && !*found; i++) {
        scoped_memory char *text = guest_read_file(files.gl_pathv[i]);
        snprintf(found, sizeof found, "%04x",
                 text ? (unsigned)strtoul(text, NULL, 16) & 0xffff : 0);
        if ((strstr(ids, found) != NULL) != is_among)
            *found = '\0';
    }
    globfree(&files);
    return *found ? probe_end(probe, PROBE_REACHED, "%s device %s", bus, found)
                  : probe_end(probe, PROBE_REFUSED, "none");
}

ProbeOutcome probe_device(Probe *probe)
{
    return find_device(probe, probe->arguments[0], probe->arguments[1], true);
}

ProbeOutcome probe_other_devices(Probe *probe)
{
    return find_device(probe, probe->arguments[0], probe->arguments[1], false);
}

ProbeOutcome probe_nested(Probe *probe)
{
    unsigned unused, intel = 0, amd = 0;
    __get_cpuid(1, &unused, &unused, &intel, &unused);
    __get_cpuid(0x80000001, &unused, &unused, &amd, &unused);
    return (intel & CPUID_VMX) || (amd & CPUID_SVM)
               ? probe_end(probe, PROBE_REACHED, "the processor can virtualise")
               : probe_end(probe, PROBE_REFUSED, "none");
}
