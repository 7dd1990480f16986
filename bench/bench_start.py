"""Start.

From typing the command to its exit, with the base image built and the template cached. The command
reads a file in the share; the stock VM's is `true`, over a new SSH connection. **Bare QEMU** is the
floor: `bench/floor.c` restores the same template up to the guest's first reply, with no supervisor,
gateway, mounted disk, share or command.
"""

import time

from floor import bare_qemu
from framework import Bench, Way, time_vmctl
from home import Folder
from stock import LibvirtVm, StockVm
from usage import processor_seconds

# A VM's processes take a moment to free its memory, which is no part of the next start.
SETTLE_SECONDS = 0.2


def first_command(project: Folder, *before: str) -> float:
    project.vmctl(*before)
    time.sleep(SETTLE_SECONDS)
    return time_vmctl(project, "exec", "--", "cat", "README", expect="hello")


def throwaway(project: Folder) -> float:
    time.sleep(SETTLE_SECONDS)
    return time_vmctl(project, "run", "--", "true")


def floor(project: Folder) -> float:
    with bare_qemu(project) as restored:
        return restored.seconds


def note_profile(bench: Bench, project: Folder) -> None:
    first_command(project, "stop")
    used = {
        name: processor_seconds(pid) * 1000 for name, pid in project.json("status")["pids"].items()
    }
    bench.note(
        f"A start from a stopped VM cost QEMU {used['qemu']:.0f} ms of processor time, the "
        f"supervisor {used['supervisor']:.0f} ms, and the gateway and the file server "
        f"{used['gateway'] + used['virtiofsd']:.0f} ms. By `perf record -a`, the supervisor's is "
        "nearly all the copying of the template, and most of QEMU's is emulation of code that runs "
        "for the first time: a restored QEMU has translated nothing yet, and cannot save what it "
        "has. Mounting the disks takes the most, then the first program; the floor does neither. "
        "On two cores that work alone outlasts the target. KVM translates nothing, but has not "
        "been measured."
    )


def run(bench: Bench) -> None:
    def boot(kind: type[StockVm]) -> float:
        with kind(bench.home) as booted:
            return booted.boot_seconds

    project = bench.home.project()
    project.vmctl("up")
    bench.compare(
        "To a first command",
        [
            Way("no VM", lambda: first_command(project, "rm", "--force")),
            Way("a stopped VM", lambda: first_command(project, "stop")),
            Way("`vmctl run -- true`", lambda: throwaway(project)),
        ],
        Way("the stock VM", lambda: boot(StockVm), target=100, runs=3),
        Way("the stock VM under libvirt", lambda: boot(LibvirtVm), runs=1),
        Way("bare QEMU", lambda: floor(project)),
    )

    note_profile(bench, project)

    project.vmctl("rm", "--force")
    project.vmctl("config", "set", "vm.memory", "16G")
    project.vmctl("up")
    bench.compare(
        "The same with `vm.memory = 16G`",
        Way("a stopped VM", lambda: first_command(project, "stop")),
        Way("bare QEMU", lambda: floor(project), target=1 / 1.3),
        runs=5,
    )
