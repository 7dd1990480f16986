#include "core/machine-args.h"

#include "images/delta/ext4.h"
#include "wire/protocol.h"

/* The x86-64-v2 level, which wheels and runtimes now assume, and AES for TLS. Later extensions
 * are slower to emulate than the code that they replace. */
#define EMULATED_CPU                                                                               \
    "qemu64,svm=off,ssse3=on,sse4.1=on,sse4.2=on,popcnt=on,aes=on,pclmulqdq=on,arat=on"
#define HARDWARE_CPU "host,vmx=off,svm=off"

/* The guest is one domain of trust, so its hardening against itself would only cost time.
 * iomem and pcie_ports are for guest/replug.c. */
#define KERNEL_OPTIONS                                                                             \
    "console=ttyS0 quiet panic=-1 oops=panic reboot=t mitigations=off init_on_alloc=0 audit=0 "    \
    "lsm=capability,landlock nowatchdog no_timer_check cryptomgr.notests swiotlb=noforce "         \
    "thash_entries=4096 uhash_entries=1024 dhash_entries=131072 ihash_entries=65536 "              \
    "iomem=relaxed pcie_ports=compat"

/* QEMU finds translated code by its address. With random addresses it would translate the C library
 * again for every process, which makes a short command three times as slow. */
#define EMULATED_KERNEL_OPTIONS " norandmaps"

const char *const machine_disk_names[MACHINE_DISKS] = {"system", "data"};

G_GNUC_PRINTF(3, 4)
static void add(GStrvBuilder *args, const char *option, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *value = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_strv_builder_add_many(args, option, value, NULL);
}

static void add_json(GStrvBuilder *args, const char *option, json_t *value)
{
    g_autofree char *text = json_dumps(value, JSON_COMPACT);
    json_decref(value);
    add(args, option, "%s", text);
}

static void add_socket(GStrvBuilder *args, const char *id, int fd)
{
    add(args, "-chardev", "socket,id=%s,fd=%d", id, fd);
}

static void add_processor(GStrvBuilder *args, const MachineConfig *config)
{
    /* Debian 13's default firmware for microvm loses the ACPI tables. */
    add(args, "-bios", "qboot.rom");
    /* An emulated interval timer would wake QEMU 36 times a second, used or not. */
    add(args, "-machine", "microvm,pcie=on,rtc=on,%smemory-backend=ram",
        config->has_kvm ? "" : "pit=off,");
    /* With a thread for each processor, QEMU can keep a stale translation of code that
     * the kernel patches, which is fatal. A booting kernel patches thousands of places. */
    if (config->has_kvm)
        add(args, "-accel", "kvm");
    else
        add(args, "-accel", "tcg,thread=%s,tb-size=256",
            config->chains[MACHINE_SYSTEM_DISK] ? "multi" : "single");
    add(args, "-cpu", config->has_kvm ? HARDWARE_CPU : EMULATED_CPU);
    add(args, "-smp", "%u", config->cpus);
    add(args, "-m", "%" G_GUINT64_FORMAT "M", config->memory >> 20);
    /* Only memory that has a file name can be left out of saved state. */
    add(args, "-object",
        "memory-backend-file,id=ram,share=on,size=%" G_GUINT64_FORMAT "M,mem-path=/proc/self/fd/%d",
        config->memory >> 20, MACHINE_FD_RAM);
}

static void add_kernel(GStrvBuilder *args, const MachineConfig *config)
{
    add(args, "-kernel", MACHINE_KERNEL_PATH);
    add(args, "-initrd", MACHINE_INITRD_PATH);
    /* Under emulation the kernel's own measuring of its clock sometimes hangs. */
    g_autofree char *clock =
        config->tsc_khz ? g_strdup_printf(" tsc=reliable tsc_early_khz=%u", config->tsc_khz) : NULL;
    add(args, "-append", KERNEL_OPTIONS "%s%s", config->has_kvm ? "" : EMULATED_KERNEL_OPTIONS,
        clock ? clock : "");
}

json_t *machine_disk_node(const MachineConfig *config, const char *node, const char *path,
                          gboolean is_layer, const char *backing)
{
    return json_pack("{ss ss sb ss s{sb} s{ss ss} ss?}", "driver", "qcow2", "node-name", node,
                     "read-only", is_layer, "discard", "unmap", "cache", "no-flush",
                     config->is_throwaway, "file", "driver", "file", "filename", path, "backing",
                     backing);
}

/* Every layer is named here, so that no header that QEMU can write decides what is opened. */
static void add_chain(GStrvBuilder *args, const MachineConfig *config, MachineDisk disk)
{
    const char *name = machine_disk_names[disk];
    g_autofree char *backing = NULL;
    for (guint depth = g_strv_length(config->chains[disk]); depth-- > 0;) {
        g_autofree char *path = g_strdup_printf(MACHINE_DISK_PATH, name, depth);
        g_autofree char *node = g_strdup_printf("%s-%u", name, depth);
        add_json(args, "-blockdev", machine_disk_node(config, node, path, depth > 0, backing));
        g_free(backing);
        backing = g_steal_pointer(&node);
    }
}

static void add_disk(GStrvBuilder *args, const MachineConfig *config, MachineDisk disk)
{
    const char *name = machine_disk_names[disk];
    if (config->chains[disk])
        add_chain(args, config, disk);
    else
        add(args, "-blockdev", "null-co,node-name=%s-0,read-zeroes=on,size=%" G_GUINT64_FORMAT,
            name, disk == MACHINE_SYSTEM_DISK ? SYSTEM_DISK_BYTES : config->data_disk_size);
    add(args, "-device", "virtio-blk-device,id=%s,drive=%s-0,num-queues=1", name, name);
}

json_t *machine_share_device(void)
{
    return json_pack("{ss ss ss ss ss}", "driver", "vhost-user-fs-pci", "id", "share", "bus",
                     "share-slot", "chardev", "share", "tag", "vmctl");
}

GStrv machine_args(const MachineConfig *config)
{
    g_autoptr(GStrvBuilder) args = g_strv_builder_new();
    g_strv_builder_add_many(args, config->qemu, "-nodefaults", "-no-user-config", "-no-reboot",
                            "-S", NULL);
    add(args, "-display", "none");
    add(args, "-sandbox",
        "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
    add_processor(args, config);
    add_kernel(args, config);

    add_socket(args, "qmp", MACHINE_FD_QMP);
    add(args, "-mon", "chardev=qmp,mode=control");
    add(args, "-chardev", "file,id=console,path=/proc/self/fd/%d", MACHINE_FD_CONSOLE);
    add(args, "-serial", "chardev:console");

    add(args, "-global", "virtio-mmio.force-legacy=false");
    add_disk(args, config, MACHINE_SYSTEM_DISK);
    add_disk(args, config, MACHINE_DATA_DISK);
    add_socket(args, "port", MACHINE_FD_PORT);
    add(args, "-device", "virtio-serial-device,max_ports=2");
    add(args, "-device", "virtserialport,chardev=port,nr=1");
    add(args, "-netdev", "tap,id=net,fd=%d", MACHINE_FD_TAP);
    add(args, "-device",
        "virtio-net-device,netdev=net,mac=" WIRE_GUEST_MAC ",host_mtu=%d,guest_announce=off",
        WIRE_MTU);
    add(args, "-device", "virtio-balloon-device,id=balloon,free-page-reporting=on");

    add_socket(args, "share", MACHINE_FD_SHARE);
    add(args, "-device", "pcie-root-port,id=share-slot,addr=1,chassis=1");
    if (config->chains[MACHINE_SYSTEM_DISK])
        add(args, "-incoming", "defer");
    else
        add_json(args, "-device", machine_share_device());
    return g_strv_builder_end(args);
}
