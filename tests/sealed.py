"""Seals this process into a network namespace with no route out.

Everything that it starts afterwards is sealed too: vmctl, its guests, and the mocks, which may
take any address on the loopback device. Only `as_user(online=True)` reaches the real network.
The process is root, for the namespaces; vmctl runs as an ordinary user with supplementary groups.
"""

import ctypes
import os
import pwd
import signal
import stat
import subprocess
from pathlib import Path

USER = "vmctl-test"
ROOT = Path(os.environ.get("VMCTL_TEST_ROOT", "/var/tmp/vmctl-tests"))
CHECKOUT = ROOT / "checkout"  # the real one may lie where USER cannot go
BUILD = CHECKOUT / os.environ.get("VMCTL_TEST_BUILD", "build")
VMCTL = BUILD / "vmctl/vmctl"
RESOLV_CONF = Path("/etc/resolv.conf")  # private once sealed, so tests may rewrite it
HOSTS = Path("/etc/hosts")  # likewise

_CLONE_NEWNS = 0x20000
_CLONE_NEWNET = 0x40000000
_outside = {}


def _run(*argv):
    subprocess.run([str(word) for word in argv], check=True)


def _unshare(flags):
    if ctypes.CDLL(None, use_errno=True).unshare(flags) != 0:
        raise OSError(ctypes.get_errno(), "cannot make namespaces; run the tests with ./run-tests")


def ensure_user():
    if subprocess.run(["id", USER], capture_output=True).returncode != 0:
        _run("useradd", "--create-home", "--shell=/bin/bash", "--groups=users,audio", USER)


def _cover(path, text):
    private = Path("/dev/net") / path.name
    private.write_text(text)
    private.chmod(0o644)
    _run("mount", "--bind", private, path)


def enter():
    ensure_user()
    os.umask(0o022)
    # A job in the background starts with these ignored, and would pass that on to every command.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    CHECKOUT.mkdir(parents=True, exist_ok=True)
    _unshare(_CLONE_NEWNS)
    _run("mount", "--make-rslave", "/")
    _run("mount", "--rbind", Path(__file__).resolve().parent.parent, CHECKOUT)

    # udev opens the tun device to all users; build machines have no udev.
    Path("/dev/net").mkdir(exist_ok=True)
    _run("mount", "-t", "tmpfs", "-o", "mode=755", "tun", "/dev/net")
    os.mknod("/dev/net/tun", stat.S_IFCHR, os.makedev(10, 200))
    os.chmod("/dev/net/tun", 0o666)

    for option, name in (("mount", "mnt"), ("net", "net")):
        _outside[option] = os.open(f"/proc/self/ns/{name}", os.O_RDONLY)
    _unshare(_CLONE_NEWNS | _CLONE_NEWNET)
    _run("ip", "link", "set", "lo", "up")
    # The user's systemd manager, if it has one, would start VMs outside the seal.
    if Path("/run/user").is_dir():
        _run("mount", "-t", "tmpfs", "-o", "mode=755", "sessions", "/run/user")
    _cover(RESOLV_CONF, "nameserver 127.0.0.53\n")
    _cover(HOSTS, "127.0.0.1 localhost\n::1 localhost\n")


def require():
    """For whatever changes routes or starts mocks: fails anywhere but inside the seal."""
    inside = os.stat("/proc/self/ns/net").st_ino
    assert _outside and os.fstat(_outside["net"]).st_ino != inside, "call sealed.enter() first"


def add_address(address):
    """Gives a mock an address of its own, such as a public-looking one."""
    _run("ip", "address", "replace", address, "dev", "lo")


def outside(argv):
    """The command line that runs argv on the real network: for ordinary package installs only."""
    leave = [f"--{option}=/proc/{os.getpid()}/fd/{fd}" for option, fd in _outside.items()]
    return ["/usr/bin/nsenter", *leave, *argv]


def user_ids():
    entry = pwd.getpwnam(USER)
    return entry.pw_uid, entry.pw_gid


def as_user(argv, cwd, online=False, ids=None):
    """The command line that runs argv in cwd, as USER or with other user and group IDs.

    Each step execs, so the PID is argv's.
    """
    uid, gid = ids or (USER, USER)
    groups = "--clear-groups" if ids else "--init-groups"
    command = [
        *("/usr/bin/setpriv", f"--reuid={uid}", f"--regid={gid}", groups),
        *("/usr/bin/env", "-C", cwd, *argv),
    ]
    return outside(command) if online else command
