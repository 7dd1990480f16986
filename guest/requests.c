#include "guest/requests.h"

#include "guest/disks.h"
#include "guest/reclaim.h"
#include "guest/replug.h"
#include "guest/runner.h"
#include "guest/session.h"
#include "guest/setup.h"
#include "guest/share-mount.h"
#include "guest/support.h"

#include <errno.h>
#include <string.h>

static bool ping(WireFields fields)
{
    return true;
}

static bool flush(WireFields fields)
{
    disks_flush();
    return true;
}

static bool suspend(WireFields fields)
{
    disks_flush();
    if (!replug_pull())
        return false;
    runner_suspend();
    return true;
}

static bool mount_disks(WireFields fields)
{
    disks_begin_mounting();
    return true;
}

static bool wake(WireFields fields)
{
    session_keep_only(fields);
    return setup_woken_machine(fields);
}

static bool give_back_memory(WireFields fields)
{
    runner_in_background(reclaim_memory);
    return true;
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
    {"flush", flush},
    {"suspend", suspend},
    {"wake", wake},
    {"give-back-memory", give_back_memory},
    {"mount-disks", mount_disks},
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
