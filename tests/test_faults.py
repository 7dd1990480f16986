"""A kill or a full disk in the middle of an operation loses nothing.

VMCTL_FAULT_ROUNDS sets how many kills each operation gets, and how many of its steps get each
fault, and VMCTL_FAULT_SEED which.
"""

import collections
import itertools
import os
import random
import re
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from home import Folder, Job
from sealed import USER, VMCTL

ROUNDS = int(os.environ.get("VMCTL_FAULT_ROUNDS", "2"))
SEED = os.environ.get("VMCTL_FAULT_SEED", "1")
MARKS = "cat ~/mark /etc/mark mark .env; cat README >/dev/null"
OPERATIONS = {
    "save": ("snapshot", "save", "s{}"),
    "restore": ("snapshot", "restore", "--files", "start"),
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
    if project.guest(MARKS, check=False).stdout != expected:
        safety = project.json("snapshot", "ls")[-1]["name"]
        assert safety.startswith("before-restore-")
        project.vmctl("snapshot", "restore", "--files", safety)
    assert project.guest(MARKS).stdout == expected


def mark(project, text):
    project.guest(f"echo {text} | sudo tee /etc/mark mark .env >~/mark; sync")
    return f"{text}\n" * 4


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


# Every file that vmctl replaces is synced and renamed, so these calls mark an operation's steps.
STEPS = "rename,renameat,renameat2,mkdir,mkdirat,linkat,fsync,syncfs,sendfile"
FAULTS = {"kill": "signal=KILL", "full": "error=ENOSPC"}


def traced(project, arguments, victim, log, *options):
    """Runs vmctl with strace on its client or its supervisor, and returns the trace and result."""
    strace = ["strace", "-o", log, "-e", f"trace={STEPS}", *options]
    if victim == "client":
        result = project.run(*strace, VMCTL, *arguments, check=False)
    else:
        pid = str(project.json("status")["pids"]["supervisor"])
        attach = [*strace, "--follow-forks", "--detach-on=execve", "--attach", pid]
        log.unlink(missing_ok=True)
        with Job(attach, stderr=subprocess.PIPE) as tracer:
            assert b"attached" in tracer.stderr.readline()
            result = project.vmctl(*arguments, check=False)
            tracer.kill()  # Asked nicely, it can wait for ever on threads that are dying.
    return log.read_text(errors="replace"), result


def steps_in(trace):
    """strace counts each call by itself, in each thread."""
    counts = collections.Counter(re.findall(r"^(\d*) *(\w+)\(", trace, re.MULTILINE))
    return sorted({(call, n + 1) for (_, call), count in counts.items() for n in range(count)})


def clear_away(home, project, number):
    home.vmctl("--vm", f"f{number}", "rm", "--force", check=False)
    names = [saved["name"] for saved in project.json("snapshot", "ls")[1:]]
    if names:
        project.vmctl("snapshot", "rm", *names)


@pytest.mark.parametrize(
    "victim", [pytest.param("client", marks=pytest.mark.one_host), "supervisor"]
)
@pytest.mark.parametrize("operation", ["save", "restore", "fork"])
def test_a_kill_or_a_full_disk_at_each_step(home, operation, victim):
    project = home.project()
    log = home.path / f"{operation}-{victim}.trace"
    at_start = mark(project, "start")
    project.vmctl("snapshot", "save", "start")
    mark(project, "rehearsal")
    trace, result = traced(project, arguments_of(operation, "x"), victim, log)
    assert result.returncode == 0
    clear_away(home, project, "x")
    trials = list(itertools.product(steps_in(trace), FAULTS))
    random.Random(SEED + operation).shuffle(trials)

    struck = 0
    for number, ((call, nth), fault) in enumerate(trials[:ROUNDS]):
        print(f"{fault} at {call} {nth}")
        expected = mark(project, f"step-{number}")
        injection = f"--inject={call}:{FAULTS[fault]}:when={nth}"
        trace, result = traced(project, arguments_of(operation, number), victim, log, injection)
        struck += "INJECTED" in trace or "= ?" in trace
        assert result.returncode in (0, -signal.SIGKILL) or result.stderr.startswith("vmctl: ")
        assert_marks_survive(project, expected)
        if operation == "fork" and result.returncode == 0:
            assert_marks_survive(
                Folder(Path(f"{project.path}-f{number}"), home.env, False), expected
            )
        if f"s{number}" in project.vmctl("snapshot", "ls").stdout.split():
            mark(project, "later")
            project.vmctl("snapshot", "restore", "--files", f"s{number}")
            assert project.guest(MARKS).stdout == expected
        clear_away(home, project, number)
    print(f"{struck} of {len(trials[:ROUNDS])} faults struck")
    assert struck > 0

    project.vmctl("snapshot", "restore", "--files", "start")
    assert project.guest(MARKS).stdout == at_start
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
