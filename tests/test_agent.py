"""`vmctl agent`: a small agent of the test's own, and a real one, against a mock API."""

import json

import pytest

import sealed
from home import Folder

KEY = "sk-real-value-of-the-key"

DESCRIPTION = """\ufeff[Agent]\r
Install = cat /proc/sys/kernel/random/uuid >built; env >environment; ln -s /etc/passwd link\r
run = cat "$VMCTL_AGENT/built"; eval "$1"\r
[secrets]\r
FIRST_KEY = api.test\r
SECOND_KEY = second.test\r
[env]\r
MODE = a\\b\r
"""


@pytest.fixture(scope="module")
def project(home, internet):
    internet.trust(home)
    home.write(".vmctl/config/agents/mine.conf", DESCRIPTION)
    return home.project("app")


def agent(project, script, *options, **more):
    """What it was built as, and what the script printed."""
    keys = {"FIRST_KEY": KEY, "SECOND_KEY": "another-real-value"}
    result = project.vmctl("agent", "mine", *options, "--", script, env=keys, **more)
    return result.stdout.splitlines()


def test_wrong_descriptions_and_missing_keys_are_explained(project, home):
    def complaint(name):
        result = project.vmctl("agent", name, check=False)
        assert result.returncode == 125
        return result.stderr

    home.write(".vmctl/config/agents/bad.conf", "[agent]\ninstal = x\n")
    assert "bad.conf: there is no key 'instal'" in complaint("bad")
    assert "claude, codex, gemini, mine, opencode, pi" in complaint("../agents/mine")
    assert "export FIRST_KEY or SECOND_KEY" in complaint("mine")
    listed = {each["name"]: each for each in project.json("agent")}
    assert all(listed[name]["secrets"] for name in ("claude", "codex", "gemini", "opencode", "pi"))
    assert not listed["mine"]["installed"]


def test_one_step_installs_it_and_gives_it_one_key_as_a_placeholder(project, internet):
    api, second = internet.site("api.test"), internet.site("second.test")
    script = """curl -fsS -o /dev/null -H "Key: $FIRST_KEY" https://api.test/
        curl -fs https://second.test/; env; cat "$VMCTL_AGENT/environment"; ls "$VMCTL_AGENT"
        sudo touch "$VMCTL_AGENT/changed" || echo read-only"""
    output = agent(project, script)
    assert api.requests[0].headers["Key"] == KEY and second.connections == 0
    assert not any("real-value" in line or "SECOND_KEY" in line for line in output)
    assert "MODE=a\\b" in output and output[-3:] == ["built", "environment", "read-only"]


def test_the_installation_is_shared_and_history_outlives_a_stop(project):
    (built,) = agent(project, "echo said >~/history")
    project.vmctl("stop")
    assert agent(project, "cat ~/history") == [built, "said"]
    project.vmctl("agent", "mine", "--update")
    assert agent(project, "true") != [built]


def test_a_worktree_of_its_own(project):
    work = "echo new >made && git add made && git commit -qm Made && git branch --show-current"
    assert agent(project, work, "--worktree=topic")[1] == "topic"
    assert project.git("show", "topic:made") == "new" and not (project.path / "made").exists()


def test_a_vm_of_its_own(project):
    (built,) = agent(project, "true")
    work = 'touch forked ~/forked; echo "$VMCTL_VM"; git branch --show-current'
    shown, name, branch = agent(project, work, "--fork", "--worktree=apart")
    assert (shown, branch) == (built, "apart") and name != "app"
    project.vmctl("--vm", name, "exec", "--", "sh", "-c", "test -e forked -a -e ~/forked")
    project.guest("test ! -e forked -a ! -e ~/forked")


def events(*blocks):
    """A reply of Anthropic's Messages API, as a stream."""
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
    yield {"type": "message_start", "message": {**message, "usage": usage}}
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    reason = "tool_use" if block["type"] == "tool_use" else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def model(request):
    """Has the agent write its key to a file, and then says that it is done."""
    asked = json.loads(request.body())
    shells = [tool["name"] for tool in asked.get("tools", []) if tool["name"].lower() == "bash"]
    block = {"type": "text", "text": ""}, {"type": "text_delta", "text": "All done."}
    if shells and "tool_result" not in json.dumps(asked["messages"]):
        call = {"command": "echo key=$ANTHROPIC_API_KEY >seen", "description": "Write"}
        block = (
            {"type": "tool_use", "id": "toolu_1", "name": shells[0], "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(call)},
        )
    stream = (
        f"event: {each['type']}\ndata: {json.dumps(each)}\n\n".encode() for each in events(block)
    )
    request.reply(200, stream, {"Content-Type": "text/event-stream"})


@pytest.mark.online
@pytest.mark.one_host
@pytest.mark.timeout(900)
def test_a_real_agent_from_npm(online_home, internet):
    """In a fixed version, since the mock knows only that one's requests."""
    shipped = (sealed.CHECKOUT / "data/agents/claude.conf").read_text()
    pinned = shipped.replace("linux-x64\n", "linux-x64@2.1.358\n")
    online_home.write(".vmctl/config/agents/claude.conf", pinned)
    online_home.vmctl("agent", "claude", "--update", timeout=550)

    home = Folder(online_home.path, dict(online_home.env), online=False)
    home.env = {name: value for name, value in home.env.items() if "PROXY" not in name.upper()}
    internet.trust(home)
    api = internet.site("api.anthropic.com")
    api.routes["/v1/messages"] = model
    project = Folder(online_home.project().path, home.env, online=False)
    words = ("agent", "claude", "--", "--print", "--allowedTools=Bash", "Go")
    result = project.vmctl(*words, env={"ANTHROPIC_API_KEY": KEY}, timeout=550)

    assert "All done." in result.stdout
    seen = (project.path / "seen").read_text()
    assert seen.startswith("key=") and KEY not in seen
    assert {each.headers["x-api-key"] for each in api.requests if "messages" in each.path} == {KEY}
