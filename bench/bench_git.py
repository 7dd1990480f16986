"""Git

`git status` in a clean repository of small files, a hundred to a folder, timed from the host. Plain
virtiofs is the stock VM with the host's own virtiofsd; the guest's own disk is an ext4 disk of that
VM, whose kernel is given the same options for speed as vmctl's. Both start from the host's index,
so neither hashes a file. virtiofsd holds a descriptor for each file that the guest remembers, so it
runs with `cache=auto` where the descriptor limit allows that, and with `cache=none` for the larger
tree. Each run comes after a pause of a second, as a person's would; within that time `cache=auto`
answers from the run before.
"""

import resource
import time
from contextlib import ExitStack

from framework import Bench, Way, time_command, time_vmctl
from plain_virtiofs import stock_with_share

# The files are made older than the index, which git would otherwise not trust.
MAKE_FILES = """
import os, sys
for n in range(int(sys.argv[1])):
    os.makedirs(folder := f"{n // 10000}/{n // 100}", exist_ok=True)
    with open(path := f"{folder}/{n}.c", "w") as file:
        file.write(f"int value = {n % 100};")
    os.utime(path, (1e9, 1e9))
"""
PAUSE_SECONDS = 1
STOCK_STATUS = "git -c safe.directory='*' -c core.checkStat=minimal -C {} status --porcelain"


def compare_status(bench: Bench, count: int) -> None:
    project = bench.home.project()
    project.run("python3", "-c", MAKE_FILES, str(count))
    project.run("sh", "-c", "git add -A && git commit -qm Files")
    cached = count * 1.1 < resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with ExitStack() as stack:
        stock = stock_with_share(bench.home, stack, project, cached)

        def ours() -> float:
            time.sleep(PAUSE_SECONDS)
            return time_vmctl(project, "exec", "--", "git", "status", "--porcelain", expect="")

        def in_stock(folder: str) -> float:
            time.sleep(PAUSE_SECONDS)
            return time_command(project, *stock.ssh(STOCK_STATUS.format(folder)), expect="")

        project.vmctl("up")
        first = ours()
        bench.compare(
            f"`git status` of {count:,} files",
            Way("vmctl", ours),
            Way("Plain virtiofs", lambda: in_stock("/plain"), target=3, runs=None if cached else 1),
            Way("The guest's own disk", lambda: in_stock("/own"), target=1),
            runs=5,
        )
        bench.note(f"The first `git status` of {count:,} files in a new VM took {first:.2f} s.")
    project.vmctl("rm", "--force")


def run(bench: Bench) -> None:
    for count in (10_000,) if bench.smoke else (10_000, 100_000):
        compare_status(bench, count)
