"""Forks, snapshots and hibernation.

The VM runs a Node web server, which holds a file open in the share. A fork or a wake is timed to
the end of a command in the VM that results. The pause is how long the guest's processors were
stopped, as the supervisor measures it. The idle figures count every host process of the VM, as
under "Idle VMs".
"""

import itertools
import re
import time
from pathlib import Path

from bench_idle import settled_memory
from framework import BYTES, Bench, Way, time_call, time_vmctl
from home import Folder, wait_for
from stock import StockVm
from usage import family, processor_seconds

SERVER = "fs.openSync('README'); http.createServer((_, r) => r.end('up')).listen(3000)"
ANSWERS = "curl -s localhost:3000"
IDLE_SECONDS = 10
PROFILE = """\
The floor for that memory is the template, the server and Node's mapped files. Half of the
template is the guest kernel's table of pages, 16 MiB for each GiB of `vm.memory`, so that much
of a fork's cost does follow the configured size. QEMU never gives translated code back, and
capping it at 64 MiB made npm twice as slow; KVM has none. After `vm.idle` the VM hibernates and
takes no memory at all.

The host of these figures is itself a VM, which hands free memory back to its own host. By `perf
record -a`, most of a fork with 1 GiB more in use is the wait to get that memory again."""
names = (f"fork-{number}" for number in itertools.count())


def serving(bench: Bench, memory: str) -> Folder:
    project: Folder = bench.home.project()
    project.vmctl("config", "set", "vm.memory", memory)
    project.vmctl("exec", "--detach", "--", "node", "-e", SERVER)
    wait_for(lambda: project.guest(ANSWERS, check=False).stdout == "up")
    return project


def fork(project: Folder) -> float:
    name = next(names)
    seconds = time_vmctl(project, "fork", name)
    seconds += time_vmctl(project, "--vm", name, "exec", "--", "cat", "README", expect="hello")
    assert project.vmctl("--vm", name, "exec", "--", *ANSWERS.split()).stdout == "up"
    project.vmctl("--vm", name, "rm", "--force")
    return seconds


def wake(project: Folder) -> float:
    project.vmctl("hibernate")
    seconds = time_vmctl(project, "exec", "--", "cat", "README", expect="hello")
    assert project.guest(ANSWERS).stdout == "up"
    return seconds


def pause(project: Folder) -> float:
    saved = project.json("snapshot", "save")
    project.vmctl("snapshot", "rm", saved["name"])
    return float(saved["paused_seconds"])


def processor_seconds_each_second(pid: int) -> float:
    def used() -> float:
        return float(sum(map(processor_seconds, family(pid))))

    before = used()
    elapsed = time_call(lambda: time.sleep(IDLE_SECONDS))
    return (used() - before) / elapsed


def translated_code(qemu: int) -> int:
    """In bytes. It is QEMU's only memory that is both writable and executable."""
    maps = Path(f"/proc/{qemu}/smaps").read_text()
    return sum(int(kib) << 10 for kib in re.findall(r" rwxp .*?^Rss: *(\d+)", maps, re.S | re.M))


def run(bench: Bench) -> None:
    def stock() -> float:
        with StockVm(bench.home) as booted:
            return booted.boot_seconds

    usual = serving(bench, "4G")
    supervisor = usual.json("status")["pids"]["supervisor"]
    server = f'touch README; node -e "{SERVER}" >/dev/null 2>&1 & until {ANSWERS}; do sleep 1; done'
    with StockVm(bench.home) as other:
        bench.home.run(*other.ssh(server))
        bench.compare(
            "Memory while idle",
            Way("vmctl", lambda: settled_memory(supervisor)),
            Way("the stock VM", lambda: settled_memory(other.process.pid), target=4),
            unit=BYTES,
            runs=1,
            warm_up=False,
        )
    idle = Way("vmctl", lambda: processor_seconds_each_second(supervisor), target=0.01)
    bench.compare("Processor time in each idle second", idle, runs=1, warm_up=False)

    status = usual.json("status")
    bench.note(
        f"Of the idle VM's memory {status['memory_used'] >> 20} MiB is the guest's own, and "
        f"{translated_code(status['pids']['qemu']) >> 20} MiB is code that QEMU has translated."
    )
    bench.reason(PROFILE)

    large = serving(bench, "16G")
    full = serving(bench, "4G")
    full.guest("yes | head -c 1G >/tmp/ballast")
    bench.compare(
        "To a running copy",
        [
            Way("`vmctl fork`", lambda: fork(usual)),
            Way("waking", lambda: wake(usual)),
            Way("`vmctl fork` at 16G", lambda: fork(large)),
            Way("waking at 16G", lambda: wake(large)),
            Way("`vmctl fork` with 1 GiB more in use", lambda: fork(full)),
            Way("waking with 1 GiB more in use", lambda: wake(full)),
        ],
        Way("booting the stock VM", stock, target=20, runs=1),
        runs=4,
    )
    bench.compare(
        "The guest's pause for a snapshot",
        [
            Way("at 4G", lambda: pause(usual), 0.3),
            Way("at 16G", lambda: pause(large), 0.3),
            Way("with 1 GiB more in use", lambda: pause(full)),
        ],
        runs=4,
    )
