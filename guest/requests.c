#include "guest/requests.h"

#include "guest/replug.h"
#include "guest/runner.h"
#include "guest/setup.h"
#include "guest/share-mount.h"
#include "guest/support.h"

#include <errno.h>
#include <string.h>

static bool ping(WireFields fields)
{
    return true;
}

static bool pull_share_device(WireFields fields)
{
    return replug_pull();
}

static bool shut_down(WireFields fields)
{
    runner_begin_shutdown();
    return true;
}

static const struct {
    const char *name;
    bool (*handle)(WireFields fields);
} requests[] = {
    {"ping", ping},
    {"pull-share-device", pull_share_device},
    {"setup", setup_machine},
    {"mount-shares", share_mount_all},
    {"write-files", setup_files},
    {"shut-down", shut_down},
};

bool requests_handle(WireFields fields)
{
    const char *name = wire_fields_get(fields, "request");
    setup_clock(fields);
    for (size_t i = 0; name && i < COUNT_OF(requests); i++) {
        if (strcmp(name, requests[i].name) == 0)
            return requests[i].handle(fields);
    }
    errno = ENOSYS;
    return guest_fail("cannot do '%s'", name ? name : "");
}
