"""Goes behind vmctl's back, into the network namespace of a test's own VM."""

import ctypes
import fcntl
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import sealed

SYS_PIDFD_GETFD = 438
TUNGETDEVNETNS = 0x54E3
QEMU_TAP_FD = 7
libc = ctypes.CDLL(None)


class Namespace:
    def __init__(self, fd):
        self._fd = fd
        self.path = f"/proc/{os.getpid()}/fd/{fd}"

    def __call__(self, script):
        subprocess.run(["nsenter", f"--net={self.path}", "sh", "-ec", script], check=True)

    def make(self, make_server, *arguments):
        """A socket stays in the namespace of the thread that made it."""

        def enter_and_make():
            assert libc.setns(self._fd, 0) == 0
            return make_server(*arguments)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_make).result()


@contextmanager
def guests_namespace(project):
    """Yields what runs a shell script in it when called. The VM is stopped afterwards."""
    sealed.require()
    project.vmctl("up")
    qemu = os.pidfd_open(project.json("status")["pids"]["qemu"])
    tap = libc.syscall(SYS_PIDFD_GETFD, qemu, QEMU_TAP_FD, 0)
    namespace = fcntl.ioctl(tap, TUNGETDEVNETNS)
    try:
        yield Namespace(namespace)
    finally:
        subprocess.run(["ip", "link", "delete", "leak"], capture_output=True)
        project.vmctl("stop", "--force")
        for fd in (namespace, tap, qemu):
            os.close(fd)
