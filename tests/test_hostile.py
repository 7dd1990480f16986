"""A guest that misbehaves harms only itself. hostile_guest.py has its deeds."""

import subprocess
from pathlib import Path

import pytest

import usage
from home import wait_for
from sealed import VMCTL

pytestmark = pytest.mark.one_host

MEMORY_LIMIT = 100 << 20  # of each helper process
DISK_LIMIT = 16 << 20  # of logs and the like


@pytest.fixture
def hostile(home):
    made = home.project(
        files={"deeds.py": Path(__file__).with_name("hostile_guest.py").read_text()}
    )
    made.write("vmctl.conf", "[vm]\nmemory = 256M\ncpus = 1\n")
    made.vmctl("trust", "--yes")
    made.vmctl("up")
    yield made
    made.vmctl("rm", "--force")


def begin(hostile, deed):
    command = (VMCTL, "exec", "--root", "--", "python3", "-S", "deeds.py", deed)
    return hostile.popen(
        *command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def assert_host_is_well(home, hostile, neighbour):
    status = hostile.json("status")
    assert neighbour.guest("cat README").stdout == "hello\n"
    assert usage.disk(home.state / "vms" / status["id"]) < DISK_LIMIT
    # Only a supervisor that answers in time gives these.
    for name, pid in status["pids"].items():
        assert name == "qemu" or usage.own_memory(pid) < MEMORY_LIMIT, name
    assert status["memory_used"] <= status["memory"]


@pytest.mark.parametrize("deed", ["console", "dns", "connections", "files", "events", "memory"])
def test_a_flood_passes(home, hostile, project, deed):
    pids = hostile.json("status")["pids"]
    before = sum(map(usage.descriptors, pids.values()))
    with begin(hostile, deed) as flood:
        assert flood.stdout.readline() == b"begun\n"
        assert_host_is_well(home, hostile, project)
        complaints = flood.communicate()[1]
    assert flood.returncode == 0, complaints
    assert complaints.count(b"\n") < 50
    assert_host_is_well(home, hostile, project)
    hostile.guest("cat vmctl.conf && getent hosts after.test")
    assert hostile.json("status")["pids"] == pids
    wait_for(lambda: sum(map(usage.descriptors, pids.values())) < before + 20)
    assert "\033" not in hostile.vmctl("logs").stdout


def test_a_fork_bomb_can_be_forced_off(home, hostile, project):
    with begin(hostile, "forks") as bomb:
        assert bomb.stdout.readline() == b"begun\n"
        for _ in range(5):
            assert_host_is_well(home, hostile, project)
        hostile.vmctl("stop", "--force")
    hostile.guest("true")


def test_garbage_on_the_port_ends_the_vm(hostile, project):
    with begin(hostile, "garbage") as client:
        assert b"broke the protocol" in client.communicate()[1]
    assert client.returncode == 125
    wait_for(lambda: hostile.json("status")["state"] == "crashed")
    project.guest("true")
    hostile.guest("true")


def test_a_silent_guest_is_marked_and_holds_no_command_past_its_timeout(home, hostile, project):
    with begin(hostile, "silence") as client:
        try:
            wait_for(lambda: hostile.json("status")["unresponsive"])
            result = hostile.vmctl("exec", "--timeout", "1", "--", "true", check=False, timeout=60)
            assert result.returncode == 124
            assert_host_is_well(home, hostile, project)
        finally:
            hostile.vmctl("stop", "--force")
    assert client.returncode == 125
    hostile.guest("true")
