"""Drives floor.c: bare QEMU restoring the template that a project's VM starts from."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import sealed
from home import Folder


class Floor(NamedTuple):
    seconds: float
    qemu_pid: int


@contextmanager
def bare_qemu(project: Folder) -> Iterator[Floor]:
    project.vmctl("stop")
    command = (sealed.BUILD / "bench/floor", project.json("status")["id"])
    with project.popen(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        seconds, pid = process.stdout.readline().split()
        yield Floor(float(seconds), int(pid))
