"""exec behaves like a local command, as far as a script can tell."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from home import wait_for
from sealed import USER, VMCTL

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def start(project, script, *options):
    """Starts a script that prints a line when it is ready."""
    process = project.popen(VMCTL, "exec", *options, "--", "sh", "-c", script, **PIPES)
    assert process.stdout.readline()
    return process


def host_shell(project, script):
    return project.run("bash", "-c", script, env={"V": str(VMCTL)}, check=False)


@pytest.mark.parametrize(
    ("argv", "status", "message"),
    [
        (["true"], 0, ""),
        (["sh", "-c", "exit 42"], 42, ""),
        (["sh", "-c", "kill -TERM $$"], 143, ""),
        (["no-such-program"], 127, "command not found"),
        (["./README"], 126, "Permission denied"),
    ],
)
def test_status(project, argv, status, message):
    result = project.vmctl("exec", "--", *argv, check=False)
    assert result.returncode == status
    assert message in result.stderr and bool(message) == bool(result.stderr)


def test_own_failure_is_125(project):
    result = project.vmctl("--vm", "nobody", "exec", "--", "true", check=False)
    assert result.returncode == 125 and "vmctl ls" in result.stderr


def test_arguments_arrive_whole(project):
    words = [b"", b"a b", b"$HOME", b"\xff\n", b"--root", b"x" * 100_000]
    result = project.vmctl("exec", "--", "printf", "%s\\0", *words, text=False)
    assert result.stdout.split(b"\0")[:-1] == words


def test_pipes_are_byte_exact(project):
    data = b"\x1b]52;c;aGk=\x07\r\n" + os.urandom(8 << 20)
    result = project.guest("tee /dev/stderr", input=data, text=False)
    assert result.stdout == data and result.stderr == data


def test_merged_streams_keep_their_order(project):
    script = "for i in 1 2 3; do echo out$i; echo err$i >&2; done"
    result = host_shell(project, f"$V exec -- sh -c '{script}' 2>&1")
    assert result.stdout.split() == ["out1", "err1", "out2", "err2", "out3", "err3"]


def test_an_unread_stream_holds_up_no_other(project):
    with start(project, "echo; head -c 5000000 /dev/zero & sleep 0.5; echo late >&2; wait") as job:
        assert job.stderr.readline() == b"late\n"
        assert len(job.stdout.read()) == 5_000_000


def test_open_input_does_not_keep_it_waiting(project):
    with start(project, "echo hi") as job:
        assert job.wait(timeout=30) == 0


@pytest.mark.parametrize("feed", ["seq 3 | {}", "seq 3 >list; {} <list"])
def test_unread_input_is_left_for_the_next_reader(project, feed):
    loop = "while read -r n; do $V exec -- echo $n; done"
    assert host_shell(project, feed.format(loop)).stdout.split() == ["1", "2", "3"]
    partial = "{ $V exec -- sh -c 'read n; echo guest$n'; cat; }"
    assert host_shell(project, feed.format(partial)).stdout.split() == ["guest1", "2", "3"]


def test_a_closed_reader_ends_the_writer(project):
    result = host_shell(project, "$V exec -- yes | head -1; echo ${PIPESTATUS[0]}")
    assert result.stdout.split() == ["y", str(128 + signal.SIGPIPE)]


def test_output_that_cannot_be_written_is_a_failure(project):
    result = host_shell(project, "$V exec -- echo hi >/dev/full")
    assert result.returncode == 125 and "No space" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_signals_reach_the_command(project, number):
    with start(project, f"trap 'exit 7' {number:d}; echo; while :; do sleep 0.1; done") as job:
        job.send_signal(number)
        assert job.wait(timeout=30) == 7


def test_a_killed_client_hangs_up_on_the_command(project):
    with start(project, "trap 'touch hung-up; exit' HUP; echo; sleep 600 & wait") as job:
        job.kill()
    wait_for((project.path / "hung-up").exists)
    assert project.json("ps") == []


def test_timeout_ends_even_a_stubborn_command(project):
    with start(project, "trap '' TERM; echo; sleep 601", "--timeout", "4") as job:
        assert job.wait(timeout=30) == 124
    assert project.guest("pgrep -f 'sleep 60[1]'", check=False).returncode == 1
    assert project.vmctl("exec", "--timeout", "60", "--", "true").returncode == 0


def test_background_jobs_outlive_the_command_and_may_write(project):
    project.guest("(while [ ! -e /tmp/go ]; do sleep 0.1; done; echo noise; touch survived) &")
    project.guest("touch /tmp/go")
    wait_for((project.path / "survived").exists)


def test_folder_user_and_umask_are_the_hosts(project):
    project.folder("sub dir")
    script = "cd 'sub dir'; umask 027; $V exec -- sh -c 'pwd; id -un; id -u; umask; echo $HOME'"
    assert host_shell(project, script).stdout.splitlines() == [
        str(project.path / "sub dir"),
        USER,
        project.run("id", "-u").stdout.strip(),
        "0027",
        project.env["HOME"],
    ]


def test_files_made_by_user_or_root_are_the_host_users(project):
    assert project.guest("id -u; touch by-root", root=True).stdout == "0\n"
    project.guest("touch by-user; sudo touch by-sudo")
    assert {(project.path / f"by-{who}").owner() for who in ("root", "user", "sudo")} == {USER}


def test_only_configured_variables_pass(project):
    project.vmctl("config", "set", "env.Chosen", "a b")
    seen = project.guest("echo $Chosen/$TOKEN", env={"TOKEN": "host's"}).stdout
    assert seen == "a b/\n"


def test_a_shell_has_the_same_variables_as_a_command(project):
    project.vmctl("config", "set", "env.Chosen", "a b")
    direct = set(project.vmctl("exec", "--", "env").stdout.splitlines())
    assert "Chosen=a b" in direct
    assert direct <= set(project.vmctl("shell", input="env\n").stdout.splitlines())


def test_a_working_folder_that_the_guest_lacks_is_named(project):
    result = project.folder("node_modules").vmctl("exec", "--", "true", check=False)
    assert result.returncode == 125 and "node_modules" in result.stderr


def test_many_at_once(project):
    def echo(number):
        return project.vmctl("exec", "--", "cat", input=str(number) * 5000).stdout

    with ThreadPoolExecutor(30) as pool:
        assert list(pool.map(echo, range(30))) == [str(n) * 5000 for n in range(30)]


def test_detached_commands_are_listed_logged_and_killed(project):
    script = r"printf 'up \033]0;x\a\n'; exec sleep 600"
    number = project.vmctl("exec", "--detach", "--", "sh", "-c", script).stdout.strip()
    assert [(str(c["id"]), c["detached"]) for c in project.json("ps")] == [(number, True)]
    assert wait_for(lambda: project.vmctl("logs", number).stdout) == "up \\x1b]0;x\\x07\n"
    project.vmctl("kill", number)
    wait_for(lambda: project.json("ps") == [])
    assert "vmctl ps" in project.vmctl("kill", number, check=False).stderr


def test_clock_is_the_hosts_before_each_command(project):
    project.guest("date -s 2001-01-01", root=True)
    before = time.time()
    assert before - 2 < int(project.guest("date +%s").stdout) < time.time() + 2
