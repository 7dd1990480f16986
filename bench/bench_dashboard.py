"""The dashboard.

It runs on a terminal of 160 by 50 with 100 VMs defined, of which 10 are running and the rest are
copies of a stopped one's folder. The first paint is from the program's start to the last line of
its first screen. A key is from a press of `j` or `k` to the new selection's name. Idle use is the
processor time of the dashboard and its children over ten seconds.
"""

import fcntl
import itertools
import os
import re
import select
import struct
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sealed
from framework import Bench, Way
from home import Folder

SIZE = struct.pack("HHHH", 50, 160, 0, 0)
# The shell reports the time, so that becoming the user is not counted.
LAUNCHER = 'printf "<%s>" "$EPOCHREALTIME"; exec "$0"'


def read_until(terminal: int, wanted: bytes) -> bytes:
    output = b""
    while wanted not in output:
        assert select.select([terminal], [], [], 30)[0], (wanted, output[-300:])
        output += os.read(terminal, 65536)
    return output


def drain(terminal: int, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        if select.select([terminal], [], [], left)[0]:
            os.read(terminal, 65536)


@contextmanager
def dashboard(folder: Folder) -> Iterator[tuple[int, int, float]]:
    """Gives its terminal, its process ID and how long its first paint took."""
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, SIZE)
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    environment = {"TERM": "xterm-256color"}
    with folder.popen("bash", "-c", LAUNCHER, sealed.VMCTL, env=environment, **streams) as process:
        try:
            output = read_until(ours, b"quit")
            painted = time.time()
            started = re.search(rb"<([\d.]+)>", output)
            assert started and b" VMs" in output
            yield ours, process.pid, painted - float(started[1])
        finally:
            process.terminate()
            drain(ours, 0.1)
    os.close(ours)
    os.close(theirs)


def first_paint(folder: Folder) -> float:
    with dashboard(folder) as (_, _, seconds):
        return seconds


def answer(terminal: int, key: bytes, name: bytes) -> float:
    drain(terminal, 0.05)
    start = time.perf_counter()
    os.write(terminal, key)
    read_until(terminal, name)
    return time.perf_counter() - start


def seconds_with_children(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def idle_use(terminal: int, pid: int, seconds: int) -> float:
    drain(terminal, 3)
    before = seconds_with_children(pid)
    drain(terminal, seconds)
    return (seconds_with_children(pid) - before) / seconds


def run(bench: Bench) -> None:
    defined, running = (100, 2) if bench.smoke else (100, 10)
    names = ["alpha", "bravo", *(f"live-{number}" for number in range(running - 2))]
    projects = [bench.home.project(name) for name in (*names, "resting")]
    for project in projects:
        project.vmctl("up")
    projects[-1].vmctl("stop")
    stopped = bench.home.state / "vms" / projects[-1].json("status")["id"]
    for number in range(defined - len(projects)):
        bench.home.run("cp", "--archive", stopped, stopped.with_name(f"{number:012x}"))
    states = [vm["state"] for vm in bench.home.json("ls")]
    assert (len(states), states.count("running")) == (defined, running)

    alpha = projects[0]
    bench.compare("First paint", Way("`vmctl`", lambda: first_paint(alpha), target=0.100))
    with dashboard(alpha) as (terminal, pid, _):
        turns = itertools.cycle([(b"j", b"bravo"), (b"k", b"alpha")])
        key = Way("the dashboard", lambda: answer(terminal, *next(turns)), target=0.020)
        bench.compare("A key answered", key, runs=30)
        idle = Way("the dashboard", lambda: idle_use(terminal, pid, 10), target=0.010)
        bench.compare("Processor time per idle second", idle, runs=1, warm_up=False)
