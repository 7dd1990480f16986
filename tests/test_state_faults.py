"""The state folder survives kills, damage, crowds and long use.

VMCTL_FAULT_ROUNDS and VMCTL_FAULT_SEED are as in test_faults.py. VMCTL_CYCLES sets how often the
VM is started and stopped.
"""

import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import usage
from home import wait_for
from sealed import VMCTL
from test_faults import ROUNDS, SEED, kill_after

pytestmark = pytest.mark.one_host

CYCLES = int(os.environ.get("VMCTL_CYCLES", "5"))


def prepare_change(kind, home, project, name):
    """The arguments of a change, and those of a listing that has name in it afterwards."""
    if kind == "config set":
        return ("config", "set", "env.MARK", name), ("config", "get")
    if kind == "trust":
        project.write("vmctl.conf", f"[env]\nTRUSTED = {name}\n")
        return ("trust", "--yes"), ("config", "get")
    if kind == "mount add":
        return ("mount", "add", home.project(name).path), ("mount", "ls")
    return ("secret", "set", name, "--host", "a.test"), ("secret", "ls")


def timed(project, arguments):
    began = time.monotonic()
    project.vmctl(*arguments, input="the-value")
    return time.monotonic() - began


def kill_during(project, arguments, chance, duration):
    pids = project.json("status").get("pids", {}) if project.json("ls") else {}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with project.popen(VMCTL, *arguments, stdin=subprocess.PIPE, **quiet) as client:
        with suppress(BrokenPipeError):
            client.stdin.write(b"the-value")
            client.stdin.close()
        victim = chance.choice([client.pid, chance.choice([client.pid, *pids.values()])])
        kill_after(victim, chance.uniform(0, duration))
    return client.returncode


def assert_nothing_is_left(home, project):
    project.vmctl("rm", "--force")
    home.vmctl("prune")
    assert home.json("ls") == []
    wait_for(lambda: not usage.processes_of(home))


@pytest.mark.parametrize("kind", ["config set", "trust", "mount add", "secret set"])
def test_a_kill_during_a_change(home, kind):
    chance = random.Random(SEED + kind)
    project = home.project()
    project.guest("echo kept >~/mark; sync")
    stem = kind.replace(" ", "_").upper()
    duration = timed(project, prepare_change(kind, home, project, f"{stem}_FIRST")[0])
    for number in range(ROUNDS):
        name = f"{stem}_{number}_NEW"
        change, listing = prepare_change(kind, home, project, name)
        status = kill_during(project, change, chance, duration)
        assert name in project.vmctl(*listing).stdout or status != 0
        assert project.guest("cat ~/mark").stdout == "kept\n"
        timed(project, change)
        assert name in project.vmctl(*listing).stdout
    assert_nothing_is_left(home, project)


@pytest.mark.parametrize("operation", [("up",), ("rm", "--force")], ids=" ".join)
def test_a_kill_while_a_vm_is_made_or_removed(home, operation):
    chance = random.Random(SEED + operation[0])
    project = home.project()
    project.vmctl("up")
    durations = {"rm": timed(project, ("rm", "--force")), "up": timed(project, ("up",))}
    for _ in range(ROUNDS):
        if operation == ("up",):
            project.vmctl("rm", "--force")
        kill_during(project, operation, chance, durations[operation[0]])
        assert project.guest("cat README").stdout == "hello\n"
    assert_nothing_is_left(home, project)


def test_twenty_commands_at_once_lose_no_change(home):
    project = home.project()
    project.vmctl("up")
    commands = [("stop",), ("prune",), ("up",), ("ls",), ("up",)]
    for number in range(5):
        commands.append(("config", "set", f"env.SET_{number}", "1"))
        commands.append(("secret", "set", f"SECRET_{number}", "--host", "a.test"))
        commands.append(("net", "allow", f"host-{number}.test"))
    random.Random(SEED).shuffle(commands)
    with ThreadPoolExecutor(len(commands)) as pool:
        list(pool.map(lambda command: timed(project, command), commands))
    seen = project.guest("env").stdout + project.vmctl("net", "ls").stdout
    for number in range(5):
        assert all(f"{stem}{number}" in seen for stem in ("SET_", "SECRET_", "host-"))
    assert_nothing_is_left(home, project)


def test_a_read_only_state_folder_is_named(home):
    project = home.project()
    project.guest("echo kept >~/mark")
    project.vmctl("stop")
    subprocess.run(["mount", "--bind", "-o", "ro", home.state, home.state], check=True)
    try:
        assert project.json("status")["state"] == "stopped"
        for command in (("up",), ("config", "set", "env.A", "b"), ("rm", "--force")):
            result = project.vmctl(*command, check=False)
            assert result.returncode == 1 and "Read-only" in result.stderr
            assert str(home.state) in result.stderr
    finally:
        subprocess.run(["umount", "--lazy", home.state], check=True)
    assert project.guest("cat ~/mark").stdout == "kept\n"
    assert_nothing_is_left(home, project)


@pytest.mark.parametrize("damage", [b"", b'{"format": 1}'])
def test_a_damaged_record_gives_an_error_and_can_be_removed(home, damage):
    project = home.project()
    project.vmctl("up")
    project.vmctl("stop")
    (home.state / "vms" / project.json("status")["id"] / "vm.json").write_bytes(damage)
    (listed,) = home.json("ls")
    assert listed["state"] == "crashed" and "vm.json" in listed["reason"]
    refused = project.vmctl("up", check=False)
    assert refused.returncode == 1 and "vm.json" in refused.stderr
    home.vmctl("--vm", listed["id"], "rm", "--force")
    project.guest("true")
    assert_nothing_is_left(home, project)


def test_other_damaged_files_are_named_or_made_anew(home):
    project = home.project()
    project.vmctl("secret", "set", "KEY", "--host", "a.test", input="the-value")
    project.guest("echo kept >~/mark; echo more >>README; git commit -qam More")
    project.vmctl("stop")
    folder = home.state / "vms" / project.json("status")["id"]
    damaged = [path for path in folder.rglob("*.json*") if path.name != "vm.json"]
    assert len(damaged) > 4
    for path in damaged:
        path.write_bytes(path.read_bytes()[:20] + b"\0\xff")
    while (result := project.guest("cat ~/mark", check=False)).returncode != 0:
        named = [path for path in damaged if str(path) in result.stderr]
        assert result.returncode == 125 and named, result.stderr
        named[0].unlink()
    assert result.stdout == "kept\n"
    assert_nothing_is_left(home, project)


def test_cycles_leave_nothing_behind(home):
    project = home.project()

    def cycle():
        assert project.guest("cat README").stdout == "hello\n"
        status = project.json("status")
        assert set(status["pids"].values()) <= usage.processes_of(home)
        held = sum(map(usage.descriptors, status["pids"].values()))
        project.vmctl("stop")
        wait_for(lambda: not usage.processes_of(home))
        files = len(list(home.state.rglob("*")))
        return held, files, status["disk_used"] + usage.disk(home.state / "vms")

    cycle()
    descriptors, files, disk = cycle()
    for number in range(CYCLES):
        now = cycle()
        # The logs grow, up to their own limits, and so does the guest's journal.
        assert now[0] <= descriptors + 8 and now[1] <= files + 4, number
        assert now[2] <= disk + min((number + 4) << 19, 64 << 20), number
    assert_nothing_is_left(home, project)
