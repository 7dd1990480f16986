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

PROFILE = """\
By `perf record -a` and timestamps at each step, a start has three parts. Until the guest runs,
about a quarter, QEMU starts beside the copying of the template: that is the floor. About half
is the guest's setup, with the disks mounted on one processor and the rest on the other. The
last quarter is the command. Both are nearly all translation: a restored QEMU has translated
nothing, and cannot save what it has. The floor mounts nothing and runs no program, and on two
cores that work alone outlasts both targets. KVM translates nothing, but has not been measured.

Huge pages for the guest's memory are not used. They halve the copying, but cost an idle VM 25
MiB, and a host that is itself a VM must often fetch them from its own host, which made a start
half as slow again."""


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
        f"{used['gateway'] + used['virtiofsd']:.0f} ms."
    )
    bench.reason(PROFILE)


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
