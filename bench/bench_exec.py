"""Commands and copies.

Both guests are running, and SSH reuses one open connection. Bytes are random, and come from and go
to the page cache. Each copy lands in a new place on the guest's own disk or the host's. The small
files hold 1 KiB each, 100 to a folder. scp waits for several answers for each file, so to save
minutes it is given a twentieth of them; tar through SSH, the quick way, is given all.

By `perf record -a` and timestamps, a third of `exec -- true` is the host, mostly loading the
client's libraries. The rest is the emulated guest, making pipes and starting and reaping `true`.
**The guest's own shell** does only the last, a hundred times in a row, and is the floor.
"""

import itertools
import os
import shlex
from collections.abc import Callable

import sealed
from framework import BYTES_PER_SECOND, Bench, Way, time_command
from home import Folder

VMCTL = str(sealed.VMCTL)


class Race:
    """Makes ways out of shell scripts, in which {n} counts the runs from 0."""

    def __init__(self, bench: Bench, project: Folder) -> None:
        self.bench = bench
        self.project = project

    def rate(self, amount: int, script: str) -> Callable[[], float]:
        scripts = (script.replace("{n}", str(number)) for number in itertools.count())
        return lambda: amount / time_command(self.project, "sh", "-c", next(scripts))

    def cp(self, amount: int, source: str, destination: str) -> Way:
        return Way("`vmctl cp`", self.rate(amount, shlex.join([VMCTL, "cp", source, destination])))

    def scp(self, amount: int, source: str, destination: str, runs: int) -> Way:
        script = shlex.join(self.bench.stock.scp(source, destination))
        return Way("scp", self.rate(amount, script), target=2, runs=runs)

    def ssh(self, script: str) -> str:
        return shlex.join(self.bench.stock.ssh(script))


def compare_large_file(race: Race, mebibytes: int) -> None:
    size = mebibytes << 20
    race.bench.home.write("large", os.urandom(size))

    def compare(title: str, ours: Way, other: Way) -> None:
        race.bench.compare(f"{mebibytes} MiB {title}", ours, other, unit=BYTES_PER_SECOND, runs=5)

    compare(
        "copied in",
        race.cp(size, "../large", "vm:~/large{n}"),
        race.scp(size, "../large", "stock:large{n}", runs=2),
    )
    compare(
        "copied out",
        race.cp(size, "vm:~/large0", "../large-cp{n}"),
        race.scp(size, "stock:large0", "../large-scp{n}", runs=2),
    )
    for title, script, redirection in (
        ("into a command", "cat >/dev/null", "<../large"),
        ("out of a command", "cat ~/large0", ">/dev/null"),
    ):
        ours = shlex.join([VMCTL, "exec", "--", "sh", "-c", script])
        compare(
            title,
            Way("`vmctl exec`", race.rate(size, f"{ours} {redirection}")),
            Way("SSH", race.rate(size, f"{race.ssh(script)} {redirection}"), target=2, runs=2),
        )


def compare_small_files(race: Race, count: int) -> None:
    few = count // 20
    for name, files in (("all", count), ("few", few)):
        for number in range(files):
            race.bench.home.write(f"{name}/{number // 100}/{number}", os.urandom(1024))

    def compare(direction: str, ours: Way, scp: Way, tar_script: str) -> None:
        tar = Way("tar through SSH", race.rate(count, tar_script), runs=1)
        title = f"{count:,} small files copied {direction}"
        race.bench.compare(title, ours, scp, tar, unit="files/s", runs=3, warm_up=False)

    compare(
        "in",
        race.cp(count, "../all", "vm:~/all{n}"),
        race.scp(few, "../few", "stock:few{n}", runs=1),
        f"tar -cC .. all | {race.ssh('tar -x')}",
    )
    compare(
        "out",
        race.cp(count, "vm:~/all0", "../all-cp{n}"),
        race.scp(few, "stock:few0", "../few-scp{n}", runs=1),
        f"mkdir ../all-tar && {race.ssh('tar -c all')} | tar -xC ../all-tar",
    )


def time_true_in_guest(project: Folder) -> float:
    script = "date +%s.%N; for _ in $(seq 100); do /bin/true; done; date +%s.%N"
    start, end = map(float, project.guest(script).stdout.split())
    return (end - start) / 100


def run(bench: Bench) -> None:
    project = bench.home.project()
    project.vmctl("up")
    ssh = bench.stock.ssh("true")
    bench.compare(
        "A command that does nothing",
        Way("`vmctl exec -- true`", lambda: time_command(project, VMCTL, "exec", "--", "true")),
        Way("multiplexed SSH", lambda: time_command(project, *ssh), target=5),
        Way("the guest's own shell", lambda: time_true_in_guest(project), runs=5),
        runs=60,
    )
    race = Race(bench, project)
    compare_large_file(race, 2 if bench.smoke else 32)
    compare_small_files(race, 100 if bench.smoke else 10_000)
