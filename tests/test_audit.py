"""The audit log, as a running VM writes it. tests/unit/test-audit-log.c floods and damages one."""

import json
import subprocess

from home import wait_for
from sealed import VMCTL


def events(project, kind):
    return [event for event in project.json("audit") if event["kind"] == kind]


def test_a_command_is_recorded_with_its_status(project):
    project.guest("exit 7", root=True, check=False)
    command, end = events(project, "command")[-1], events(project, "exit")[-1]
    assert command["command"] == ["sh", "-c", "exit 7"]
    assert (command["root"], command["cwd"]) == (True, str(project.path))
    assert (end["status"], end["during"]) == (7, [command["seq"]])
    assert "sh -c 'exit 7' (as root)" in project.vmctl("audit", "--last", "2").stdout


def test_odd_arguments_stay_text_and_are_bounded(project):
    project.vmctl("exec", "--", "true", "\x1b]0;title\x07\n", b"\xff", "x" * 100_000)
    assert len(json.dumps(events(project, "command")[-1])) < 5000
    shown = project.vmctl("audit", "--last", "2").stdout
    assert "title" in shown and "\x1b" not in shown and shown.count("\n") == 2


def test_a_change_of_policy_is_followed_and_tied_to_the_running_command(project):
    number = project.vmctl("exec", "--detach", "--", "sleep", "600").stdout.strip()
    with project.popen(VMCTL, "net", "log", "-f", stdout=subprocess.PIPE) as follower:
        project.vmctl("config", "set", "env.TOKEN", "not-for-the-log")
        project.vmctl("config", "set", "network.profile", "none")
        line = follower.stdout.readline().decode()
        follower.stdout.close()
    project.vmctl("kill", number)
    assert "network.profile was registries is none  [sleep 600]" in line
    shown = project.vmctl("audit").stdout
    assert "env.TOKEN" in shown and "not-for-the-log" not in shown


def test_denials_and_refused_writes_are_tied_to_their_command(project):
    project.guest("curl -s http://denied.test/; mkdir .vscode; touch allowed")
    command = events(project, "command")[-1]["seq"]
    denial, refusal = events(project, "denial")[-1], events(project, "refused-write")[-1]
    assert denial["host"] == "denied.test" and command in denial["during"]
    assert refusal["path"].endswith(".vscode") and command in refusal["during"]
    shown = project.vmctl("net", "log").stdout
    assert "vmctl net allow" in shown and "refused-write" not in shown


def test_a_connection_is_recorded(project, internet):
    internet.site("allowed.test")
    project.vmctl("net", "allow", "allowed.test")
    project.guest("curl -ksf https://allowed.test/")
    connection = wait_for(lambda: events(project, "connection"))[-1]
    assert (connection["host"], connection["port"]) == ("allowed.test", 443)


def test_the_chain_spans_restarts_and_shows_an_edit(home):
    project = home.project()
    project.guest("echo first")
    project.vmctl("stop")
    project.vmctl("config", "set", "share.hide", "*.pem")
    project.guest("echo second")
    project.vmctl("stop", "--force")
    assert events(project, "policy")[-1]["added"] == ["*.pem"]
    assert len(events(project, "start")) == len(events(project, "stop")) == 2
    assert project.json("audit", "--verify")["events"] == len(project.json("audit"))

    log = home.state / "vms" / project.json("status")["id"] / "audit.jsonl"
    log.write_text(log.read_text().replace("echo first", "echo other"))
    result = project.vmctl("audit", "--verify", check=False)
    assert result.returncode == 1 and "was changed" in result.stderr
