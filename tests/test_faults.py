"""A kill or a full disk in the middle of an operation loses nothing.

VMCTL_FAULT_ROUNDS sets how many kills each operation gets, and VMCTL_FAULT_SEED which.
"""

import os
import random
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest

from sealed import USER, VMCTL

ROUNDS = int(os.environ.get("VMCTL_FAULT_ROUNDS", "2"))
SEED = os.environ.get("VMCTL_FAULT_SEED", "1")
OPERATIONS = {
    "save": ("snapshot", "save", "s{}"),
    "restore": ("snapshot", "restore", "start"),
    "fork": ("fork", "f{}"),
    "hibernate": ("hibernate",),
    "stop": ("stop",),
}


def arguments_of(operation, number):
    return [word.format(number) for word in OPERATIONS[operation]]


def kill_after(pid, seconds):
    with suppress(ProcessLookupError), open(os.pidfd_open(pid), "rb", buffering=0) as victim:
        time.sleep(seconds)
        signal.pidfd_send_signal(victim.fileno(), signal.SIGKILL)


def assert_marks_survive(project, expected):
    """After a restore, the marks are in the snapshot that it took first."""
    marks = "cat ~/mark /etc/mark; cat README >/dev/null"
    if project.guest(marks).stdout != expected:
        safety = project.json("snapshot", "ls")[-1]["name"]
        assert safety.startswith("before-restore-")
        project.vmctl("snapshot", "restore", safety)
    assert project.guest(marks).stdout == expected


def mark(project, text):
    project.guest(f"echo {text} | sudo tee /etc/mark >~/mark; sync")
    return f"{text}\n" * 2


def assert_disks_are_sound(home, project):
    project.vmctl("stop")
    for top in (home.state / "vms" / project.json("status")["id"]).glob("*.qcow2"):
        # Status 3 is clusters that were leaked, which a power cut may leave.
        assert home.run("qemu-img", "check", top, check=False).returncode in (0, 3)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_kill_at_any_moment(home, operation):
    chance = random.Random(SEED + operation)
    project = home.project()
    mark(project, "start")
    began = time.monotonic()
    project.vmctl("snapshot", "save", "start")
    duration = time.monotonic() - began

    for number in range(ROUNDS):
        expected = mark(project, f"round-{number}")
        pids = project.json("status")["pids"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with project.popen(VMCTL, *arguments_of(operation, number), **quiet) as client:
            victim = chance.choice([client.pid, *pids.values()])
            longest = duration * (2 if operation in ("restore", "fork") else 1)
            kill_after(victim, chance.uniform(0, longest))
        assert_marks_survive(project, expected)
        if operation == "fork":
            home.vmctl("--vm", f"f{number}", "rm", "--force", check=False)

    assert_disks_are_sound(home, project)
    project.vmctl("rm", "--force")


@contextmanager
def small_disk_for_saves(folder):
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size=20m,uid={USER}", "x", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_fails_a_save_and_leaves_the_vm_running(home):
    project = home.project()
    expected = mark(project, "kept")
    status = project.json("status")
    with small_disk_for_saves(home.state / "vms" / status["id"] / "saved"):
        for operation in ("save", "fork", "hibernate"):
            result = project.vmctl(*arguments_of(operation, 0), check=False)
            assert result.returncode == 1 and "vmctl prune" in result.stderr
            assert_marks_survive(project, expected)
    assert project.json("status")["pids"] == status["pids"]
    assert project.json("snapshot", "ls") == [] and project.git("branch", "--list", "f0") == ""
