"""The stock VM with a folder shared through the host's own virtiofsd."""

import resource
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from home import Folder, Home
from stock import StockVm

MOUNTS = "systemd.mount-extra=share:/plain:virtiofs systemd.mount-extra=/dev/vdb:/own:ext4"
# What makes vmctl's guest quicker at everything, so that only the file systems differ.
SAME_KERNEL = "mitigations=off init_on_alloc=0 norandmaps"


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


def stock_with_share(home: Home, stack: ExitStack, project: Folder, cached: bool) -> StockVm:
    """It has the project at /plain, and a copy on an ext4 disk at /own."""
    disk, socket_path = project.path.with_suffix(".raw"), project.path.with_suffix(".sock")
    project.run("/usr/sbin/mke2fs", "-q", "-t", "ext4", "-N", "200000", "-d", ".", disk, "2G")
    stack.enter_context(stock_virtiofsd(project.path, socket_path, cached))
    devices = (
        *("-object", "memory-backend-memfd,id=ram,size=4G,share=on", "-numa", "node,memdev=ram"),
        *("-chardev", f"socket,id=share,path={socket_path}"),
        *("-device", "vhost-user-fs-pci,chardev=share,tag=share"),
        *("-drive", f"file={disk},format=raw,if=virtio"),
    )
    return stack.enter_context(StockVm(home, devices, f"{MOUNTS} {SAME_KERNEL}"))
