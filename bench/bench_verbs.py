"""Every other verb.

Each figure is the median of three runs on a running VM. The usual project has 1,000 files, 10
network rules, 3 snapshots, 3 secrets and 1,000 events in its audit log, beside 9 stopped VMs. The
large one has ten times as many of each. The last column calls the same operation through the Python
SDK, on the large project; MCP and the TypeScript SDK are under "Sandboxes for programs".
"""

import statistics
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from bench_git import MAKE_FILES
from framework import SECONDS, Bench, time_call, time_vmctl
from home import Folder, Home
from report import quantity
from sandboxes import connect

RUNS = 3


class Verb(NamedTuple):
    """In the words, {n} is different in each run. A verb may use what the one before it made."""

    words: str
    method: str = ""
    parameters: tuple[tuple[str, Any], ...] = ()
    before: str = ""


def named(name: str, member: str = "name") -> tuple[tuple[str, Any], ...]:
    return ((member, name),)


VERBS = [
    Verb("ls", "vm.list"),
    Verb("status", "vm.status"),
    Verb("up", "vm.up"),
    Verb("logs", "vm.logs"),
    Verb("ps", "vm.commands"),
    Verb("config get", "config.get"),
    Verb("config set env.A v{n}", "config.set", (("name", "env.A"), ("value", "v{n}"))),
    Verb("trust --yes"),
    Verb("net ls", "net.list"),
    Verb("net test host-1.test", "net.test", named("host-1.test", "target")),
    Verb("net allow n{n}.test", "net.add", (("action", "allow"), ("rule", "n{n}.test"))),
    Verb("net rm n{n}.test", "net.remove", named("n{n}.test", "rule")),
    Verb("net log"),
    Verb("audit"),
    Verb("audit --verify"),
    Verb("port add 4100{n}", "port.add", named("4100{n}", "port")),
    Verb("port rm 4100{n}", "port.remove", named("4100{n}", "port")),
    Verb("secret ls", "secret.list"),
    Verb("packages ls", "packages.list"),
    Verb("mount ls", "mount.list"),
    Verb("review", "review"),
    Verb("undo", "undo.restore", before="exec -- rm 0/{n}/{n}00.c"),
    Verb("worktree add w{n}", "worktree.add", named("w{n}", "branch")),
    Verb("worktree rm w{n}", "worktree.remove", named("w{n}", "branch")),
    Verb("check"),
    Verb("snapshot ls", "snapshot.list"),
    Verb("snapshot save s{n}", "snapshot.save", named("s{n}")),
    Verb("snapshot restore s{n}", "snapshot.restore", named("s{n}")),
    Verb("snapshot rm s{n}", "snapshot.remove", named("s{n}")),
    Verb("pause", "vm.pause", before="resume"),
    Verb("resume", "vm.resume", before="pause"),
    Verb("hibernate", "vm.hibernate", before="up"),
    Verb("stop", "vm.stop", before="up"),
    Verb("image ls", "image.list"),
    Verb("prune", "prune"),
]
WITHOUT_VM = {"vm.list", "image.list", "prune"}


def populate(home: Home, scale: int) -> Folder:
    project: Folder = home.project()
    project.run("python3", "-c", MAKE_FILES, str(1000 * scale))
    project.run("sh", "-c", "git add -A && git commit -qm Files")
    other = home.project()
    other.vmctl("up")
    other.vmctl("stop")
    stopped = home.state / "vms" / other.json("status")["id"]
    for number in range(10 * scale - 2):
        home.run("cp", "--archive", stopped, stopped.with_name(f"{number:012x}"))

    project.vmctl("up")
    project.vmctl("net", "allow", *(f"host-{number}.test" for number in range(10 * scale)))
    for number in range(3 * scale):
        project.vmctl("secret", "set", f"KEY_{number}", "--host", "a.test", input="a mock value")
        project.vmctl("snapshot", "save", "--disk-only")
    with connect(home, pool=0) as client:
        vm = project.json("status")["id"]
        for _ in range(500 * scale):
            client.call("exec", vm=vm, argv=["true"])
    return project


def median_of(project: Folder, verb: Verb, first: int, do: Callable[[int], float]) -> str:
    samples = []
    for number in range(first, first + RUNS):
        if verb.before:
            project.vmctl(*verb.before.format(n=number).split())
        samples.append(do(number))
    return quantity(statistics.median(samples), SECONDS)


def by_command_line(project: Folder, verb: Verb) -> str:
    return median_of(
        project, verb, 1, lambda n: time_vmctl(project, *verb.words.format(n=n).split())
    )


def by_sdk(client: Any, project: Folder, verb: Verb) -> str:
    vm = {} if verb.method in WITHOUT_VM else {"vm": project.json("status")["id"]}

    def call(number: int) -> float:
        parameters = {name: value.format(n=number) for name, value in verb.parameters}
        return time_call(lambda: client.call(verb.method, **vm, **parameters))

    return median_of(project, verb, 1 + RUNS, call) if verb.method else ""


def run(bench: Bench) -> None:
    columns = [[f"`{verb.words.replace('{n}', '1')}`" for verb in VERBS]]
    for scale in (1, 1 if bench.smoke else 10):
        with ExitStack() as stack:
            home = stack.enter_context(Home())
            project = populate(home, scale)
            columns.append([by_command_line(project, verb) for verb in VERBS])
            if len(columns) == 3:
                project.vmctl("up")
                client = stack.enter_context(connect(home, pool=0))
                columns.append([by_sdk(client, project, verb) for verb in VERBS])
    rows = [["Verb", "Usual", "Large", "Large, by SDK"], ["---"] * 4, *zip(*columns, strict=True)]
    bench.note("\n".join(f"| {' | '.join(row)} |" for row in rows))
