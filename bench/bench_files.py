"""Files

`npm ci` of an Express application from npm's cache, in a share, where `node_modules` is guest-only,
and in the guest's home folder. Then small files written to a share and deleted again, and the time
from a host's write until a guest's watcher has been woken and has answered.
"""

import json
import subprocess

import sealed
from framework import Bench, Way, time_call, time_vmctl
from home import Folder, Home

DEPENDENCIES = {"express": "4.21.2", "lodash": "4.17.21"}
CHURN = """
import os, shutil, sys
os.mkdir(folder := sys.argv[1] + "/churn")
for n in range(int(sys.argv[2])):
    with open(f"{folder}/{n}", "w") as file:
        file.write("content")
shutil.rmtree(folder)
"""
WATCHER = """
import ctypes, os
libc = ctypes.CDLL(None)
libc.inotify_add_watch(fd := libc.inotify_init(), b".", 0x2)
while os.write(1, b"!"):
    os.read(fd, 4096)
"""


def compare_installs(bench: Bench) -> None:
    home = bench.cleanup.enter_context(Home(online=True))
    wanted = {"ms": "2.1.3"} if bench.smoke else DEPENDENCIES
    project = home.project(files={"package.json": json.dumps({"dependencies": wanted})})
    project.guest("npm install --no-audit && mkdir ~/own && cp package*.json ~/own", timeout=900)

    def install(folder: str) -> float:
        script = f"cd {folder} && npm ci --offline --no-audit"
        project.guest(f"rm -rf {folder}/node_modules")
        return time_vmctl(project, "exec", "--", "sh", "-c", script)

    bench.compare(
        "npm ci",
        Way("In a share", lambda: install(".")),
        Way("On the guest's own disk", lambda: install("~/own"), target=1 / 1.15),
        runs=7,
        warm_up=False,
    )
    project.vmctl("stop", "--force")


def compare_small_files(bench: Bench, project: Folder) -> None:
    def compare(name: str, folder: str, count: int, target: float | None) -> None:
        def churn(place: str) -> float:
            files = str(20 if bench.smoke else count)
            return time_vmctl(project, "exec", "--", "python3", "-c", CHURN, place, files)

        bench.compare(
            f"Writing and deleting {count:,} small files",
            Way(name, lambda: churn(folder)),
            Way("On the guest's own disk", lambda: churn(str(bench.home.path)), target=target),
            runs=3,
            warm_up=False,
        )

    project.guest("mkdir node_modules")
    compare("In a share", ".", 1000, None)
    compare("In `node_modules`", "node_modules", 30_000, 0.5)


def measure_wake_up(bench: Bench, project: Folder) -> None:
    command = (sealed.VMCTL, "exec", "--", "python3", "-c", WATCHER)
    with project.popen(*command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as watcher:

        def edit() -> None:
            with open(project.path / "README", "a") as file:
                file.write("more\n")
            assert watcher.stdout.read(1) == b"!"

        try:
            watcher.stdout.read(1)
            bench.compare(
                "From a host edit to a woken watcher",
                Way("vmctl", lambda: time_call(edit), target=2),
            )
        finally:
            watcher.terminate()


def run(bench: Bench) -> None:
    compare_installs(bench)
    project = bench.home.project()
    compare_small_files(bench, project)
    measure_wake_up(bench, project)
