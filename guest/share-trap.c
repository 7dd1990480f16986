#include "guest/share-trap.h"

#include "guest/share-own.h"
#include "guest/support.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* From Linux 6.6, later than Debian 12's headers: switch straight to the thread and back. */
#define NOTIFY_SET_FLAGS SECCOMP_IOW(4, __u64)
#define NOTIFY_SYNC_WAKE_UP 1UL

/* There is no word of when a rename is done, so paths are recorded this long after it. */
#define RENAME_SETTLE_MS 100

#define GO_ON (-1)

typedef enum { CALL_MAKE, CALL_REMOVE, CALL_RENAME } CallKind;

static const struct {
    int number;
    CallKind kind;
    bool takes_folder;
} calls[] = {
    {SYS_mkdir, CALL_MAKE, false},      {SYS_mkdirat, CALL_MAKE, true},
    {SYS_rmdir, CALL_REMOVE, false},    {SYS_unlinkat, CALL_REMOVE, true},
    {SYS_rename, CALL_RENAME, false},   {SYS_renameat, CALL_RENAME, true},
    {SYS_renameat2, CALL_RENAME, true},
};

static struct {
    int listener;
    sem_t has_listener;
    pthread_mutex_t lock; /* for globs */
    WireBuffer globs;
    long long record_time; /* 0: not due */
} trap = {.lock = PTHREAD_MUTEX_INITIALIZER};

void share_trap_configure(WireFields fields)
{
    WireBuffer globs = {0};
    for (const char *glob; (glob = wire_fields_next(&fields, "guest-only"));)
        wire_fields_add(&globs, "glob", "%s", glob);
    pthread_mutex_lock(&trap.lock);
    wire_buffer_clear(&trap.globs);
    trap.globs = globs;
    pthread_mutex_unlock(&trap.lock);
}

static bool may_be_guest_only(const char *name)
{
    bool matches = false;
    pthread_mutex_lock(&trap.lock);
    WireFields globs = wire_fields_of(&trap.globs);
    for (const char *glob; !matches && (glob = wire_fields_next(&globs, "glob"));)
        matches = fnmatch(glob, name, FNM_CASEFOLD) == 0;
    pthread_mutex_unlock(&trap.lock);
    return matches;
}

/* The path may end just before an unmapped page, and a read stops only between its parts. */
static bool read_path(pid_t caller, uint64_t address, char *path)
{
    size_t in_page = PATH_MAX - address % PATH_MAX;
    size_t done = 0;
    for (size_t wanted = in_page; wanted > 0; wanted = PATH_MAX - done) {
        struct iovec here = {path + done, wanted};
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        struct iovec there = {(void *)(address + done), wanted};
        if (process_vm_readv(caller, &here, 1, &there, 1, 0) != (ssize_t)wanted)
            return false;
        done += wanted;
        if (memchr(path, '\0', done))
            return true;
    }
    return false;
}

static const char *last_component(char *path)
{
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/'; length--)
        path[length - 1] = '\0';
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static int open_parent(pid_t caller, int folder, const char *path, const char *name)
{
    scoped_memory char *base = *path == '/'         ? guest_format("root")
                               : folder == AT_FDCWD ? guest_format("cwd")
                                                    : guest_format("fd/%d", folder);
    scoped_memory char *parent =
        guest_format("/proc/%d/%s/%.*s", caller, base, (int)(name - path), path);
    return open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

/* Returns 0, an errno, or GO_ON. */
static int handle(const struct seccomp_notif *call, CallKind kind, bool takes_folder)
{
    const __u64 *arguments = call->data.args + takes_folder;
    if (kind == CALL_RENAME && !trap.record_time)
        trap.record_time = guest_milliseconds() + RENAME_SETTLE_MS;
    char path[PATH_MAX];
    if (!read_path((pid_t)call->pid, arguments[0], path))
        return GO_ON;
    const char *name = last_component(path);
    if (!may_be_guest_only(name))
        return GO_ON;

    scoped_fd parent = open_parent((pid_t)call->pid,
                                   takes_folder ? (int)call->data.args[0] : AT_FDCWD, path, name);
    if (kind == CALL_MAKE)
        return parent >= 0 && share_own_make(parent, name, (mode_t)arguments[1]) ? 0 : GO_ON;
    if (parent < 0 || !share_own_is_mounted(parent, name))
        return GO_ON;
    /* Unlike the kernel's EBUSY, this makes mv copy the folder. */
    if (kind == CALL_RENAME)
        return EXDEV;
    int failure = share_own_remove(parent, name);
    return failure ? failure : GO_ON;
}

static void answer(const struct seccomp_notif *call)
{
    int outcome = GO_ON;
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        if (calls[i].number == call->data.nr)
            outcome = handle(call, calls[i].kind, calls[i].takes_folder);
    }
    struct seccomp_notif_resp response = {.id = call->id};
    if (outcome == GO_ON)
        response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    else
        response.error = -outcome;
    ioctl(trap.listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

static void record_paths_when_due(void)
{
    long long wait = trap.record_time - guest_milliseconds();
    if (wait > 0 && poll(&(struct pollfd){trap.listener, POLLIN, 0}, 1, (int)wait) != 0)
        return;
    trap.record_time = 0;
    share_own_record_paths();
}

static void *serve(void *unused)
{
    sem_wait(&trap.has_listener);
    while (trap.listener >= 0) {
        if (trap.record_time)
            record_paths_when_due();
        struct seccomp_notif call = {0};
        if (ioctl(trap.listener, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0)
            answer(&call);
    }
    return NULL;
}

static int install_filter(void)
{
#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
    struct sock_filter program[8 + 2 * COUNT_OF(calls)] = {
        LOAD(arch),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 0, 4),
        LOAD(nr),
        /* Most unlinkat() calls are for files. */
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_unlinkat, 0, 4),
        LOAD(args[2]),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, AT_REMOVEDIR, 1, 0),
        RETURN(SECCOMP_RET_ALLOW),
        RETURN(SECCOMP_RET_USER_NOTIF),
    };
    size_t length = 8;
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        if (calls[i].number == SYS_unlinkat)
            continue;
        program[length++] =
            (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[i].number, 0, 1);
        program[length++] = (struct sock_filter)RETURN(SECCOMP_RET_USER_NOTIF);
    }
    program[length++] = (struct sock_filter)RETURN(SECCOMP_RET_ALLOW);
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                        SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW |
                            SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
                        &(struct sock_fprog){(unsigned short)length, program});
}

bool share_trap_install(void)
{
    /* The thread starts before the filter, so that its own calls are not trapped. */
    sem_init(&trap.has_listener, 0, 0);
    if (!guest_start_thread(serve))
        return false;

    trap.listener = install_filter();
    if (trap.listener < 0)
        return guest_fail("cannot install the filter for guest-only folders");
    ioctl(trap.listener, NOTIFY_SET_FLAGS, NOTIFY_SYNC_WAKE_UP);
    sem_post(&trap.has_listener);
    return true;
}
