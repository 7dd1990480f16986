"""Snapshots, forks and hibernation, of a VM whose processes hold files in the share."""

import json
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from home import Folder, wait_for
from sealed import VMCTL

# Keeps its count only in memory, and its working folder and an open file in the share.
COUNTER = """
mkfifo /tmp/ask /tmp/answer; exec 3>>counts; n=0
while read -r _ </tmp/ask; do n=$((n + 1)); echo $n >&3; echo $n >/tmp/answer; done
"""


def count(project):
    script = "until [ -p /tmp/answer ]; do sleep 0.1; done; echo >/tmp/ask; cat /tmp/answer"
    return int(project.guest(script, timeout=60).stdout)


def state_of(project):
    return project.json("status")["state"]


def folder_of(home, project):
    return home.state / "vms" / project.json("status")["id"]


@pytest.fixture
def counting(home):
    project = home.project(files={"README": "hello\n", ".gitignore": "counts\nbuilt\n"})
    project.vmctl("exec", "--detach", "--", "sh", "-c", COUNTER)
    assert count(project) == 1
    yield project
    project.vmctl("rm", "--force", check=False)


def test_restore_carries_on_and_can_be_undone(counting):
    counting.guest("echo old >~/note; sudo touch /etc/old")
    counting.vmctl("snapshot", "save", "first")
    counting.guest("echo new >~/note; sudo rm /etc/old")
    assert (count(counting), count(counting)) == (2, 3)

    counting.write("README", "edited on the host\n")
    assert "before-restore-1" in counting.vmctl("snapshot", "restore", "first").stderr
    assert count(counting) == 2
    assert counting.guest("cat ~/note /etc/old README").stdout == "old\nedited on the host\n"
    assert (counting.path / "counts").read_text().split() == ["1", "2", "3", "2"]
    assert len(counting.json("ps")) == 1

    counting.vmctl("snapshot", "restore", "before-restore-1")
    assert (count(counting), counting.guest("cat ~/note").stdout) == (4, "new\n")


def test_a_command_streams_on_through_a_save(counting):
    script = "for i in $(seq 600); do echo $i; echo $i >>lines; done"
    with counting.popen(VMCTL, "exec", "--", "sh", "-c", script, stdout=subprocess.PIPE) as job:
        first = job.stdout.readline()
        counting.vmctl("snapshot", "save")
        expected = "".join(f"{i}\n" for i in range(1, 601))
        assert (first + job.stdout.read()).decode() == expected
    assert (counting.path / "lines").read_text() == expected


def test_files_come_back_and_git_is_never_rewound(home, counting):
    counting.write(".env", "KEY=hidden-value")
    counting.write("draft/notes", "untracked")
    counting.vmctl("snapshot", "save")
    kept = {path.name for path in (folder_of(home, counting) / "saved").rglob("files/**/*")}
    assert "notes" in kept and not kept & {".env", "counts", ".git"}

    counting.guest("rm -r draft; echo x >README; echo y >extra; echo z >built; git commit -qam Two")
    head = counting.git("rev-parse", "HEAD")
    counting.git("gc", "-q", "--prune=now")
    counting.vmctl("snapshot", "restore", "--files")
    assert counting.guest("cat README draft/notes built").stdout == "hello\nuntrackedz\n"
    assert not (counting.path / "extra").exists() and (counting.path / ".env").exists()
    assert counting.guest("git rev-parse HEAD").stdout.strip() == head
    assert counting.git("rev-parse", "HEAD") == head

    counting.vmctl("snapshot", "restore", "--files", "before-restore-1")
    assert (counting.path / "extra").read_text() == "y\n"


def test_a_restore_undoes_a_disguised_edit_and_the_guests_own_env(counting):
    counting.guest("echo GOOD=1 >.env")
    counting.vmctl("snapshot", "save", "good")
    counting.guest("cp -p README /tmp; echo HELLO >README; touch -r /tmp/README README")
    counting.guest("echo BAD=1 >.env; touch .env.local")
    counting.vmctl("snapshot", "restore", "--files", "good")
    assert counting.guest("cat README .env; ls .env*").stdout == "hello\nGOOD=1\n.env\n"
    counting.vmctl("snapshot", "restore", "--files", "before-restore-1")
    assert counting.guest("cat README .env").stdout == "HELLO\nBAD=1\n"


def test_a_restore_that_cannot_save_the_present_leaves_the_vm_running(counting):
    counting.vmctl("snapshot", "save", "--disk-only")
    counting.write("unreadable", "x").chmod(0)
    result = counting.vmctl("snapshot", "restore", "--files", check=False)
    assert "nothing was restored" in result.stderr and "unreadable" in result.stderr
    assert count(counting) == 2


def test_modes_that_the_guest_sets_neither_block_a_restore_nor_lose_a_file(counting):
    counting.guest("mkdir .env.d; echo own >.env.d/key; chmod 0 .env.d/key .env.d")
    counting.vmctl("snapshot", "save", "locked")
    counting.guest("chmod 700 .env.d; rm -rf .env.d; echo x >unreadable; chmod 0 unreadable")
    assert "lacks the worktree's files" in counting.vmctl("snapshot", "restore").stderr
    assert counting.guest("cat .env.d/key; ls unreadable").stdout == "own\nunreadable\n"
    assert [saved["has_files"] for saved in counting.json("snapshot", "ls")] == [True, False]


def test_the_guest_cannot_bury_a_private_file_beyond_a_snapshots_reach(counting):
    deep = "/".join(["x" * 200] * 12)
    counting.guest(f"mkdir -p .env.a/{deep} .env.b/{deep} .env.c/near; mv .env.c .env.a/{deep}")
    assert "too long" in counting.guest(f"mv .env.b .env.a/{deep}", check=False).stderr
    counting.vmctl("snapshot", "save", "--disk-only")


def test_the_clock_is_right_after_a_pause_a_freeze_and_a_restore(counting):
    def lag():
        before = time.time()
        guest = float(counting.guest("date +%s.%N").stdout)
        return max(before - guest, guest - time.time())

    counting.vmctl("snapshot", "save")
    counting.vmctl("pause")
    time.sleep(2.5)
    counting.vmctl("resume")
    assert lag() < 1
    qemu = counting.json("status")["pids"]["qemu"]
    os.kill(qemu, signal.SIGSTOP)
    time.sleep(2.5)
    os.kill(qemu, signal.SIGCONT)
    assert lag() < 1
    counting.vmctl("snapshot", "restore")
    assert lag() < 1


def test_a_fork_is_a_running_copy_with_its_own_everything(home, counting):
    counting.write("README", "uncommitted\n")
    counting.guest("echo shared >~/note; mkdir node_modules; touch node_modules/x; echo a >.env")
    made = counting.json("fork", "twin")
    twin = Folder(Path(made["folder"]), home.env, False)
    assert (count(twin), count(twin), count(counting)) == (2, 3, 2)
    assert (twin.path / "counts").read_text().split() == ["1", "2", "3"]
    assert (counting.path / "counts").read_text().split() == ["1", "2"]

    probe = "cat /etc/machine-id; od -An -N8 -x /dev/urandom; hostname; git branch --show-current"
    ours, theirs = (vm.guest(probe).stdout.splitlines() for vm in (counting, twin))
    assert theirs[2:] == ["twin", "twin"] and not set(ours) & set(theirs)
    twin.guest("git commit -qam Forked; echo own >>~/note")
    assert counting.git("log", "-1", "--format=%s", "twin") == "Forked"
    assert counting.git("log", "-1", "--format=%s", "main") == "First"

    counting.vmctl("rm", "--force")
    home.vmctl("prune")
    twin.vmctl("stop")
    seen = twin.guest("pwd; cat ~/note README .env node_modules/x").stdout
    assert seen == f"{counting.path}\nshared\nown\nuncommitted\na\n"
    twin.vmctl("rm", "--force")


def test_hibernation_leaves_no_process_and_wakes_once(home, counting):
    pids = counting.json("status")["pids"].values()
    counting.guest("date -s 2001-01-01", root=True)
    counting.vmctl("hibernate")
    assert state_of(counting) == "hibernated"
    wait_for(lambda: not any(os.path.exists(f"/proc/{pid}/exe") for pid in pids))
    counting.write("README", "edited meanwhile\n")
    assert count(counting) == 2
    assert counting.guest("cat README").stdout == "edited meanwhile\n"
    assert not counting.guest("date +%Y").stdout.startswith("2001")
    assert not list((folder_of(home, counting) / "saved").iterdir())


def test_an_idle_vm_hibernates_but_not_under_a_command(counting):
    counting.vmctl("config", "set", "vm.idle", "1s")
    counting.guest("sleep 4")
    busy = counting.vmctl("exec", "--detach", "--", "sh", "-c", "while :; do :; done").stdout
    time.sleep(4)
    assert state_of(counting) == "running"
    counting.vmctl("kill", busy.strip())
    wait_for(lambda: state_of(counting) == "hibernated")
    assert count(counting) == 2


@pytest.mark.one_host
def test_a_silent_connection_keeps_a_vm_awake(counting, internet):
    hung_up = threading.Event()
    server = internet.tcp(internet.host("quiet.test"), 7000, lambda peer: hung_up.wait(120))
    counting.vmctl("net", "allow", "quiet.test:7000")
    counting.vmctl("exec", "--detach", "--", "bash", "-c", "read </dev/tcp/quiet.test/7000")
    wait_for(lambda: server.connections)
    counting.vmctl("config", "set", "vm.idle", "1s")
    time.sleep(14)
    assert state_of(counting) == "running"
    hung_up.set()
    wait_for(lambda: state_of(counting) == "hibernated")


@pytest.mark.parametrize("damage", ["qemu", "memory", "disk"])
def test_memory_that_no_longer_fits_falls_back_to_whole_disks(home, counting, damage):
    counting.guest("echo unsynced >~/note")
    counting.vmctl("hibernate")
    folder = folder_of(home, counting)
    if damage == "qemu":
        (machine,) = folder.glob("saved/*/machine.json")
        machine.write_text(json.dumps({**json.loads(machine.read_text()), "key": "older"}))
    elif damage == "memory":
        os.truncate(next(folder.glob("saved/*/memory")), 1 << 20)
    else:
        (folder / "data.qcow2").touch()
    result = counting.guest("cat ~/note; ls /tmp/ask 2>/dev/null || echo fresh")
    assert result.stdout == "unsynced\nfresh\n"
    assert "without its saved processes" in result.stderr


def test_chains_stay_shallow(home, counting):
    for number in range(16):
        counting.guest(f"echo {number} >>~/log")
        counting.vmctl("snapshot", "save", "--disk-only", f"s{number}")
    counting.vmctl("snapshot", "rm", *(f"s{number}" for number in range(16) if number != 9))
    home.vmctl("prune")
    counting.vmctl("stop")
    top = folder_of(home, counting) / "data.qcow2"
    chain = home.run("qemu-img", "info", "--backing-chain", "--output=json", top).stdout
    assert len(json.loads(chain)) <= 9
    assert len(counting.guest("cat ~/log").stdout.split()) == 16
    counting.vmctl("stop")
    counting.vmctl("snapshot", "restore", "s9")
    assert len(counting.guest("cat ~/log").stdout.split()) == 10


def test_wrong_names_are_explained(counting):
    counting.vmctl("snapshot", "save", "--disk-only", "a b")
    for arguments, message in [
        (("snapshot", "save", "a b"), "already"),
        (("snapshot", "restore", "other"), "snapshot ls"),
        (("fork", "My_Fork"), "try 'my-fork'"),
    ]:
        assert message in counting.vmctl(*arguments, check=False).stderr
