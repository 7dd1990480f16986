#include "guest/replug.h"

#include "guest/support.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/pci_regs.h>
#include <linux/virtio_config.h>
#include <linux/virtio_pci.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#define SLOT "/sys/bus/pci/devices/0000:00:01.0"
#define DEVICE "/sys/bus/pci/devices/0000:01:00.0"

/* Where QEMU puts a virtio device's registers. */
#define VIRTIO_BAR DEVICE "/resource4"
#define VIRTIO_BAR_SIZE 0x4000
#define NOTIFY_OFFSET 0x3000
#define NOTIFY_STRIDE 4
#define MSIX_BAR DEVICE "/resource1"
#define MSIX_BAR_SIZE 0x1000

#define QUEUES 2 /* one for high priority, one for requests */
#define MSIX_WORDS ((size_t)(QUEUES + 1) * PCI_MSIX_ENTRY_SIZE / sizeof(uint32_t))
#define RING_ADDRESS_WORDS 6

static struct {
    int slot_config, device_config;
    off_t slot_control, msix_control;
    volatile uint8_t *virtio;
    volatile uint32_t *msix;
} hardware;

static struct {
    uint32_t bars[PCI_STD_NUM_BARS];
    uint16_t command, msix_control, config_vector;
    uint32_t msix[MSIX_WORDS];
    uint32_t features[2];
    struct {
        uint16_t size, vector;
        uint32_t addresses[RING_ADDRESS_WORDS];
    } queues[QUEUES];
} saved;

#define REGISTER(type, offset) (*(volatile type *)(hardware.virtio + (offset)))

static bool get(int config, off_t offset, void *value, size_t size)
{
    return pread(config, value, size, offset) == (ssize_t)size;
}

static bool put(int config, off_t offset, const void *value, size_t size)
{
    return pwrite(config, value, size, offset) == (ssize_t)size;
}

static off_t find_capability(int config, uint8_t wanted)
{
    uint8_t at = 0;
    uint8_t id = 0;
    get(config, PCI_CAPABILITY_LIST, &at, 1);
    while (at && get(config, at + PCI_CAP_LIST_ID, &id, 1) && id != wanted)
        get(config, at + PCI_CAP_LIST_NEXT, &at, 1);
    return at;
}

static void *map_bar(const char *path, size_t size)
{
    scoped_fd fd = open(path, O_RDWR | O_CLOEXEC);
    void *bar = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return bar == MAP_FAILED ? NULL : bar;
}

bool replug_prepare(void)
{
    hardware.slot_config = open(SLOT "/config", O_RDWR | O_CLOEXEC);
    hardware.device_config = open(DEVICE "/config", O_RDWR | O_CLOEXEC);
    hardware.virtio = map_bar(VIRTIO_BAR, VIRTIO_BAR_SIZE);
    hardware.msix = map_bar(MSIX_BAR, MSIX_BAR_SIZE);
    off_t express = find_capability(hardware.slot_config, PCI_CAP_ID_EXP);
    off_t msix = find_capability(hardware.device_config, PCI_CAP_ID_MSIX);
    hardware.slot_control = express + PCI_EXP_SLTCTL;
    hardware.msix_control = msix + PCI_MSIX_FLAGS;
    return (hardware.virtio && hardware.msix && express && msix) ||
           guest_fail("cannot reach the virtiofs device");
}

static bool power_slot(bool is_on)
{
    uint16_t control =
        is_on ? PCI_EXP_SLTCTL_PWR_IND_ON : PCI_EXP_SLTCTL_PWR_IND_OFF | PCI_EXP_SLTCTL_PWR_OFF;
    return put(hardware.slot_config, hardware.slot_control, &control, sizeof control);
}

bool replug_pull(void)
{
    int config = hardware.device_config;
    for (size_t i = 0; i < MSIX_WORDS; i++)
        saved.msix[i] = hardware.msix[i];
    for (uint32_t half = 0; half < 2; half++) {
        REGISTER(uint32_t, VIRTIO_PCI_COMMON_GFSELECT) = half;
        saved.features[half] = REGISTER(uint32_t, VIRTIO_PCI_COMMON_GF);
    }
    saved.config_vector = REGISTER(uint16_t, VIRTIO_PCI_COMMON_MSIX);
    for (uint16_t queue = 0; queue < QUEUES; queue++) {
        REGISTER(uint16_t, VIRTIO_PCI_COMMON_Q_SELECT) = queue;
        saved.queues[queue].size = REGISTER(uint16_t, VIRTIO_PCI_COMMON_Q_SIZE);
        saved.queues[queue].vector = REGISTER(uint16_t, VIRTIO_PCI_COMMON_Q_MSIX);
        for (size_t i = 0; i < RING_ADDRESS_WORDS; i++)
            saved.queues[queue].addresses[i] =
                REGISTER(uint32_t, VIRTIO_PCI_COMMON_Q_DESCLO + 4 * i);
    }
    /* QEMU removes the device on a change from on to off. */
    return (get(config, PCI_BASE_ADDRESS_0, saved.bars, sizeof saved.bars) &&
            get(config, PCI_COMMAND, &saved.command, sizeof saved.command) &&
            get(config, hardware.msix_control, &saved.msix_control, sizeof saved.msix_control) &&
            power_slot(true) && power_slot(false)) ||
           guest_fail("cannot pull the virtiofs device");
}

bool replug_push(void)
{
    int config = hardware.device_config;
    if (!power_slot(true) || !put(config, PCI_BASE_ADDRESS_0, saved.bars, sizeof saved.bars) ||
        !put(config, PCI_COMMAND, &saved.command, sizeof saved.command) ||
        !put(config, hardware.msix_control, &saved.msix_control, sizeof saved.msix_control))
        return guest_fail("cannot push the virtiofs device");
    for (size_t i = 0; i < MSIX_WORDS; i++)
        hardware.msix[i] = saved.msix[i];

    uint8_t status = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER;
    for (uint32_t half = 0; half < 2; half++) {
        REGISTER(uint32_t, VIRTIO_PCI_COMMON_GFSELECT) = half;
        REGISTER(uint32_t, VIRTIO_PCI_COMMON_GF) = saved.features[half];
    }
    REGISTER(uint8_t, VIRTIO_PCI_COMMON_STATUS) = status |= VIRTIO_CONFIG_S_FEATURES_OK;
    REGISTER(uint16_t, VIRTIO_PCI_COMMON_MSIX) = saved.config_vector;
    for (uint16_t queue = 0; queue < QUEUES; queue++) {
        REGISTER(uint16_t, VIRTIO_PCI_COMMON_Q_SELECT) = queue;
        REGISTER(uint16_t, VIRTIO_PCI_COMMON_Q_SIZE) = saved.queues[queue].size;
        REGISTER(uint16_t, VIRTIO_PCI_COMMON_Q_MSIX) = saved.queues[queue].vector;
        for (size_t i = 0; i < RING_ADDRESS_WORDS; i++)
            REGISTER(uint32_t, VIRTIO_PCI_COMMON_Q_DESCLO + 4 * i) =
                saved.queues[queue].addresses[i];
        REGISTER(uint16_t, VIRTIO_PCI_COMMON_Q_ENABLE) = 1;
    }
    REGISTER(uint8_t, VIRTIO_PCI_COMMON_STATUS) = status |= VIRTIO_CONFIG_S_DRIVER_OK;

    /* Requests made while the device was out rang a bell that was not there. */
    for (uint16_t queue = 0; queue < QUEUES; queue++)
        REGISTER(uint16_t, NOTIFY_OFFSET + NOTIFY_STRIDE * (size_t)queue) = queue;
    errno = ENODEV;
    return REGISTER(uint8_t, VIRTIO_PCI_COMMON_STATUS) == status ||
           guest_fail("the virtiofs device did not come back");
}
