"""Runs in a guest, as root: `hostile_guest.py DEED` misbehaves for a few seconds."""

import ctypes
import itertools
import os
import random
import signal
import socket
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

SECONDS = 3
GATEWAY = "198.18.0.1"
WIRE_REPLY, WIRE_DATA, WIRE_EVENT = 3, 5, 15
PIDFD_GETFD, PTRACE_ATTACH = 438, 16
libc = ctypes.CDLL(None)


def rounds():
    print("begun", flush=True)
    end = time.monotonic() + SECONDS
    return itertools.takewhile(lambda _: time.monotonic() < end, itertools.count())


def steal_port():
    """Only one process can open the port, so this takes init's descriptor."""
    (link,) = [fd for fd in Path("/proc/1/fd").iterdir() if "vport" in os.readlink(fd)]
    return libc.syscall(PIDFD_GETFD, os.pidfd_open(1), int(link.name), 0)


def frame(kind, payload=b"", session=0):
    return struct.pack("IHHII", session, kind, 1, 0, len(payload)) + payload


def console():
    with open("/dev/ttyS0", "wb", buffering=0) as line:
        for _ in rounds():
            line.write(b"\033]52;c;YQ==\a Out of memory: Killed\n" * 100)


def dns():
    asker = socket.socket(type=socket.SOCK_DGRAM)
    for number in rounds():
        name = b"\x08%08d\x04test\0" % number
        asker.sendto(b"id\1\0\0\1\0\0\0\0\0\0" + name + b"\0\1\0\1", (GATEWAY, 53))


def connections():
    address, held = socket.gethostbyname("denied.test"), []
    for number in rounds():
        with suppress(OSError):
            held.append(socket.create_connection((address, 80), 1))
            if number % 2:
                held.pop().send(b"GET /%d HTTP/1.1\r\nHost: denied.test\r\n\r\n" % number)
        del held[:-900]


def files():
    for number in rounds():
        Path(f"flood-{number}").write_text("x")
        os.rename(f"flood-{number}", "flood")
        with suppress(PermissionError):
            os.mkdir(".vscode")


def events():
    port = steal_port()
    burst = frame(WIRE_EVENT, b"git") + frame(WIRE_EVENT, b"listener 80") + frame(WIRE_REPLY, b"no")
    burst += frame(WIRE_DATA, b"for nobody", session=1 << 30)
    for _ in rounds():
        with suppress(BlockingIOError):
            os.write(port, burst * 40)


def memory():
    print("begun", flush=True)
    os.system("tail /dev/zero")


def forks():
    for _ in rounds():
        with suppress(OSError):
            os.fork()


def garbage():
    os.write(steal_port(), random.Random(1).randbytes(4096))
    signal.pause()


def silence():
    libc.ptrace(PTRACE_ATTACH, 1, 0, 0)
    signal.pause()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
