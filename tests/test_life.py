"""Creating, starting, stopping and removing VMs, and what happens when that goes wrong."""

import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import usage
from home import Home, wait_for
from sealed import USER, VMCTL

IDENTITY = "cat /etc/machine-id /proc/sys/kernel/random/boot_id; od -An -N16 -x /dev/urandom"


def state_of(project):
    return project.json("status")["state"]


def is_gone(pid):
    try:
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def templates(home):
    return list((home.state / "cache/templates").glob("[!.]*"))


def test_commands_at_once_make_one_vm(home):
    project = home.project("crowd")
    with ThreadPoolExecutor(8) as pool:
        boots = set(pool.map(lambda _: project.guest(IDENTITY).stdout.split()[1], range(8)))
    assert len(boots) == 1
    assert [vm["name"] for vm in home.json("ls")].count("crowd") == 1
    project.vmctl("rm", "--force")


def test_clones_of_a_template_share_nothing_random(home, project):
    other = home.project()
    first, second = (place.guest(IDENTITY).stdout.splitlines() for place in (project, other))
    assert len(templates(home)) == 1
    assert len(first) == 3 and not set(first) & set(second)
    other.vmctl("rm", "--force")


def test_any_folder_name_works(home):
    odd = home.project(os.fsdecode(b"-a,b=c %s$x 'q\"\n\xff\x1b[31m\\"))
    assert odd.guest("pwd; cat README").stdout == f"{odd.path}\nhello\n"
    assert odd.vmctl("run", "--", "cat", "README").stdout == "hello\n"
    assert "\x1b" not in home.vmctl("ls").stdout + odd.vmctl("status").stdout
    odd.vmctl("rm", "--force")


def test_worktrees_of_a_repository_share_its_vm(home, project):
    project.git("worktree", "add", "-q", "../linked")
    linked = home.folder("linked")
    linked.write("marker", "linked\n")
    assert linked.guest("cat marker").stdout == "linked\n"
    assert linked.json("status")["id"] == project.json("status")["id"]


def test_only_the_share_is_visible(home, project):
    beside = home.write("beside", "secret")
    project.guest("cat README")
    for path in (beside, "../beside", ".git/config"):
        assert project.guest(f"cat {path}", root=True, check=False).returncode != 0


def test_a_plain_folder_needs_consent_and_home_is_never_shared(home):
    plain = home.folder("plain")
    assert "up --yes" in plain.vmctl("exec", "--", "true", check=False).stderr
    plain.vmctl("up", "--yes")
    assert plain.folder("below").guest("pwd").stdout == f"{plain.path}/below\n"
    plain.vmctl("rm", "--force")
    for folder in (home, home.folder(".ssh"), home.folder(".config/tool")):
        assert "never shared" in folder.vmctl("up", "--yes", check=False).stderr


def test_qemu_and_the_file_server_are_jailed(project):
    pids = project.json("status")["pids"]
    for name in ("qemu", "virtiofsd"):
        process = Path(f"/proc/{pids[name]}")
        status = (process / "status").read_text()
        assert "Seccomp:\t2" in status and "CapEff:\t0000000000000000" in status
        assert (process / "root/usr").exists() and not (process / "root/var").exists()
        for kind in ("net", "pid", "mnt", "user"):
            assert os.readlink(process / "ns" / kind) != os.readlink(f"/proc/self/ns/{kind}")


def test_a_detached_supervisor_says_so_and_has_limits(project):
    status = project.json("status")
    shown = project.vmctl("status").stdout
    assert "detached" in shown and status["accelerator"].upper() in shown
    limits = Path(f"/proc/{status['pids']['qemu']}/limits").read_text()
    assert re.search(rf"Max data size +{8 << 30} ", limits)


@pytest.mark.parametrize(("uid", "gid"), [(1000, 100), (1_900_000_000, 1_900_000_001)])
def test_other_user_ids(uid, gid):
    with Home(ids=(uid, gid)) as other:
        project = other.project()
        script = "touch $0; mkdir $0-folder; ln -s $0 $0-link; git status --short >/dev/null"
        for who in ("user", "root"):
            flags = ["--root"] * (who == "root")
            assert project.vmctl("exec", *flags, "--", "sh", "-ec", script, who).stderr == ""
        assert project.guest("id -u; id -g").stdout.split() == [str(uid), str(gid)]
        made = [path.lstat() for path in project.path.iterdir()]
        assert len(made) == 8 and {(each.st_uid, each.st_gid) for each in made} == {(uid, gid)}


@pytest.mark.online
@pytest.mark.one_host
def test_a_base_build_that_is_killed_leaves_nothing_half_made():
    with Home(online=True, seeded=False) as fresh:
        with fresh.popen(VMCTL, "image", "build", stderr=subprocess.DEVNULL) as build:
            wait_for(lambda: len(usage.family(build.pid)) > 3)
            helpers = usage.family(build.pid)
            build.kill()
        wait_for(lambda: all(is_gone(pid) for pid in helpers))
        assert [row for row in fresh.json("image", "ls") if row["kind"] == "image"] == []
        fresh.vmctl("prune")
        assert not list(fresh.state.rglob("*.qcow2")) and not list(fresh.state.rglob("*.deb"))


def test_stop_drains_and_keeps_what_was_written(project):
    script = "echo; until [ -e drain-now ]; do sleep 0.1; done; echo kept >~/a; sudo touch /etc/b"
    pids = project.json("status")["pids"].values()
    with project.popen(VMCTL, "exec", "--", "sh", "-c", script, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        with project.popen(VMCTL, "stop") as stopping:
            wait_for(lambda: state_of(project) == "draining")
            project.write("drain-now", "")
        assert (job.wait(), stopping.returncode) == (0, 0)
    assert state_of(project) == "stopped"
    wait_for(lambda: all(is_gone(pid) for pid in pids))
    assert project.guest("cat ~/a /etc/b; sudo dmesg | grep -c recovery || :").stdout == "kept\n0\n"


def test_pause_freezes_and_a_command_wakes(project):
    script = "while :; do echo >>beat; sleep 0.05; done"
    number = project.vmctl("exec", "--detach", "--", "sh", "-c", script).stdout.strip()
    beat = project.path / "beat"
    wait_for(beat.exists)
    project.vmctl("pause")
    assert state_of(project) == "paused"
    size = beat.stat().st_size
    project.run("sleep", "0.5")
    assert beat.stat().st_size <= size + 1
    project.vmctl("resume")
    wait_for(lambda: beat.stat().st_size > size + 1)
    project.vmctl("kill", number)
    project.vmctl("pause")
    project.guest("true")
    assert state_of(project) == "running"


def test_a_kernel_panic_shows_as_crashed(project):
    result = project.guest("echo c >/proc/sysrq-trigger; sleep 60", root=True, check=False)
    assert result.returncode == 125 and "panicked" in result.stderr
    wait_for(lambda: state_of(project) == "crashed")
    assert "Kernel panic" in project.vmctl("logs").stdout
    assert project.guest("cat README").stdout == "hello\n"


@pytest.mark.parametrize("victim", ["supervisor", "qemu", "virtiofsd"])
def test_the_next_command_works_after_a_kill(project, victim):
    project.guest(f"echo {victim} >~/synced; sync")
    pids = project.json("status")["pids"]
    os.kill(pids[victim], signal.SIGKILL)
    assert project.guest("cat ~/synced README").stdout == f"{victim}\nhello\n"
    wait_for(lambda: all(is_gone(pid) for pid in pids.values()))


@pytest.mark.parametrize("victim", ["supervisor", "qemu"])
def test_a_frozen_vm_is_marked_and_can_be_forced_off(home, project, victim):
    project.vmctl("up")
    status = project.json("status")
    assert not status["unresponsive"]
    os.kill(status["pids"][victim], signal.SIGSTOP)
    wait_for(lambda: "unresponsive" in home.vmctl("ls").stdout)
    project.vmctl("stop", "--force")
    assert state_of(project) == "stopped"


def test_a_damaged_template_costs_only_a_boot(home, project):
    project.vmctl("stop")
    (template,) = templates(home)
    size = template.stat().st_size
    os.truncate(template, size // 2)
    assert project.guest("cat README").stdout == "hello\n"
    assert template.stat().st_size > size * 0.8


def test_run_keeps_nothing(home, project):
    vms = sorted((home.state / "vms").glob("[!.]*"))
    script = "echo changed >README; mkdir new; cat README; rm README; exit 3"
    result = project.vmctl("run", "--", "sh", "-c", script, check=False)
    assert (result.returncode, result.stdout) == (3, "changed\n")
    assert (project.path / "README").read_text() == "hello\n"
    assert not (project.path / "new").exists()
    wait_for(lambda: sorted((home.state / "vms").glob("[!.]*")) == vms)


def test_run_cannot_write_past_its_overlay(project):
    script = "cd /run/vmctl/shares; mount -o remount,rw .; for d in *; do echo x >$d/README; done"
    result = project.vmctl("run", "--root", "--", "sh", "-c", script, check=False)
    assert "Read-only" in result.stderr
    assert (project.path / "README").read_text() == "hello\n"


def test_a_killed_run_leaves_no_vm(home, project):
    command = (VMCTL, "run", "--", "sh", "-c", "echo; sleep 600")
    with project.popen(*command, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        assert list((home.state / "vms").glob("run-*"))
        job.kill()
    wait_for(lambda: not list((home.state / "vms").glob("run-*")))


def test_a_missing_program_is_named(home):
    project = home.project()
    result = project.vmctl("up", env={"PATH": "/nonexistent"}, check=False)
    assert "apt install qemu-system-x86" in result.stderr
    project.vmctl("rm", "--force")


def test_a_nearly_full_disk_pauses_the_vm_and_loses_nothing(home, project):
    small = home.project()
    small.vmctl("config", "set", "vm.sudo", "true")
    folder = home.state / "vms" / small.json("status")["id"]
    record = (folder / "vm.json").read_bytes()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size=40m,uid={USER}", "x", folder], check=True)
    try:
        small.write(folder / "vm.json", record)
        small.vmctl("up")
        script = "head -c 60M /dev/zero | tr '\\0' x >~/big; sync; wc -c <~/big"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with small.popen(VMCTL, "exec", "--", "sh", "-c", script, **pipes) as job:
            assert b"vmctl resume" in job.stderr.readline()
            assert state_of(small) == "paused"
            # The write that did not fit may have left more than the reserve.
            subprocess.run(["dd", "if=/dev/zero", f"of={folder}/ballast"], capture_output=True)
            assert "make room" in small.vmctl("resume", check=False).stderr
            subprocess.run(["mount", "-o", "remount,size=400m", folder], check=True)
            small.vmctl("resume")
            assert job.stdout.read() == b"%d\n" % (60 << 20)
    finally:
        small.vmctl("stop", "--force")
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_rm_says_what_is_lost_and_prune_keeps_vms(home):
    project = home.project("doomed")
    project.guest("touch ~/work")
    refused = project.vmctl("rm", check=False)
    assert refused.returncode == 1 and "home folder" in refused.stderr
    project.vmctl("stop")
    project.path.rename(home.path / "moved")
    assert home.json("prune")["orphans"] == ["doomed"]
    home.vmctl("--vm", "doomed", "exec", "--root", "--", "test", "-e", home.path / "work")
    home.vmctl("--vm", "doomed", "rm", "--force")
    assert "doomed" not in home.vmctl("ls").stdout
    assert (home.path / "moved/README").exists()
