"""Cases that take minutes each, so they run only when named:
./run-tests host -- tests/long_cases.py
"""

import json
import os
import queue
import re
import subprocess
import time
from pathlib import Path

import pytest

import mocks
import sealed
from guest_client import GuestClient
from home import Folder, wait_for
from registries import NpmRegistry
from test_examples import SLOW_PAGES, furnish, run_page

pytestmark = pytest.mark.timeout(1800)
MIB = 1 << 20
VALUE = "the-real-value"


def opening(project, host):
    """With a secret for it, the gateway opens that host's TLS."""
    project.vmctl("secret", "set", "TOKEN", f"--host={host}", input=VALUE)
    project.vmctl("net", "allow", host)
    return project


def test_events_survive_a_pause_of_five_minutes(home, internet):
    internet.trust(home)
    events = queue.Queue()
    site = internet.site("events.test")
    site.routes["/events"] = lambda request: request.reply(200, iter(events.get, None))
    with GuestClient(opening(home.project(), "events.test")) as guest:
        assert guest.stream("events", "https://events.test/events") == 200
        for pause in (0, 305):
            time.sleep(pause)
            events.put(b"data: more\n")
            assert guest.read_line("events") == "data: more\n"


def test_a_push_and_a_clone_of_200_megabytes(home, internet, tmp_path):
    internet.trust(home)
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", tmp_path / "r.git"], check=True)
    site = internet.site("git.test")
    site.routes["/"] = mocks.git_route(tmp_path, f"me:{VALUE}")
    project = opening(home.project(), "git.test")
    project.write("big", os.urandom(200 * MIB))
    pushed, cloned = project.guest(
        """set -e; git config --global core.compression 0; remote=https://me:$TOKEN@git.test/r.git
        git init -q ~/one; cp big ~/one; cd ~/one; git add big; git commit -qm Big
        git push -q $remote HEAD:main; git rev-parse HEAD
        git clone -q $remote ~/two; cmp big ~/two/big; git -C ~/two rev-parse HEAD""",
        timeout=1500,
    ).stdout.split()
    assert pushed == cloned
    assert "chunked" in [seen.headers["Transfer-Encoding"] for seen in site.requests]
    status = Path(f"/proc/{project.json('status')['pids']['gateway']}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10 < 32 * MIB


def test_npm_installs_and_deletes_30000_files(home, internet):
    internet.trust(home)
    npm = NpmRegistry(internet.site("mirror.test"), "https://mirror.test/npm/")
    names = [f"part-{number}" for number in range(30)]
    for name in names:
        npm.publish(name, "1.0.0", files={f"lib/{n // 50}/{n}.js": "1" for n in range(998)})
    home.write(".npmrc", f"registry={npm.url}\n")
    manifest = json.dumps({"dependencies": dict.fromkeys(names, "1")})
    project = home.project(files={"package.json": manifest})
    script = """set -e; npm install --silent; find node_modules/*/ -type f | wc -l
        stat -fc %T node_modules; rm -r node_modules; test ! -e node_modules"""
    assert project.guest(script, timeout=1500).stdout == "30000\next2/ext3\n"


def test_the_whole_cgroup_gives_two_gibibytes_back(home):
    own = re.search(r"^\d+:memory:(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    if not own:
        pytest.skip(
            "needs the memory controller of cgroup v1, in which any group may have children"
        )
    group = Path(f"/sys/fs/cgroup/memory{own[1]}/vmctl-test-{os.getpid()}")

    def held():
        """The host's cache of the disks' files is left out, since the host drops that at will."""
        figures = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        return int(figures["rss"]) + int(figures["shmem"])

    project = home.project()
    group.mkdir()
    try:
        up = sealed.as_user([sealed.VMCTL, "up"], project.path)
        inside = f'echo $$ >{group}/cgroup.procs; exec "$@"'
        subprocess.run(["sh", "-ec", inside, "sh", *up], env=project.env, check=True)
        for fill, free in ((">/tmp/memory", "rm /tmp/memory"), (">~/cached; sync", "true")):
            before = held()
            project.guest(f"head -c 2G /dev/zero {fill}", timeout=600)
            assert held() > before + 1800 * MIB
            project.guest(free)
            wait_for(lambda before=before: held() < before + 512 * MIB, timeout=60, pause=1)
    finally:
        project.vmctl("rm", "--force")
        wait_for(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()


def test_the_manuals_slow_examples(own_home, internet):
    furnish(own_home, internet)
    for page in SLOW_PAGES:
        run_page(own_home, page)


def sealed_after_installing(project, internet):
    """The same project, whose VM now starts inside the seal."""
    project.vmctl("stop")
    inside = Folder(project.path, {**project.env}, online=False)
    inside.env = {name: value for name, value in inside.env.items() if "PROXY" not in name.upper()}
    internet.trust(inside)
    return inside


JAVA_CLIENT = """
public class Fetch {
    public static void main(String[] arguments) throws Exception {
        var connection = java.net.URI.create("https://tools.test/").toURL().openConnection();
        connection.setRequestProperty("X-Key", System.getenv("TOKEN"));
        connection.getInputStream().close();
    }
}
"""


@pytest.mark.online
def test_java_and_cargo_trust_the_gateway_unaided(online_home, internet):
    online = online_home.project(files={"Fetch.java": JAVA_CLIENT})
    online.vmctl("config", "set", "vm.packages", "default-jdk-headless; cargo")
    online.vmctl("up", timeout=1500)
    online.vmctl("config", "set", "vm.cpus", "1")  # See "Emulation" in docs/architecture.md.
    project = opening(sealed_after_installing(online, internet), "tools.test")
    project.guest("javac Fetch.java")
    site = internet.site("tools.test")
    site.routes["/config.json"] = lambda request: request.reply(
        200, {"dl": "https://tools.test/dl", "api": "https://tools.test"}
    )
    found = {"crates": [{"name": "found", "max_version": "1.0.0"}], "meta": {"total": 1}}
    site.routes["/api/"] = lambda request: request.reply(200, found)
    assert "found" in project.guest("cargo search --index sparse+https://tools.test/ x").stdout

    project.vmctl("fork", "second")
    for start in (("exec",), ("--vm", "second", "exec")):
        site.requests.clear()
        project.vmctl(*start, "--", "java", "Fetch")
        assert site.requests[0].headers["X-Key"] == VALUE


VITE_WATCHER = """
const server = await (await import('vite')).createServer({ logLevel: 'silent' });
await server.listen();
server.watcher.on('all', (event, path) => console.log(event, path.split('/').pop()));
while (!Object.values(server.watcher.getWatched()).flat().includes('main.js'))
  await new Promise((resolve) => setTimeout(resolve, 100));
console.log('ready');
"""


@pytest.mark.online
def test_vite_hears_each_host_edit_and_then_nothing(online_home):
    files = {"package.json": "{}", "main.js": "1", "watch.mjs": VITE_WATCHER}
    project = online_home.project(files=files)
    project.guest("npm install vite@6", timeout=900)
    job = project.vmctl("exec", "--detach", "--", "node", "watch.mjs").stdout.strip()

    def heard():
        return project.vmctl("logs", job).stdout.splitlines()

    wait_for(lambda: "ready" in heard(), timeout=300, pause=1)
    for edit, event in (
        ("echo 2 >main.js", "change main.js"),
        ("echo 3 >../next; mv ../next main.js", "change main.js"),
        ("touch new.js", "add new.js"),
        ("rm new.js", "unlink new.js"),
    ):
        time.sleep(2)
        before = len(heard())
        project.run("sh", "-c", edit)
        wait_for(lambda event=event, before=before: event in heard()[before:], timeout=20)
    time.sleep(2)
    settled = heard()
    time.sleep(10)
    assert heard() == settled
