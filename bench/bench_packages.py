"""Package installs

One guest installs the same packages from two mock registries on the host, with empty caches on both
sides. The guarded registry is the one in the host's settings. The direct one is merely an allowed
host, so the gateway passes its TLS through unopened. One package depends on all the others, and
each has ten releases. The memory figure is the growth of the gateway's peak resident size while it
filters a generated packument.
"""

import json
import os
import re
import shutil
from pathlib import Path

import mocks
from framework import Bench, Way, time_vmctl
from home import Folder
from registries import NpmRegistry, PythonIndex

RELEASES = 10
UV = "uv pip install --quiet --no-cache --target $(mktemp -d) --default-index {}/simple/ app"
NPM = "cd $(mktemp -d) && npm install --no-audit --cache cache --registry {}/npm/ app"
GUARDED, DIRECT = "https://guarded.test", "https://direct.test"


def make_registries(internet: mocks.Internet, origin: str, count: int) -> NpmRegistry:
    site = internet.site(origin.removeprefix("https://"))
    npm, pypi = NpmRegistry(site, f"{origin}/npm/"), PythonIndex(site, f"{origin}/simple/")
    names = [f"lib{number}" for number in range(count)]
    for name in names:
        for release in range(RELEASES):
            npm.publish(name, f"1.{release}.0", files={"blob": os.urandom(20000)})
            pypi.publish(name, f"1.{release}")
    npm.publish("app", "1.0.0", dependencies=dict.fromkeys(names, "^1.0.0"))
    pypi.publish("app", "1.0", requires=names)
    return npm


def peak_memory(project: Folder) -> int:
    status = Path(f"/proc/{project.json('status')['pids']['gateway']}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) << 10


def note_memory(bench: Bench, project: Folder, npm: NpmRegistry) -> None:
    npm.publish("huge", "1.0.0", readme="x" * 12000)
    document = npm.documents.pop("huge")
    for number in range(1, 400 if bench.smoke else 5000):
        for member in ("versions", "time"):
            document[member][f"1.{number}.0"] = document[member]["1.0.0"]
    content = npm.files["/npm/huge"] = json.dumps(document).encode()
    before = peak_memory(project)
    project.guest(f"curl -fsI {npm.url}huge")
    bench.note(
        f"A packument of {len(content) >> 20} MiB with {len(document['versions'])} versions adds "
        f"{(peak_memory(project) - before) / (1 << 20):.1f} MiB to the gateway's peak memory."
    )


def run(bench: Bench) -> None:
    count = 2 if bench.smoke else 20
    internet = bench.cleanup.enter_context(mocks.Internet())
    internet.trust(bench.home)
    npm = make_registries(internet, GUARDED, count)
    make_registries(internet, DIRECT, count)
    bench.home.write(".npmrc", f"registry={npm.url}\n")
    bench.home.write(".config/pip/pip.conf", f"[global]\nindex-url = {GUARDED}/simple/\n")
    project = bench.home.project()
    project.vmctl("net", "allow", DIRECT.removeprefix("https://"))

    def cold(command: str) -> float:
        shutil.rmtree(bench.home.state / "cache/packages/files", ignore_errors=True)
        return time_vmctl(project, "exec", "--", "sh", "-c", command)

    def compare(client: str, command: str, runs: int) -> None:
        bench.compare(
            f"A cold {client} install of {count + 1} packages",
            Way("Through the guard", lambda: cold(command.format(GUARDED))),
            Way("Direct", lambda: cold(command.format(DIRECT)), target=1 / 1.1),
            runs=runs,
            warm_up=False,
        )

    if not bench.smoke:
        # The first run of each client also reads it from the disk.
        project.guest(f"{UV.format(DIRECT)} && {NPM.format(DIRECT)}".replace(" app", " lib0"))
    compare("npm", NPM, runs=3)
    compare("uv", UV, runs=7)

    def wheels_fetched_by(folder: Folder) -> int:
        before = len(npm.site.requests)
        folder.guest(UV.format(GUARDED))
        asked = npm.site.requests[before:]
        return sum(each.method == "GET" and each.path.endswith(".whl") for each in asked)

    # The direct install came last, and emptied the cache.
    first = wheels_fetched_by(project)
    second = bench.home.project()
    bench.note(
        f"With the cache empty the install fetched {first} package files from the registry. "
        f"The same install in a second VM then fetched {wheels_fetched_by(second)}."
    )
    note_memory(bench, second, npm)
