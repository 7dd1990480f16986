"""`vmctl mcp`, line by line. test_sdk.py drives it with the official client."""

import base64
import json

import pytest

from home import wait_for
from sandboxes import Peer, vm_folders

META = "io.modelcontextprotocol/"


@pytest.fixture(scope="module")
def server(home):
    home.folder("read/inner").write("note", "hello")
    home.folder("write")
    policy = ["--share=read", "--writable=write", "--network=registries", "--allow=a.test"]
    with Peer(home, "mcp", "--limit=2", "--pool=0", "--memory=512M", *policy) as peer:
        yield peer


@pytest.fixture(scope="module")
def box(server):
    return server.tool("create_sandbox")["id"]


def meta(version):
    return {META + "protocolVersion": version, META + "clientCapabilities": {}}


def test_versions_are_agreed_both_ways(server):
    for asked, agreed in (("2025-06-18", "2025-06-18"), ("1999-01-01", "2025-11-25")):
        answer = server.ask("initialize", protocolVersion=asked, capabilities={})
        assert answer["result"]["protocolVersion"] == agreed
    assert server.ask("tools/list", _meta=meta("2026-07-28"))["result"]["resultType"] == "complete"
    error = server.ask("server/discover", _meta=meta("2099-01-01"))["error"]
    assert (error["code"], error["data"]["supported"]) == (-32022, ["2026-07-28"])
    assert server.ask("tools/call", name="nothing")["error"]["code"] == -32602
    assert server.ask("vm.list")["error"]["code"] == -32601


def test_a_sandbox_gets_nothing_that_it_did_not_ask_for(server, box, home):
    (listed,) = server.tool("list_sandboxes")["sandboxes"]
    assert (listed["network"], listed["allow"], listed["shares"]) == ("none", [], [])
    assert "No such file" in server.tool("list_files", sandbox=box, path=str(home.path / "read"))
    assert home.json("--vm", box, "status")["memory"] == 512 << 20


def test_nothing_past_the_policy_is_granted(server, box, home):
    read, write = str(home.path / "read"), str(home.path / "write")
    for asked in (
        {"network": "public"},
        {"allow": ["b.test"]},
        {"allow": ["a.test; b.test"]},
        {"image": "other"},
        {"shares": [{"path": read, "writable": True}]},
        {"shares": [{"path": read + "/inner"}]},
        {"shares": [{"path": read + "/.."}]},
        {"shares": [{"path": "/no/such/folder"}]},
    ):
        assert "is not permitted" in server.tool("create_sandbox", **asked), asked
    assert "no parameter" in server.tool("create_sandbox", memory="64G")

    shares = [{"path": read}, {"path": write, "writable": True}]
    granted = {"network": "registries", "allow": ["a.test"], "shares": shares, "image": "base"}
    other = server.tool("create_sandbox", **granted)["id"]
    server.tool("exec", sandbox=other, command="cp read/inner/note write; rm read/inner/note")
    assert (home.path / "write/note").exists() and (home.path / "read/inner/note").exists()
    assert home.json("--vm", other, "net", "test", "a.test")["verdict"] == "allow"

    assert "remove one first" in server.tool("create_sandbox")
    assert vm_folders(home) == {box, other}
    assert server.tool("remove_sandbox", sandbox=other) == {}
    assert server.tool("remove_sandbox", sandbox=server.tool("create_sandbox")["id"]) == {}


def test_it_sees_only_its_own_sandboxes(server, box, home):
    project = home.project()
    home.vmctl("config", "set", "--global", "vm.memory", "512M")
    project.vmctl("up")
    users = project.json("status")
    with Peer(home, "mcp", "--pool=0") as other:
        assert other.tool("list_sandboxes") == {"sandboxes": []}
        for name in (box, users["id"], users["name"], f"../vms/{box}"):
            assert "there is no sandbox" in other.tool("exec", sandbox=name, command="true")
            assert "there is no sandbox" in other.tool("remove_sandbox", sandbox=name)
    assert server.tool("exec", sandbox=box, command="true")["status"] == 0


def test_output_is_bounded_and_holds_no_control_characters(server, box):
    result = server.tool("exec", sandbox=box, command=r"printf '\033]52;x\a'; seq 200000")
    assert result["stdout"].startswith(r"\x1b]52;x") and result["stdout"].endswith("\n200000\n")
    assert "bytes left out" in result["stdout"] and len(result["stdout"]) < 17_000
    flood = server.tool("exec", sandbox=box, argv=["yes"], timeout=0.3)
    assert flood["timed_out"] and len(json.dumps(flood)) < 40_000


def test_files_come_back_whole_in_parts(server, box):
    text = "a" + "é\r\n€" * 20_000
    server.tool("write_file", sandbox=box, path="new/text", content=text)
    parts = [{"next_offset": 0, "content": ""}]
    while "next_offset" in parts[-1]:
        offset = parts[-1]["next_offset"]
        parts.append(server.tool("read_file", sandbox=box, path="new/text", offset=offset))
    assert len(parts) == 4 and "".join(part["content"] for part in parts) == text

    encoded = base64.b64encode(b"\0\xff").decode()
    server.tool("write_file", sandbox=box, path="new/bytes", content=encoded, base64=True)
    assert server.tool("read_file", sandbox=box, path="new/bytes") == {"base64": encoded}
    entries = server.tool("list_files", sandbox=box, path="new")["entries"]
    assert entries[0] == {"name": "bytes", "type": "file", "size": 2}


def test_a_cancelled_call_ends_its_command_and_gets_no_answer(server, box):
    def is_running():
        return server.tool("exec", sandbox=box, argv=["pgrep", "sleep"])["status"] == 0

    arguments = {"sandbox": box, "argv": ["sleep", "100"]}
    server.send(id="slow", method="tools/call", params={"name": "exec", "arguments": arguments})
    wait_for(is_running)
    server.send(method="notifications/cancelled", params={"requestId": "slow"})
    wait_for(lambda: not is_running())


def test_the_pool_keeps_within_the_limit_and_the_end_of_input_removes_all(home):
    before = vm_folders(home)
    with Peer(home, "mcp", "--memory=512M", "--pool=5", "--limit=2") as peer:
        name = peer.tool("create_sandbox")["id"]
        wait_for(lambda: len(vm_folders(home) - before) == 2)
        peer.tool("exec", sandbox=name, argv=["sleep", "1"])
        assert len(vm_folders(home) - before) == 2
        arguments = {"sandbox": name, "argv": ["sleep", "100"]}
        peer.send(id="slow", method="tools/call", params={"name": "exec", "arguments": arguments})
    assert peer.process.returncode == 0
    wait_for(lambda: vm_folders(home) <= before)


def test_a_wrong_policy_stops_the_server(home):
    for option in ("--network=wide", f"--share={home.path}", "--limit=0", "--allow=a..b/ /"):
        assert home.vmctl("mcp", option, check=False).returncode == 1, option


def test_snapshots_and_forks_stay_within_the_limits(server, box):
    server.tool("write_file", sandbox=box, path="/tmp/state", content="first")
    assert server.tool("save_snapshot", sandbox=box, name="one")["has_memory"]
    server.tool("write_file", sandbox=box, path="/tmp/state", content="second")
    child = server.tool("fork_sandbox", sandbox=box)["id"]
    assert "remove one first" in server.tool("fork_sandbox", sandbox=box)
    assert "no snapshot" in server.tool("restore_snapshot", sandbox=box, name="other")
    assert server.tool("restore_snapshot", sandbox=box, name="one") == {}
    states = [server.tool("read_file", sandbox=each, path="/tmp/state") for each in (box, child)]
    assert states == [{"content": "first"}, {"content": "second"}]
    assert server.tool("remove_snapshot", sandbox=box, name="one") == {}
    assert len(server.tool("list_snapshots", sandbox=box)["snapshots"]) == 1
    assert server.tool("remove_sandbox", sandbox=child) == {}
