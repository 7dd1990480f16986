"""What vmctl's processes and files take of the host."""

import ctypes
import subprocess
import time
from contextlib import suppress
from pathlib import Path


def processes_of(home):
    """Whatever was started with this home, and all that descends from it."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"VMCTL_HOME={home.state}\0".encode() in (process / "environ").read_bytes():
                found += family(int(process.name))
        except OSError:
            continue
    return set(found)


def family(pid: int) -> list[int]:
    children = []
    with suppress(FileNotFoundError, ProcessLookupError):
        for listing in list(Path(f"/proc/{pid}/task").glob("*/children")):
            with suppress(FileNotFoundError, ProcessLookupError):
                children += listing.read_text().split()
    return [pid, *(member for child in children for member in family(int(child)))]


def descriptors(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def own_memory(pid):
    """In bytes, without libraries and the guest's memory."""
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) << 10


def disk(folder):
    """In bytes, without the guests' disks."""
    command = ["du", "--summarize", "--block-size=1", "--exclude=*.qcow2", folder]
    return int(subprocess.run(command, capture_output=True, text=True).stdout.split()[0])


def processor_seconds(pid: int) -> float:
    """Of all its threads, past and present."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)
