"""Idle VMs.

Memory is the proportional set size of every host process of the VM, plus all of the guest's memory
that the host has backed, mapped or not. It is read two seconds after a first command. Bare QEMU
holds the same template, restored as for the start's floor. Of the listed VMs, one is running
and the rest are copies of its folder.
"""

import os
import re
import time
from pathlib import Path

from floor import bare_qemu
from framework import BYTES, Bench, Way, time_vmctl
from home import Folder
from usage import family

SETTLE_SECONDS = 2


def settled_memory(pid: int) -> float:
    """Of a process and its descendants."""
    time.sleep(SETTLE_SECONDS)
    mapped = 0
    memory_files = {}
    for process in (Path(f"/proc/{member}") for member in family(pid)):
        rollup = (process / "smaps_rollup").read_text()
        mapped += sum(1024 * int(kib) for kib in re.findall(r"Pss_(?:Anon|File):\s*(\d+)", rollup))
        for descriptor in (process / "fd").iterdir():
            if os.readlink(descriptor).startswith("/memfd:"):
                status = descriptor.stat()
                memory_files[status.st_ino] = status.st_blocks * 512
    return mapped + sum(memory_files.values())


def idle_vm(project: Folder) -> float:
    project.vmctl("stop")
    project.guest("true")
    return settled_memory(project.json("status")["pids"]["supervisor"])


def idle_floor(project: Folder) -> float:
    with bare_qemu(project) as restored:
        return settled_memory(restored.qemu_pid)


def run(bench: Bench) -> None:
    project = bench.home.project()
    project.vmctl("up")
    bench.compare(
        "Memory",
        Way("an idle VM", lambda: idle_vm(project)),
        Way("bare QEMU", lambda: idle_floor(project), target=1 / 1.25),
        unit=BYTES,
        runs=3,
        warm_up=False,
    )
    template = max(bench.home.state.glob("**/templates/*"), key=lambda path: path.stat().st_size)
    size = Way("the template at 4G", lambda: template.stat().st_size, target=150 << 20)
    bench.compare("Disk", size, unit=BYTES, runs=1)

    count = 3 if bench.smoke else 100
    stopped = bench.home.state / "vms" / project.json("status")["id"]
    for number in range(count - 1):
        project.run("cp", "--archive", stopped, stopped.with_name(f"{number:012x}"))
    project.vmctl("up")
    assert len(project.json("ls")) == count
    listing = Way("`vmctl ls`", lambda: time_vmctl(project, "ls"), target=0.020)
    bench.compare(f"Listing {count} VMs", listing, runs=30)
