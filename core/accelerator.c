#include "core/accelerator.h"

#include "common/files.h"
#include "common/paths.h"

#include <cpuid.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>
#include <time.h>
#include <x86intrin.h>

#define CPUID_VMX (1U << 5)
#define CPUID_SVM (1U << 2)
#define KVM_FAILED_FILE "kvm-failed"

gboolean accelerator_can_virtualise(void)
{
    unsigned unused, features;
    return (__get_cpuid(1, &unused, &unused, &features, &unused) && (features & CPUID_VMX)) ||
           (__get_cpuid(0x80000001, &unused, &unused, &features, &unused) &&
            (features & CPUID_SVM));
}

static char *host_boot_id(void)
{
    char *id = file_read("/proc/sys/kernel/random/boot_id", 64, NULL, NULL);
    return id ? id : g_strdup("");
}

gboolean accelerator_has_kvm(void)
{
    auto_fd kvm = accelerator_can_virtualise() ? open("/dev/kvm", O_RDWR | O_CLOEXEC) : -1;
    if (kvm < 0 || ioctl(kvm, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
        return FALSE;
    g_autofree char *path = paths_cache(KVM_FAILED_FILE, NULL);
    g_autofree char *failed_in = file_read(path, 64, NULL, NULL);
    g_autofree char *boot_id = host_boot_id();
    return g_strcmp0(failed_in, boot_id) != 0;
}

void accelerator_give_up_kvm(void)
{
    g_autofree char *path = paths_cache(KVM_FAILED_FILE, NULL);
    g_autofree char *boot_id = host_boot_id();
    file_replace_volatile(path, boot_id, strlen(boot_id), NULL);
}

typedef struct {
    double ticks, milliseconds;
} Reading;

/* The tightest of several readings, since any one may be cut by the scheduler. */
static Reading read_clocks(void)
{
    Reading best = {0};
    guint64 least_gap = G_MAXUINT64;
    for (int i = 0; i < 10; i++) {
        struct timespec now;
        guint64 before = __rdtsc();
        clock_gettime(CLOCK_MONOTONIC, &now);
        guint64 gap = __rdtsc() - before;
        if (gap < least_gap) {
            least_gap = gap;
            best = (Reading){(double)before, (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6};
        }
    }
    return best;
}

guint accelerator_measure_tsc_khz(void)
{
    Reading start = read_clocks();
    g_usleep(20 * G_TIME_SPAN_MILLISECOND);
    Reading end = read_clocks();
    return (guint)((end.ticks - start.ticks) / (end.milliseconds - start.milliseconds));
}

char *accelerator_describe_host(gboolean has_kvm)
{
    unsigned signature = 0, unused;
    unsigned brand[13] = {0};
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    for (unsigned leaf = 0, *words = brand; leaf < 3; leaf++, words += 4)
        __get_cpuid(0x80000002 + leaf, &words[0], &words[1], &words[2], &words[3]);
    struct utsname host;
    uname(&host);
    return g_strdup_printf("%x %s %s", signature, (char *)brand, has_kvm ? host.version : "");
}
