"""The registry guard, from a real guest against mock registries. Each test has its own packages."""

import base64
import hashlib
import json
import os
import re
from pathlib import Path

import pytest

from guest_client import GuestClient
from home import wait_for
from registries import NpmRegistry, PythonIndex, days_ago, osv_record, zipped

TOKEN = "npm_real0123456789token"
PASSWORD = "p@ss/word-0123456789"
ABBREVIATED = {"Accept": "application/vnd.npm.install-v1+json"}
PYPI_JSON = {"Accept": "application/vnd.pypi.simple.v1+json"}


@pytest.fixture(scope="module")
def npm(internet):
    return NpmRegistry(internet.site("mirror.test"), "https://mirror.test/npm/")


@pytest.fixture(scope="module")
def pypi(npm):
    return PythonIndex(npm.site, "https://mirror.test/pypi/simple/")


@pytest.fixture(scope="module")
def private_npm(internet):
    site = internet.site("corp.test", kind="private")
    return NpmRegistry(site, "https://corp.test/npm/", f"Bearer {TOKEN}")


@pytest.fixture(scope="module")
def private_pypi(private_npm):
    login = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
    return PythonIndex(private_npm.site, "https://corp.test/py/", f"Basic {login}")


@pytest.fixture(scope="module")
def undated_pypi(internet):
    return PythonIndex(internet.site("plain.test"), "https://plain.test/simple/", html_only=True)


@pytest.fixture(scope="module")
def project(home, internet, npm, pypi, private_pypi, undated_pypi):
    internet.trust(home)
    home.write(
        ".npmrc",
        f"registry={npm.url}\n@corp:registry=https://corp.test/npm/\n"
        f"//corp.test/:_authToken={TOKEN}\n",
    )
    home.write(
        ".config/pip/pip.conf",
        f"[global]\nindex-url = {pypi.url}\nextra-index-url = {undated_pypi.url}\n"
        "  https://me:p%40ss%2Fword-0123456789@corp.test/py/\n",
    )
    return home.project()


@pytest.fixture(scope="module")
def guest(project):
    with GuestClient(project) as client:
        yield client


@pytest.fixture(scope="module")
def neighbour(home, project):
    return home.project()


@pytest.fixture(scope="module")
def other_guest(neighbour):
    with GuestClient(neighbour) as client:
        yield client


@pytest.fixture
def configure(project):
    """Changes settings of the VM for one test."""
    changed = []

    def change(name, value):
        changed.append(name)
        project.vmctl("config", "set", name, value)

    yield change
    for name in changed:
        project.vmctl("config", "set", name)


def document(guest, url, headers=None):
    answer = guest.fetch(url, headers=headers)
    assert answer["status"] == 200, answer
    return json.loads(answer["text"])


def refusal(answer):
    assert answer["status"] == 403 and answer["headers"]["X-Vmctl-Denied"], answer
    return answer["text"]


def assert_serves(guest, registry, url):
    content = registry.files[url.removeprefix(registry.origin)]
    answer = guest.fetch(url)
    assert answer.get("sha256") == hashlib.sha256(content).hexdigest(), answer


def test_young_versions_are_hidden_and_tags_fall_back(guest, npm):
    npm.publish("aged", "2.0.0", scripts={"install": "true"}, description="long")
    npm.publish("aged", "1.9.0", age=10)
    npm.publish("aged", "2.1.0-beta.1")
    npm.publish("aged", "3.0.0-rc.1", tag="next")
    npm.publish("aged", "3.0.0-rc.2", age=1, tag="next")
    npm.publish("aged", "0.1.0", age=None, tag="legacy")
    npm.publish("aged", "2.1.0", age=2.9)
    old = {"2.0.0", "1.9.0", "2.1.0-beta.1", "3.0.0-rc.1"}

    full = document(guest, npm.url + "aged", {"If-None-Match": '"mock"', "X-Loot": "1"})
    assert set(full["versions"]) == set(full["time"]) == old
    assert full["dist-tags"] == {"latest": "2.0.0", "next": "3.0.0-rc.1"}
    assert full["versions"]["2.0.0"] == npm.documents["aged"]["versions"]["2.0.0"]
    assert not {"If-None-Match", "X-Loot"} & set(npm.seen("aged")[-1].headers)

    short = document(guest, npm.url + "aged", ABBREVIATED)
    assert set(short["versions"]) == old
    assert set(short["versions"]["2.0.0"]) == {"name", "version", "dist", "hasInstallScript"}
    assert document(guest, npm.url + "aged/latest")["version"] == "2.0.0"
    assert "2d old" in refusal(guest.fetch(npm.url + "aged/2.1.0"))
    assert guest.fetch(npm.url + "absent")["status"] == 404


def test_a_young_file_is_refused_until_it_is_allowed(project, guest, npm):
    old = npm.publish("@team/fresh", "1.0.0")
    young = npm.publish("@team/fresh", "1.0.1", age=0.25)
    other = npm.publish("@team/fresh", "1.0.2", age=0)
    assert_serves(guest, npm, old)
    text = refusal(guest.fetch(young))
    assert "@team/fresh@1.0.1 is 6h old" in text
    assert "vmctl packages allow @team/fresh@1.0.1" in text
    for disguise in (f"{young}?x", young.replace("/-/", "/-/./"), young.replace("tgz", "%74gz")):
        refusal(guest.fetch(disguise))
    assert not npm.seen("fresh-1.0.1")

    project.vmctl("packages", "allow", "@team/fresh@1.0.1")
    assert_serves(guest, npm, young)
    refusal(guest.fetch(other))
    assert document(guest, npm.url + "@team%2Ffresh")["dist-tags"] == {"latest": "1.0.1"}
    assert npm.site.requests[-1].path == "/npm/@team%2Ffresh"
    project.vmctl("packages", "allow", "@team")
    assert_serves(guest, npm, other)
    assert "exact version" in project.vmctl("packages", "allow", "x@^1", check=False).stderr


def test_a_failed_command_is_told_what_was_hidden(project, npm):
    npm.publish("wanted", "1.0.0")
    npm.publish("wanted", "2.0.0", age=1)
    assert "hidden" not in project.guest(f"curl -s {npm.url}wanted").stderr
    failed = project.guest(f"curl -s {npm.url}wanted; false", check=False)
    assert "vmctl packages allow wanted@2.0.0" in failed.stderr
    assert "wanted@2.0.0 is 1d old" in project.vmctl("packages", "ls", "--held").stdout


def test_python_files_are_dated_one_by_one(project, guest, pypi):
    old = pypi.publish("my-lib", "1.0")
    added_later = pypi.publish("my-lib", "1.0", age=1, tag="py3-none-linux_x86_64")
    pypi.publish("my-lib", "1.1", age=1)
    page = document(guest, pypi.url + "My_Lib/", PYPI_JSON)
    assert [file["url"] for file in page["files"]] == [old] and page["versions"] == ["1.0"]
    html = guest.fetch(pypi.url + "my-lib/")["text"]
    assert re.findall(r'href="(.*?)#sha256=', html) == [old]
    assert 'data-requires-python="&gt;=3.8"' in html and "data-core-metadata=" in html
    assert_serves(guest, pypi, old)
    assert_serves(guest, pypi, old + ".metadata")
    assert "allow my-lib@1.0" in refusal(guest.fetch(added_later))
    refusal(guest.fetch(added_later + ".metadata"))
    project.vmctl("packages", "allow", "My.Lib==1.0.0")
    assert_serves(guest, pypi, added_later)


def test_what_cannot_be_read_or_dated_fails_closed(project, guest, npm, undated_pypi):
    wheel = undated_pypi.publish("timeless", "1.0")
    for url in (undated_pypi.url + "timeless/", wheel):
        assert f"vmctl packages allow {undated_pypi.url}" in refusal(guest.fetch(url))
    project.vmctl("packages", "allow", undated_pypi.url)
    (file,) = document(guest, undated_pypi.url + "timeless/", PYPI_JSON)["files"]
    assert (file["url"], file["requires-python"]) == (wheel, ">=3.8")
    assert_serves(guest, undated_pypi, wheel)

    tarball = npm.publish("garbled", "1.0.0")
    for broken in (b'{"versions": {', b"<html>", b'{"a":' + b"[" * 100000):
        npm.files["/npm/garbled"] = broken
        assert "vmctl packages allow garbled" in refusal(guest.fetch(npm.url + "garbled"))
    assert "cannot be dated" in refusal(guest.fetch(tarball))
    project.vmctl("packages", "allow", "garbled")
    assert_serves(guest, npm, tarball)


def test_only_the_download_protocols_pass(project, guest, npm, configure):
    npm.publish("target", "1.0.0")
    before = len(npm.site.requests)
    for method, path, body in (
        ("PUT", "npm/target", "{}"),
        ("DELETE", "npm/target/-rev/1", None),
        ("PUT", "npm/-/package/target/dist-tags/latest", '"1.0.0"'),
        ("POST", "npm/-/v1/login", "{}"),
        ("PUT", "npm/-/user/org.couchdb.user:me", "{}"),
        ("GET", "npm/-/whoami", None),
        ("GET", "npm/-/v1/search?text=loot", None),
        ("GET", "npm/target", "loot"),
        ("POST", "pypi/legacy/", "loot"),
        ("GET", "maven/a/b.jar", None),
    ):
        refusal(guest.fetch(f"{npm.origin}/{path}", method, body=body))
    assert len(npm.site.requests) == before

    audit = guest.fetch(npm.url + "-/npm/v1/security/advisories/bulk?loot", "POST", body="{}")
    assert (audit["status"], audit["text"]) == (200, "{}")
    assert npm.site.requests[-1].path.endswith("/bulk")
    configure("network.allow", "mirror.test; mirror.test/maven")
    assert guest.fetch(f"{npm.origin}/maven/a/b.jar")["status"] == 200
    refusal(guest.fetch(npm.url + "target", "PUT", body="{}"))


def test_malware_is_refused_and_found_among_earlier_downloads(
    home, project, guest, other_guest, neighbour, npm, pypi
):
    clean = npm.publish("hijacked", "1.0.0")
    bad = npm.publish("hijacked", "1.0.1")
    squat = pypi.publish("type-squat", "0.1")
    cleared = npm.publish("cleared", "1.0.0")
    assert_serves(other_guest, npm, bad)
    records = [
        osv_record(1, "hijacked", ["1.0.1"]),
        osv_record(2, "Type_Squat", ecosystem="PyPI"),
        osv_record(3, "cleared", withdrawn=days_ago(1)),
        osv_record(4, "cleared", id="GHSA-an-ordinary-flaw"),
    ]
    feed = home.write("feed.zip", zipped({f"{r['id']}.json": json.dumps(r) for r in records}))
    project.vmctl("config", "set", "--global", "packages.feed", feed)
    assert "malware feed not fetched yet" in project.vmctl("status").stdout
    (hit,) = project.json("packages", "update")["malware"]
    assert (hit["vm"], hit["version"]) == (neighbour.path.name, "1.0.1")
    assert re.search(r"malware feed \d+s old", project.vmctl("status").stdout)

    project.vmctl("packages", "allow", "hijacked")
    assert "known malware (MAL-2026-1)" in refusal(guest.fetch(bad))
    assert document(guest, npm.url + "hijacked")["dist-tags"] == {"latest": "1.0.0"}
    assert "MAL-2026-2" in refusal(guest.fetch(squat))
    assert "MAL-2026-2" in refusal(guest.fetch(pypi.url + "type-squat/"))
    assert_serves(guest, npm, clean)
    assert_serves(guest, npm, cleared)

    (own,) = project.json("packages", "ls", "hijacked")
    assert own["hash"] == npm.documents["hijacked"]["versions"]["1.0.0"]["dist"]["integrity"]
    assert own["fetched"] - own["published"] > 399 * 86400 and "malware" not in own
    assert "MAL-2026-1" in project.vmctl("packages", "ls", "--all", "hijacked@1.0.1").stdout

    feed.write_bytes(b"PK cut short")
    assert "no readable archive" in project.vmctl("packages", "update", check=False).stderr
    refusal(guest.fetch(bad))
    project.vmctl("config", "set", "packages.ignore-advisories", "MAL-2026-1")
    assert_serves(guest, npm, bad)
    project.vmctl("config", "set", "--global", "packages.feed", "none")


def test_the_feed_fetches_itself_and_then_only_what_changed(home, project, internet, npm):
    site = internet.site("feed.test")
    first = osv_record(10, "first-bad")
    site.routes["/npm/all.zip"] = lambda r: r.reply(200, zipped({"a.json": json.dumps(first)}))
    urls = [npm.publish(name, "1.0.0") for name in ("first-bad", "second-bad", "harmless")]
    fresh = home.project()
    fresh.vmctl("config", "set", "packages.feed", "https://feed.test/npm/all.zip")

    def statuses():
        script = "curl -s -w '%{http_code} ' " + " ".join(f"-o /dev/null {url}" for url in urls)
        return fresh.guest(script).stdout.split()

    fresh.guest(f"curl -so /dev/null {urls[2]}")
    wait_for(lambda: fresh.json("status")["packages"]["feeds"][0].get("entries"))
    assert statuses() == ["403", "200", "200"]

    changed = [osv_record(11, "second-bad"), {**first, "withdrawn": days_ago(0)}]
    lines = [f"{days_ago(0)},{r['id']}" for r in changed] + [f"{days_ago(9)},MAL-2026-9", ""]
    site.routes["/npm/modified_id.csv"] = lambda r: r.reply(200, "\n".join(lines))
    for record in changed:
        site.routes[f"/npm/{record['id']}.json"] = lambda r, record=record: r.reply(200, record)
    fresh.vmctl("packages", "update")
    assert statuses() == ["200", "403", "200"]
    assert [request.path for request in site.requests].count("/npm/all.zip") == 1
    fresh.vmctl("stop", "--force")
    assert len(fresh.json("packages", "ls")) == 3


def test_a_second_vm_is_served_from_the_cache(home, guest, other_guest, neighbour, npm):
    url = npm.publish("shared", "1.0.0", files={"mark": "x"})
    assert_serves(guest, npm, url)
    before = len(npm.seen("shared"))
    assert_serves(other_guest, npm, url)
    assert len(npm.seen("shared")) == before
    assert neighbour.json("packages", "ls", "shared")

    # The cache holds no file against the VM's own rules, nor one that has been damaged.
    neighbour.vmctl("config", "set", "packages.min-age", "1000d")
    refusal(other_guest.fetch(url))
    neighbour.vmctl("config", "set", "packages.min-age")
    entries = (home.state / "cache/packages/files").iterdir()
    (entry,) = (each for each in entries if b'"shared"' in each.read_bytes())
    entry.write_bytes(entry.read_bytes()[:-4] + b"evil")
    assert other_guest.fetch(url)["status"] is None
    assert_serves(other_guest, npm, url)


def test_a_file_without_the_listed_hash_never_arrives_whole(project, guest, npm):
    url = npm.publish("swapped", "1.0.0")
    path = url.removeprefix(npm.origin)
    genuine, npm.files[path] = npm.files[path], os.urandom(500000)
    failed = project.guest(f"curl -so /dev/null {url}", check=False)
    assert failed.returncode != 0 and "does not have the hash" in failed.stderr
    npm.files[path] = genuine
    assert_serves(guest, npm, url)


def test_redirects_are_followed_only_where_the_rules_allow(internet, guest, npm, configure):
    url = npm.publish("moved", "1.0.0")
    path = url.removeprefix(npm.origin)
    storage = internet.site("storage.test")
    storage.routes["/blob"] = lambda request: request.reply(200, npm.files[path])
    npm.site.routes[path] = lambda r: r.reply(302, "", {"Location": "https://storage.test/blob"})
    assert "vmctl net allow" in refusal(guest.fetch(url))
    configure("network.allow", "storage.test")
    assert guest.fetch(url, headers={"Authorization": "Bearer mine"})["status"] == 200
    assert storage.requests[-1].headers["Authorization"] is None


def test_the_cache_keeps_to_its_size(home, guest, npm, configure):
    configure("packages.cache-size", "1M")
    urls = [npm.publish("bulky", f"{n}.0.0", files={"blob": os.urandom(300000)}) for n in range(6)]
    for url in urls:
        assert_serves(guest, npm, url)
    files = (home.state / "cache/packages/files").iterdir()
    assert sum(file.stat().st_size for file in files) <= 1 << 20
    assert_serves(guest, npm, urls[-1])
    assert_serves(guest, npm, urls[0])
    assert [len(npm.seen(f"bulky-{n}")) for n in (5, 0)] == [1, 2]


def test_a_token_serves_only_the_vm_that_it_is_granted_to(
    project, guest, other_guest, private_npm, private_pypi
):
    tarball = private_npm.publish("@corp/secret", "1.0.0")
    wheel = private_pypi.publish("corp-lib", "1.0")
    turned_away = project.guest(f"curl -f {private_npm.url}@corp%2fsecret", check=False)
    assert f"vmctl packages allow --token {private_npm.url}" in turned_away.stderr

    granted = project.vmctl("packages", "allow", "--token", "@corp").stderr
    assert_serves(guest, private_npm, tarball)
    assert guest.fetch(private_pypi.url + "corp-lib/")["status"] == 401
    project.vmctl("packages", "allow", "--token", private_pypi.url)
    assert_serves(guest, private_pypi, wheel)
    refusal(guest.fetch(private_npm.url + "@corp%2fsecret", "PUT", body="{}"))

    name = re.search(r"secret rm (\w+)", granted)[1]
    known = project.guest("env; cat /run/vmctl/npmrc").stdout
    assert TOKEN not in known and "0123456789" not in known
    stolen = {"Authorization": "Bearer " + re.search(f"{name}=(.+)", known)[1]}
    for url in (tarball, wheel):
        assert other_guest.fetch(url)["status"] == 401
        assert other_guest.fetch(url, headers=stolen)["status"] == 401
    project.vmctl("secret", "rm", name)
    assert guest.fetch(tarball, headers=stolen)["status"] == 401


def test_a_lockfile_is_approved_after_one_look(project, guest, npm, pypi):
    npm.publish("settled", "1.0.0")
    locked = npm.publish("locked", "2.0.0", age=1)
    unlocked = npm.publish("locked", "2.0.1", age=1)
    wheel = pypi.publish("pinned", "3.0", age=2)
    entries = {"settled": "1.0.0", "locked": "2.0.0", "vanished": "1.0.0"}
    packages = {f"node_modules/{name}": {"version": version} for name, version in entries.items()}
    project.write("package-lock.json", json.dumps({"packages": packages}))
    project.write("requirements.txt", "\ufeffPinned==3.0\r\n")

    looked = project.vmctl("packages", "allow", "--lockfile", check=False)
    assert looked.returncode == 1 and "settled" not in looked.stderr
    for line in ("locked@2.0.0 is 1d old", "pinned@3.0 is 2d old", "vanished@1.0.0 is passed over"):
        assert line in looked.stderr
    refusal(guest.fetch(locked))
    project.vmctl("packages", "allow", "--lockfile", "--yes")
    assert_serves(guest, npm, locked)
    assert_serves(guest, pypi, wheel)
    refusal(guest.fetch(unlocked))


def test_memory_stays_flat_on_a_huge_document(project, guest, npm):
    npm.publish("huge", "1.0.0")
    whole = npm.documents.pop("huge")
    for number in range(1, 3000):
        whole["versions"][f"1.{number}.0"] = {**whole["versions"]["1.0.0"], "readme": "x" * 20000}
        whole["time"][f"1.{number}.0"] = days_ago(0 if number % 2 else 9)
    npm.files["/npm/huge"] = json.dumps(whole).encode()
    status = Path(f"/proc/{project.json('status')['pids']['gateway']}/status")

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) << 10

    before = peak()
    answer = guest.fetch(npm.url + "huge", headers=ABBREVIATED)
    assert answer["status"] == 200 and 200_000 < answer["size"] < 500_000
    assert peak() - before < len(npm.files["/npm/huge"]) / 10


def test_the_pnpm_allow_list_is_proposed(project):
    project.write("package.json", '{"pnpm": {"onlyBuiltDependencies": ["esbuild", "*"]}}')
    project.write("pnpm-workspace.yaml", "allowBuilds:\n  '@swc/core': true\n  core-js: false\n")
    (change,) = project.json("trust")
    assert (change["name"], change["proposed"]) == ("packages.scripts", "esbuild; @swc/core")
    approved = "cat /run/vmctl/approved-scripts.json"
    assert json.loads(project.guest(approved).stdout) == []
    project.vmctl("trust", "--yes")
    assert json.loads(project.guest(approved).stdout) == ["esbuild", "@swc/core"]


def test_a_package_cannot_borrow_an_approved_name(project):
    """Calls the script shell as the clients do, since they take seconds to start."""
    project.vmctl("packages", "allow", "--scripts", "native", "pinned@1.0.0")
    project.guest(
        """mkdir -p /tmp/p/node_modules/bundler && cd /tmp/p/node_modules/bundler &&
           echo '{"bundleDependencies": ["native"]}' > package.json"""
    )

    def runs(folder, name, version="1.0.0", resolved="", event="postinstall"):
        script = (
            f"mkdir -p /tmp/p/{folder} && cd /tmp/p/{folder} && npm_lifecycle_event={event} "
            f"npm_package_name={name} npm_package_version={version} "
            f"npm_package_resolved={resolved} $npm_config_script_shell -c 'echo ran'"
        )
        return project.guest(script).stdout == "ran\n"

    assert runs("packages/own", "own")
    assert runs("node_modules/native", "native")
    assert runs("node_modules/.pnpm/native@1.0.0/node_modules/native", "native")
    assert runs("node_modules/other", "other", event="test")
    assert runs("node_modules/pinned", "pinned")
    assert not runs("node_modules/pinned", "pinned", "1.0.1")
    assert not runs("node_modules/other", "native")
    assert not runs("node_modules/native", "native", resolved="https://r.test/bad/-/bad-1.0.0.tgz")
    assert not runs("node_modules/bundler/node_modules/native", "native")
    assert not runs("_cacache/tmp/git-clone1", "from-git", event="prepare")
