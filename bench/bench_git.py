"""Git

`git status` in a clean repository of small files, a hundred to a folder, timed from the host. Plain
virtiofs is the stock VM with the host's own virtiofsd; the guest's own disk is an ext4 disk of that
VM. Both start from the host's index, so neither hashes a file. virtiofsd holds a descriptor for
each file that the guest remembers, so it runs with `cache=auto` where the descriptor limit allows
that, and with `cache=none` for the larger tree.
"""

import resource
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from framework import Bench, Way, time_command, time_vmctl
from home import Folder
from stock import StockVm

# The files are made older than the index, which git would otherwise not trust.
MAKE_FILES = """
import os, sys
for n in range(int(sys.argv[1])):
    os.makedirs(folder := f"{n // 10000}/{n // 100}", exist_ok=True)
    with open(path := f"{folder}/{n}.c", "w") as file:
        file.write(f"int value = {n % 100};")
    os.utime(path, (1e9, 1e9))
"""
STOCK_STATUS = "git -c safe.directory='*' -c core.checkStat=minimal -C {} status --porcelain"
MOUNTS = "systemd.mount-extra=share:/plain:virtiofs systemd.mount-extra=/dev/vdb:/own:ext4"


@contextmanager
def stock_virtiofsd(folder: Path, socket_path: Path, cached: bool) -> Iterator[None]:
    if Path("/usr/libexec/virtiofsd").exists():
        command = ["/usr/libexec/virtiofsd", f"--shared-dir={folder}"]
        command += ["--cache=auto" if cached else "--cache=never"]
    else:
        command = ["/usr/lib/qemu/virtiofsd", "-o", f"source={folder}"]
        command += ["-o", "cache=auto" if cached else "cache=none"]
        command += [f"--rlimit-nofile={resource.getrlimit(resource.RLIMIT_NOFILE)[1]}"]
    with socket.create_server(str(socket_path), family=socket.AF_UNIX) as listener:
        socket_path.chmod(0o666)
        fd = listener.fileno()
        server = subprocess.Popen(
            [*command, f"--fd={fd}"], pass_fds=[fd], stderr=subprocess.DEVNULL
        )
    try:
        yield
    finally:
        server.terminate()
        server.wait()


def start_stock(bench: Bench, stack: ExitStack, project: Folder, cached: bool) -> StockVm:
    disk, socket_path = project.path.with_suffix(".raw"), project.path.with_suffix(".sock")
    project.run("/usr/sbin/mke2fs", "-q", "-t", "ext4", "-N", "200000", "-d", ".", disk, "2G")
    stack.enter_context(stock_virtiofsd(project.path, socket_path, cached))
    devices = (
        *("-object", "memory-backend-memfd,id=ram,size=4G,share=on", "-numa", "node,memdev=ram"),
        *("-chardev", f"socket,id=share,path={socket_path}"),
        *("-device", "vhost-user-fs-pci,chardev=share,tag=share"),
        *("-drive", f"file={disk},format=raw,if=virtio"),
    )
    return stack.enter_context(StockVm(bench.home, devices, MOUNTS))


def compare_status(bench: Bench, count: int) -> None:
    project = bench.home.project()
    project.run("python3", "-c", MAKE_FILES, str(count))
    project.run("sh", "-c", "git add -A && git commit -qm Files")
    cached = count * 1.1 < resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with ExitStack() as stack:
        stock = start_stock(bench, stack, project, cached)

        def ours() -> float:
            return time_vmctl(project, "exec", "--", "git", "status", "--porcelain", expect="")

        def in_stock(folder: str) -> float:
            return time_command(project, *stock.ssh(STOCK_STATUS.format(folder)), expect="")

        project.vmctl("up")
        first = ours()
        bench.compare(
            f"`git status` of {count:,} files",
            Way("vmctl", ours),
            Way("Plain virtiofs", lambda: in_stock("/plain"), target=3, runs=None if cached else 1),
            Way("The guest's own disk", lambda: in_stock("/own")),
            runs=5,
        )
        bench.note(f"The first `git status` of {count:,} files in a new VM took {first:.2f} s.")
    project.vmctl("rm", "--force")


def run(bench: Bench) -> None:
    for count in (10_000,) if bench.smoke else (10_000, 100_000):
        compare_status(bench, count)
