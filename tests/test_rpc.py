"""`vmctl rpc`: the protocol line by line, and sandboxes through the Python SDK."""

import asyncio
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import sealed
from home import wait_for
from sandboxes import Peer, command_prefix, connect, vm_folders, vmctl


@pytest.fixture(scope="module")
def events():
    return []


@pytest.fixture(scope="module")
def client(home, events):
    with connect(home, pool=0, on_event=events.append) as made:
        yield made


@pytest.fixture(scope="module")
def box(client):
    with client.sandbox(env={"COLOUR": "blue"}) as made:
        yield made


def failure_of(call, *arguments, **options):
    with pytest.raises(vmctl.VmctlError) as caught:
        call(*arguments, **options)
    return caught.value


def request(number, method, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def test_bad_messages_are_refused_and_the_next_is_served(home):
    lines = [
        "{not json",
        "[" * 100_000,
        "",
        json.dumps({"id": 1, "method": "hello"}),
        json.dumps(request(2, "nothing")),
        json.dumps(request(3, "hello", protocol=99)),
        json.dumps(request(4, "exec", vm="x", argv=["a\0b"])),
        json.dumps(request(5, "sandbox.create", netwrok="public")),
        json.dumps(request(6, "sandbox.create", shares=[{"path": "/", "rw": True}])),
        json.dumps(request(7, "file.write", vm="x", path="a", data={"base64": "?!?!"})),
        json.dumps(request(8, "exec", vm="x", argv=["true"])),
        json.dumps([request(9, "hello"), {"jsonrpc": "2.0", "method": "hello"}, 7]),
        json.dumps(request("last", "hello", protocol=1)),
    ]
    output = home.vmctl("rpc", "--pool=0", input="\r\n".join(lines)).stdout
    answers = [json.loads(line) for line in output.splitlines()]
    (batch,) = [answer for answer in answers if isinstance(answer, list)]
    assert {answer["id"]: "result" in answer for answer in batch} == {9: True, None: False}
    answers.remove(batch)
    codes = [(answer["id"], answer.get("error", {}).get("code")) for answer in answers]
    expected = [(None, -32700), (None, -32700), (1, -32600), (2, -32601), (8, -32000)]
    expected += [(number, -32602) for number in range(3, 8)] + [("last", None)]
    assert sorted(codes, key=str) == sorted(expected, key=str)


def test_the_manual_names_every_method_and_parameter(client):
    manual = (sealed.CHECKOUT / "docs/rpc.md").read_text()
    rows = dict(re.findall(r"^\| `([a-z.]+)` \|(.*?)\|", manual, re.MULTILINE))
    for name, method in client.call("hello", describe=True)["methods"].items():
        named = set(re.findall(r"`(\w+)`", rows[name]))
        assert named == set(method["params"]["properties"]), name


def test_exec_carries_status_streams_input_and_environment(box, home):
    result = box.exec(
        "cat; echo $COLOUR $SHAPE $PWD >&2; exit 3", input=b"\0\xff", env={"SHAPE": "o"}
    )
    assert (result.status, result.stdout_bytes) == (3, b"\0\xff")
    assert result.stderr == f"blue o {home.path}\n"
    assert box.exec(["printf", "%s", "a b\udcff"]).stdout_bytes == b"a b\xff"
    assert box.exec(["id", "-u"], root=True).stdout == "0\n"
    assert box.exec(["pwd"], cwd="/etc").stdout == "/etc\n"
    assert box.exec(["no-such-program"]).status == 127


def test_a_timeout_is_told_from_a_status_of_124(box):
    assert box.exec(["sleep", "600"], timeout=0.2).timed_out
    honest = box.exec("exit 124", timeout=600)
    assert (honest.status, honest.timed_out) == (124, False)


def test_output_past_the_limit_is_dropped(box):
    result = box.exec("head -c 3000000 /dev/zero; echo end >&2", limit=1000)
    assert (result.stdout_bytes, result.stderr, result.truncated) == (bytes(1000), "end\n", True)
    assert not box.exec(["true"]).truncated


def test_a_process_is_streamed_fed_and_signalled(box):
    with box.spawn("trap 'exit 9' USR1; read line; echo got $line >&2; sleep 600 & wait") as job:
        job.write("this\n")
        assert next(iter(job)) == vmctl.Chunk("stderr", b"got this\n")
        job.signal("USR1")
        assert job.wait().status == 9
    with box.spawn(["wc", "-c"]) as job:
        job.write(bytes(1_000_000))
        job.end_input()
        assert b"".join(chunk.data for chunk in job) == b"1000000\n"


def test_unread_output_waits_in_the_guest_and_closing_hangs_up(box):
    with box.spawn(["yes"]) as job:
        next(iter(job))
        written = "grep wchar /proc/$(pgrep -x yes)/io"
        wait_for(lambda: box.exec(written).stdout == box.exec(written).stdout)
        assert int(box.exec(written).stdout.split()[1]) < 2 << 20
    wait_for(lambda: box.exec(["pgrep", "-x", "yes"]).status == 1)


def test_cancelling_a_task_ends_its_command(home):
    async def scenario():
        async with vmctl.AsyncClient(command_prefix(home), pool=0) as client:
            box = await client.sandbox()
            task = asyncio.create_task(box.exec(["sleep", "600"]))
            while (await box.exec(["pgrep", "sleep"])).status != 0:
                pass
            task.cancel()
            while (await box.exec(["pgrep", "sleep"])).status == 0:
                pass

    asyncio.run(asyncio.wait_for(scenario(), 120))


def test_files(box):
    content = os.urandom(700_000)
    box.write_file("a b/\udcff/data", content, mode=0o750)
    box.write_file("a b/\udcff/data", "tail", append=True)
    assert box.read_file("a b/\udcff/data") == content + b"tail"
    assert box.read_file("a b/\udcff/data", offset=699_999, length=3) == content[-1:] + b"ta"
    assert box.exec("stat -c %a a*/*/data").stdout == "750\n"
    assert [(entry.name, entry.type) for entry in box.list_files("a b")] == [("\udcff", "folder")]
    assert failure_of(box.read_file, "missing").kind == "not-found"
    assert failure_of(box.write_file, "/etc/new", "").kind == "refused"
    box.write_file("/etc/new", "", root=True)
    assert box.read_file("/etc/new") == b""


def test_shares_are_absent_then_read_only_then_writable(client, box, home):
    seen, changed = home.folder("seen"), home.folder("changed")
    seen.write("note", "hello")
    assert failure_of(box.read_file, seen.path / "note").kind == "not-found"
    shares = [{"path": seen.path}, {"path": changed.path, "writable": True}]
    with client.sandbox(shares=shares) as other:
        assert other.read_file(seen.path / "note") == b"hello"
        attempt = "mount -o remount,rw .; echo no > note"
        assert other.exec(attempt, cwd=seen.path, root=True).status != 0
        with other.fork() as copy:
            assert copy.exec(attempt, cwd=seen.path, root=True).status != 0
            copy.write_file(changed.path / "made", "yes")
    assert (seen.path / "note").read_text() == "hello"
    assert (changed.path / "made").read_text() == "yes"
    assert "never shared" in str(failure_of(client.sandbox, shares=[{"path": home.path}]))


@pytest.fixture
def users_settings(home):
    settings = {
        "network.profile": "public",
        "network.allow": "users.test",
        "network.deny": "banned.test",
        "env.TOKEN": "hush",
    }
    for name, value in settings.items():
        home.vmctl("config", "set", "--global", name, value)
    yield
    for name in settings:
        home.vmctl("config", "set", "--global", name)


@pytest.fixture
def new_vms(home):
    """Lists the VMs that were not there when the test began."""
    before = vm_folders(home)
    return lambda: vm_folders(home) - before


def test_the_users_settings_can_narrow_a_sandbox_but_not_widen_it(home, internet, users_settings):
    fetch = "curl -fsS -o /dev/null http://{}.test/".format
    with connect(home, pool=0) as client:
        sites = {name: internet.site(f"{name}.test") for name in ("users", "asked", "banned")}
        box = client.sandbox(allow=["asked.test", "banned.test"])
        refused = box.exec(fetch("users"))
        assert refused.status != 0 and "users.test" in " ".join(refused.notices)
        assert box.exec(fetch("banned")).status != 0
        assert box.exec(fetch("asked")).status == 0
        assert box.exec("echo $TOKEN").stdout == "\n"
        assert sites["users"].connections == sites["banned"].connections == 0
        assert client.sandbox(network="public").exec(fetch("users")).status == 0


def test_a_pooled_vm_is_used_once_and_a_dead_one_never(home, new_vms):
    with connect(home) as client:
        client.keep_ready(2, image="base")
        wait_for(lambda: len(new_vms()) == 2)
        waiting = new_vms()
        with client.sandbox(image="base") as first:
            assert first.id in waiting
            first.write_file("/tmp/mark", "")
        assert first.id not in new_vms()

        client.keep_ready(2, image="base")
        stopped = new_vms()
        for name in stopped:
            home.vmctl("--vm", name, "stop", "--force")
        with ThreadPoolExecutor() as threads:
            boxes = list(threads.map(lambda _: client.sandbox(image="base"), range(3)))
        assert len({box.id for box in boxes} - stopped - {first.id}) == 3
        assert all(box.exec(["test", "-e", "/tmp/mark"]).status == 1 for box in boxes)
    wait_for(lambda: not new_vms())


def test_a_sandbox_that_dies_is_reported(client, events, home):
    box = client.sandbox()
    os.kill(wait_for(lambda: box.call("vm.status").get("pids"))["supervisor"], signal.SIGKILL)
    wait_for(lambda: {"type": "lost", "vm": box.id} in events)
    assert box.id not in [each["id"] for each in client.call("sandbox.list")]
    box.stop()


@pytest.mark.parametrize("ending", ["killed", "reader gone"])
def test_sandboxes_end_with_their_client(home, new_vms, ending):
    with Peer(home, "rpc", "--pool=0") as peer:
        name = peer.ask("sandbox.create")["result"]["id"]
        peer.send(id="long", method="exec", params={"vm": name, "argv": ["sleep", "600"]})
        qemu = wait_for(lambda: peer.ask("vm.status", vm=name)["result"].get("pids"))["qemu"]
        peer.process.kill() if ending == "killed" else peer.process.stdout.close()
        wait_for(lambda: not new_vms() and not os.path.exists(f"/proc/{qemu}"))


def test_the_other_methods_reach_core(client, box, home):
    project = home.project()
    vm = vmctl.Sandbox(client, client.call("vm.up", folder=project.path)["id"])
    worktree = vm.call("worktree.add", branch="topic")["path"]
    assert {"path": worktree, "branch": "topic"}.items() <= vm.call("worktree.list")[1].items()
    vm.call("worktree.remove", branch="topic")
    vm.exec(["rm", "README"])
    assert "README" in json.dumps(vm.call("review")) and vm.call("undo.list")
    vm.call("undo.restore")
    assert (project.path / "README").read_text() == "hello\n"

    vm.call("copy", source=str(project.path / "README"), destination="/tmp/copied")
    vm.call("copy", source="/tmp/copied", destination=str(home.path / "back"), to_host=True)
    assert (home.path / "back").read_text() == "hello\n"
    vm.call("port.add", port="18080:80")
    assert [(port["host"], port["state"]) for port in vm.call("port.list")] == [(18080, "open")]
    vm.call("port.remove", port="18080")
    vm.call("secret.set", name="TOKEN", value="real-value", hosts=["some.test"])
    (secret,) = vm.call("secret.list")
    vm.call("config.set", name="env.SHAPE", value="round")
    assert vm.exec("echo $TOKEN $SHAPE").stdout.split() == [secret["placeholder"], "round"]
    vm.call("secret.remove", name="TOKEN")

    number = vm.exec("echo started; exec sleep 600", detach=True).stdout.strip()
    wait_for(lambda: vm.call("vm.logs", id=number)["text"] == "started\n")
    vm.call("vm.kill", id=number)
    wait_for(lambda: not vm.call("vm.commands"))
    vm.snapshot("kept")
    assert [snapshot["name"] for snapshot in vm.call("snapshot.list")] == ["kept"]
    vm.call("vm.stop", force=True)
    assert vm.call("vm.status")["state"] == "stopped"

    box.call("mount.add", path=project.path)
    assert [share["read_only"] for share in box.call("mount.list")] == [True]
    box.call("mount.remove", path=project.path)
    assert "base" in [image["name"] for image in client.call("image.list")]


def test_a_projects_vm_is_driven_and_watched(client, events, home):
    project = home.project()
    name = client.call("vm.up", folder=project.path)["name"]
    with ThreadPoolExecutor() as threads:
        watching = threads.submit(client.call, "vm.watch", vm=name)
        try:
            assert client.call("exec", vm=name, argv=["cat", "README"])["stdout"] == "hello\n"
            client.call("net.add", vm=name, action="allow", rule="some.test")
            assert client.call("net.test", vm=name, target="some.test")["verdict"] == "allow"
            client.call("vm.pause", vm=name)
            wait_for(lambda: any(event.get("state") == "paused" for event in events))
            wait_for(lambda: any("README" in json.dumps(event.get("entry")) for event in events))
            assert failure_of(client.call, "vm.remove", vm=name).kind == "refused"
        finally:
            client.call("vm.remove", vm=name, force=True)
        assert watching.result(60) == {}
    assert name not in [vm["name"] for vm in client.call("vm.list")]
