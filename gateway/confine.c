#include "gateway/confine.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#define THREAD_STACK_SIZE ((gsize)1 << 20)
#define SOCKET_TYPE_MASK 0xf

static const char allowed_calls[] =
    /* memory, threads, time, signals */
    "brk mmap mremap munmap mprotect madvise futex futex_time64 set_robust_list rseq sched_yield "
    "sched_getaffinity sched_getattr gettid getpid getuid geteuid getrusage getrandom prctl "
    "prlimit64 sysinfo clock_gettime clock_nanosleep nanosleep gettimeofday time rt_sigaction "
    "rt_sigprocmask rt_sigreturn sigaltstack restart_syscall tgkill exit exit_group "
    /* descriptors */
    "read readv pread64 write writev pwrite64 close dup fcntl poll ppoll eventfd2 pipe2 splice "
    /* sockets, but no new way to listen */
    "accept4 connect shutdown getsockname getsockopt setsockopt recvfrom recvmsg sendto sendmsg "
    /* the cache */
    "open openat lseek stat lstat fstat newfstatat statx statfs fstatfs access faccessat "
    "faccessat2 getdents64 mkdir mkdirat rmdir rename renameat renameat2 link linkat unlink "
    "unlinkat ftruncate fallocate fchmod fsync fdatasync flock utimensat copy_file_range sendfile";

static int add_rules(scmp_filter_ctx filter)
{
    int failure = 0;
    g_auto(GStrv) names = g_strsplit(allowed_calls, " ", -1);
    for (char **name = names; *name && !failure; name++) {
        int number = seccomp_syscall_resolve_name(*name);
        if (number >= 0)
            failure = seccomp_rule_add(filter, SCMP_ACT_ALLOW, number, 0);
    }
    /* No unix socket: the host's abstract ones are not hidden by the jail's empty root. */
    static const int families[] = {AF_INET, AF_INET6};
    for (gsize i = 0; i < G_N_ELEMENTS(families) && !failure; i++)
        failure = seccomp_rule_add(
            filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 3, SCMP_A0(SCMP_CMP_EQ, families[i]),
            SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, SOCK_STREAM), SCMP_A2(SCMP_CMP_EQ, 0));
    if (!failure)
        failure = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socketpair), 1,
                                   SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, SOCK_STREAM));
    if (!failure)
        failure = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(clone), 1,
                                   SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD));
    return failure;
}

static void make_room_for_connections(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
    mallopt(M_ARENA_MAX, 4);
}

gboolean confine(GError **error)
{
    make_room_for_connections();
    signal(SIGPIPE, SIG_IGN);
    /* A core file would hold the secrets. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_errno(error, "cannot turn core files off");

    /* ENOSYS makes libc fall back, as from clone3, whose flags a filter cannot see, to clone. */
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int failure = filter ? add_rules(filter) : -ENOMEM;
    if (!failure)
        failure = seccomp_load(filter);
    seccomp_release(filter);
    errno = -failure;
    return !failure || error_errno(error, "cannot load the system call filter");
}
