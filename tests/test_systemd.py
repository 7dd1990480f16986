"""VMs as units of a real systemd user manager. ./run-tests runs these in its Debian 13 container.

A unit is outside the tests' seal, so they run only where the whole host has no network.
"""

import os
import pwd
import subprocess
from pathlib import Path

import pytest

import sealed
from big_tree import walk_200000_files
from home import Home, wait_for

pytestmark = pytest.mark.skipif(
    "VMCTL_TEST_SYSTEMD" not in os.environ, reason="needs the container of './run-tests debian13'"
)


def as_root(*argv):
    subprocess.run(sealed.outside(argv), check=True)


def manager_unit():
    return f"user@{pwd.getpwnam(sealed.USER).pw_uid}.service"


@pytest.fixture(scope="module", autouse=True)
def manager():
    as_root("loginctl", "enable-linger", sealed.USER)
    as_root("systemctl", "start", manager_unit())
    yield
    as_root("loginctl", "disable-linger", sealed.USER)


def session():
    made = Home(online=True)
    made.env["XDG_RUNTIME_DIR"] = f"/run/user/{pwd.getpwnam(sealed.USER).pw_uid}"
    return made


@pytest.fixture(scope="module")
def home():
    with session() as made:
        yield made


def unit_of(pid):
    return Path(f"/proc/{pid}/cgroup").read_text().strip().rsplit("/", 1)[1]


def running_unit(project):
    """The one unit that holds every process of the VM."""
    (unit,) = {unit_of(pid) for pid in project.json("status")["pids"].values()}
    assert unit.startswith("vmctl@")
    return unit


def properties(folder, unit):
    lines = folder.run("systemctl", "--user", "show", unit).stdout.splitlines()
    return dict(line.split("=", 1) for line in lines)


def test_a_vm_is_a_unit_with_limits(home):
    project = home.project("a $HOME %h, b")
    project.vmctl("config", "set", "vm.memory", "1G")
    project.vmctl("config", "set", "vm.cpus", "1")
    assert project.guest("cat README").stdout == "hello\n"
    unit = running_unit(project)
    shown = properties(project, unit)
    assert 1 << 30 < int(shown["MemoryMax"]) < 4 << 30
    assert shown["CPUQuotaPerSecUSec"] in ("1s", "2s")
    assert int(shown["TasksMax"]) < 20_000
    assert shown["NoNewPrivileges"] == "yes"

    project.vmctl("stop")
    wait_for(lambda: properties(project, unit)["LoadState"] == "not-found")


def test_a_vm_restarts_at_once(project):
    for _ in range(3):
        project.vmctl("stop")
        assert project.guest("echo again").stdout == "again\n"
    assert project.vmctl("run", "--", "cat", "README").stdout == "hello\n"


def test_a_killed_supervisor_leaves_no_process(project):
    project.vmctl("up")
    pids = project.json("status")["pids"].values()
    project.run("systemctl", "--user", "kill", "--kill-whom=main", "-sKILL", running_unit(project))
    wait_for(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids))
    assert project.json("status")["state"] == "crashed"
    assert project.guest("echo back").stdout == "back\n"


def test_the_end_of_the_manager_shuts_the_guest_down_cleanly(project):
    project.guest("echo unsynced >~/note")
    as_root("systemctl", "restart", manager_unit())
    assert project.json("status")["state"] == "stopped"
    assert project.guest("cat ~/note").stdout == "unsynced\n"


def test_two_state_folders_run_one_repository_side_by_side(project):
    project.vmctl("up")
    with session() as other:
        twin = type(project)(project.path, other.env, online=True)
        twin.vmctl("up")
        assert running_unit(twin) != running_unit(project)


def test_doctor_runs_a_unit(home):
    (finding,) = (each for each in home.json("doctor") if each["name"] == "systemd")
    assert "unit" in finding["detail"]


def test_a_tree_of_200000_files_under_the_unit(home):
    project = home.project(files={".gitignore": "tree\n"})
    walk_200000_files(project)
    assert running_unit(project)
