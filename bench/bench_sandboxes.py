"""Sandboxes for programs.

Each interface has a server of its own, with the default pool of one VM and default settings, and is
timed from its client's side. Before each `create` the pool is full again. `exec` runs `true` in a
sandbox; the command line runs it in a project's VM. **50 at once** makes them one after another and
then runs `true` in each, with all of them alive.
"""

import asyncio
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import sealed
from framework import Bench, Way, time_call, time_vmctl
from home import Folder, Home, wait_for
from sandboxes import Peer, command_prefix, connect, vmctl

MANY = 50

# A VM in the pool runs a first command of its own, and is ready only after that.
SETTLE_SECONDS = 0.4


@dataclass
class Interface:
    """Each deed returns its time. `execute` takes a sandbox's index; `remove` takes the last."""

    name: str
    create: Callable[[], float]
    execute: Callable[[int], float]
    remove: Callable[[], float]


Starter = Callable[[Folder, ExitStack], Interface]


def timed(
    name: str,
    create: Callable[[], Any],
    status: Callable[[Any], int],
    remove: Callable[[Any], object],
) -> Interface:
    boxes: list[Any] = []

    def execute(index: int) -> None:
        assert status(boxes[index]) == 0

    return Interface(
        name,
        lambda: time_call(lambda: boxes.append(create())),
        lambda index: time_call(lambda: execute(index)),
        lambda: time_call(lambda: remove(boxes.pop())),
    )


def json_rpc(home: Folder, cleanup: ExitStack) -> Interface:
    peer = cleanup.enter_context(Peer(home, "rpc"))
    return timed(
        "`vmctl rpc`",
        lambda: peer.ask("sandbox.create")["result"]["id"],
        lambda box: peer.ask("exec", vm=box, argv=["true"])["result"]["status"],
        lambda box: peer.ask("sandbox.remove", vm=box)["result"],
    )


def mcp(home: Folder, cleanup: ExitStack) -> Interface:
    peer = cleanup.enter_context(Peer(home, "mcp", f"--limit={MANY}"))
    return timed(
        "`vmctl mcp`",
        lambda: peer.tool("create_sandbox")["id"],
        lambda box: peer.tool("exec", sandbox=box, argv=["true"])["status"],
        lambda box: peer.tool("remove_sandbox", sandbox=box),
    )


def python(home: Folder, cleanup: ExitStack) -> Interface:
    client = cleanup.enter_context(connect(home))
    return timed(
        "Python", client.sandbox, lambda box: box.exec(["true"]).status, lambda box: box.stop()
    )


def python_async(home: Folder, cleanup: ExitStack) -> Interface:
    async def start() -> Any:
        return vmctl.AsyncClient(command_prefix(home))

    loop = asyncio.new_event_loop()
    finish = loop.run_until_complete
    client = finish(start())
    cleanup.callback(loop.close)
    cleanup.callback(lambda: finish(client.close()))
    return timed(
        "Python, asyncio",
        lambda: finish(client.sandbox()),
        lambda box: finish(box.exec(["true"])).status,
        lambda box: finish(box.stop()),
    )


def build_typescript_sdk(home: Folder) -> Path:
    ignored = shutil.ignore_patterns("node_modules", "dist")
    shutil.copytree(sealed.CHECKOUT / "sdk/typescript", home.path / "source", ignore=ignored)
    home.run("cp", "-r", "source", "sdk")
    home.run("sh", "-c", "npm ci --ignore-scripts && npm run prepack", cwd="sdk", timeout=600)
    return Path(home.path / "sdk/dist/index.js")


def typescript(sdk: Path, home: Folder, cleanup: ExitStack) -> Interface:
    argv = ("node", sealed.CHECKOUT / "bench/interfaces.mjs", sdk, sealed.VMCTL)
    node = home.popen(*argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    cleanup.enter_context(node)
    cleanup.callback(node.communicate)

    def ask(deed: str, index: int = 0) -> float:
        print(deed, index, file=node.stdin, flush=True)
        return float(node.stdout.readline())

    return Interface(
        "TypeScript", partial(ask, "create"), partial(ask, "exec"), partial(ask, "remove")
    )


def run(bench: Bench) -> None:
    home = bench.home
    sdk = build_typescript_sdk(bench.cleanup.enter_context(Home(online=True, seeded=False)))
    starters: list[Starter] = [json_rpc, mcp, python, python_async, partial(typescript, sdk)]
    project = home.project()
    project.vmctl("up")

    def await_running(count: int) -> None:
        wait_for(lambda: [vm["state"] for vm in home.json("ls")] == ["running"] * count)
        time.sleep(SETTLE_SECONDS)

    first_commands: list[float] = []

    def from_pool(interface: Interface) -> float:
        await_running(1 + len(starters))
        seconds = interface.create()
        first_commands.append(interface.execute(-1))
        interface.remove()
        return seconds

    with ExitStack() as servers:
        interfaces = [start(home, servers) for start in starters]
        ways = [Way(each.name, partial(from_pool, each), target=0.01) for each in interfaces]
        bench.compare("A sandbox from the pool", ways, runs=3)
        first = statistics.median(first_commands) * 1000
        bench.note(f"The first `exec` in a sandbox from the pool took {first:.0f} ms (median).")
        for each in interfaces:
            each.create()
            each.execute(0)
        project.vmctl("exec", "--", "true")
        await_running(1 + 2 * len(starters))
        bench.compare(
            "A command that does nothing",
            [Way(each.name, partial(each.execute, 0)) for each in interfaces],
            Way("`vmctl exec`", lambda: time_vmctl(project, "exec", "--", "true"), target=1 / 1.2),
            runs=30,
        )

    def many(start: Starter) -> float:
        count = 2 if bench.smoke else MANY
        with ExitStack() as server:
            interface = start(home, server)
            seconds = sum(interface.create() for _ in range(count))
            return seconds + sum(interface.execute(index) for index in range(count))

    names = [each.name for each in interfaces]
    ways = [Way(name, partial(many, at), runs=1) for name, at in zip(names, starters, strict=True)]
    bench.compare(f"{MANY} at once", ways, runs=1)
