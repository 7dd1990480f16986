"""Importing images, and what becomes of them."""

import collections
import gzip
import http.server
import os
import struct
import subprocess
import tarfile
import threading

import pytest

import mocks
from container_images import (
    BUSYBOX,
    MANIFEST_TYPE,
    entry,
    hard_link,
    oci_image,
    shell_entries,
    symlink,
    tar,
    write_layout,
)
from home import Home

CAP_NET_RAW = 1 << 13
CAPABILITY = struct.pack("<5I", 0x02000001, CAP_NET_RAW, 0, 0, 0).decode("latin-1")


@pytest.fixture(scope="module")
def layered():
    lower = tar(
        *shell_entries(),
        entry("gone", b"secret"),
        entry("emptied/old"),
        entry("emptied/sub/old"),
        entry("kept/old"),
        entry("was-folder/old"),
        entry("first-name", b"linked\n"),
        hard_link("second-name", "first-name"),
        hard_link("third-name", "first-name"),
    )
    upper = tar(
        entry(".wh.gone"),
        entry(".wh.first-name"),
        entry("emptied/sub/new"),
        entry("emptied/.wh..wh..opq"),
        entry("kept", kind=tarfile.DIRTYPE, mode=0o1777),
        entry("was-folder", b"a file"),
        entry("owned", uid=100000, gid=42, mode=0o4750, mtime=1234567890),
        entry("bin/caf\udce9", b"through a link\n"),
        entry(
            "capable/cat",
            BUSYBOX,
            mode=0o755,
            pax_headers={"SCHILY.xattr.security.capability": CAPABILITY},
        ),
    )
    environment = ["PATH=/capable:/bin", "GREETING=a b=c", "HOME=/elsewhere"]
    return oci_image([lower, upper], Env=environment, WorkingDir="/srv/app")


def run_in(folder, image, script):
    return folder.vmctl("run", "--image", image, "--", "sh", "-c", script).stdout.splitlines()


def import_root(home, name, *entries, **options):
    home.write("root.tar.gz", gzip.compress(tar(*entries), 1))
    return home.vmctl("image", "import", name, "root.tar.gz", **options)


def test_layers_come_out_right(home, layered):
    write_layout(home, "lay,out", layered)
    home.vmctl("image", "import", "layered", "lay,out:v1")
    assert run_in(
        home.folder("no-repository"),
        "layered",
        """pwd; echo "$GREETING $HOME"; cd /; ls -d gone first-name; find emptied kept was-folder
        stat -c '%u:%g %a %Y' owned; stat -c %a kept; stat -c %h second-name
        cat third-name usr/bin/caf?; /capable/cat /proc/self/status | busybox grep CapEff""",
    ) == [
        "/srv/app",
        f"a b=c {home.path}",
        *("emptied", "emptied/sub", "emptied/sub/new", "kept", "kept/old", "was-folder"),
        *("100000:42 4750 1234567890", "1777", "2", "linked", "through a link"),
        f"CapEff:\t{CAP_NET_RAW:016x}",
    ]


@pytest.mark.parametrize("kind", ["oci-archive", "docker-archive"])
def test_archives(home, layered, kind):
    write_layout(home, "layout", layered)
    home.run("skopeo", "--insecure-policy", "copy", "oci:layout", f"{kind}:{kind}.tar")
    home.vmctl("image", "import", kind, f"{kind}.tar")
    assert run_in(home, kind, 'echo "$GREETING"; ls /emptied/sub') == ["a b=c", "new"]


def test_registry_is_pinned_by_digest(home, layered):
    manifest, blobs = layered

    class Registry(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rpartition("/")[2]
            body = blobs.get(name, blobs[manifest["digest"]] if name else b"{}")
            self.send_response(200)
            self.send_header("Content-Type", MANIFEST_TYPE)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        settings = f'[[registry]]\nlocation = "{host}"\ninsecure = true\n'
        home.write(".config/containers/registries.conf", settings)
        other = f"{host}/app@sha256:{'0' * 64}"
        refused = home.vmctl("image", "import", "fetched", other, check=False)
        home.vmctl("image", "import", "fetched", f"{host}/app:latest")
        server.shutdown()
    assert refused.returncode != 0 and "digest" in refused.stderr
    (row,) = (row for row in home.json("image", "ls") if row["name"] == "fetched")
    assert row["digest"] == manifest["digest"]


def test_musl_image_with_no_shell_boots(home, tmp_path):
    source = '#include <stdio.h>\nint main(void) { return puts("musl") < 0; }'
    program = tmp_path / "hello"
    subprocess.run(["musl-gcc", "-xc", "-", "-o", program], input=source.encode(), check=True)
    with open("/lib/ld-musl-x86_64.so.1", "rb") as loader:
        import_root(
            home,
            "bare",
            entry("lib/ld-musl-x86_64.so.1", loader.read(), mode=0o755),
            entry("hello", program.read_bytes(), mode=0o755),
        )
    project = home.project()
    assert project.vmctl("run", "--image", "bare", "--", "/hello").stdout == "musl\n"


def test_paths_that_lead_out_stay_in_the_image(home):
    target = home.folder("target").path
    import_root(
        home,
        "escaping",
        *shell_entries(),
        entry(f"../../../../../../../..{target}/by-dots"),
        entry(f"{target}/by-root"),
        symlink("link", str(target)),
        entry("link/by-link"),
    )
    assert list(target.iterdir()) == []
    (layer,) = (row["id"] for row in home.json("image", "ls") if row["name"] == "escaping")
    raw = home.path / "escaping.raw"
    home.run("qemu-img", "convert", home.state / "layers" / layer / "layer.qcow2", raw)
    listing = home.run("/sbin/debugfs", "-R", f"ls {target}", raw).stdout
    assert all(name in listing for name in ("by-dots", "by-root", "by-link"))
    home.run("/sbin/e2fsck", "-fn", raw)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tar(hard_link("stolen", "/etc/passwd")), "hard link to no file"),
        (tar(symlink("a", "a"), entry("a/b")), "loop of links"),
        (tar(entry("a/" * 300 + "b")), "nest over"),
        (tar(entry("big", b"x" * 100000))[:5000], "no sound tar"),
        (b"\x1b]52;c;x\a is not an archive", "no sound tar"),
    ],
    ids=["hard link", "loop", "deep", "cut short", "text"],
)
def test_bad_archives_leave_nothing(home, content, cause):
    home.write("bad.tar", content)
    before = home.json("image", "ls")
    result = home.vmctl("image", "import", "bad", "bad.tar", check=False)
    assert result.returncode == 1 and cause in result.stderr
    assert home.json("image", "ls") == before
    assert list((home.state / "work").iterdir()) == []


def test_bad_requests(home):
    write_layout(home, "arm", oci_image([tar(entry("a"))], architecture="arm64"))
    for arguments, cause in [
        (("import", "x", "arm"), "not for linux/amd64"),
        (("import", "x", "mistyped.tar"), "no such file"),
        (("import", "../x", "arm"), "cannot name an image"),
        (("import", "base", "arm"), "vmctl's own"),
        (("build", "x", "arm"), "no Containerfile"),
        (("rm", "absent"), "no image 'absent'"),
    ]:
        assert cause in home.vmctl("image", *arguments, check=False).stderr


def test_an_image_in_use_outlives_its_name_and_a_move(home):
    def version_of(project):
        return project.vmctl("exec", "--", "cat", "/version").stdout

    def rows():
        return [row for row in home.json("image", "ls") if row["name"] == "app"]

    old, new = home.project(), home.project()
    for project, version in ((old, b"1"), (new, b"2")):
        import_root(home, "app", *shell_entries(), entry("version", version))
        project.vmctl("config", "set", "vm.image", "app")
        project.vmctl("up")
        project.vmctl("stop")
    home.vmctl("prune")
    assert old.json("status")["outdated"] and not new.json("status")["outdated"]
    assert "(outdated)" in home.vmctl("ls").stdout

    moved = home.state.rename(home.path / "mo,ved")
    try:
        elsewhere = old.vmctl("exec", "--", "cat", "/version", env={"VMCTL_HOME": str(moved)})
        assert elsewhere.stdout == "1"
    finally:
        old.vmctl("stop", env={"VMCTL_HOME": str(moved)})
        moved.rename(home.state)

    (outdated,) = (row for row in rows() if row["outdated"])
    assert outdated["vms"] == [old.path.name]
    old.vmctl("rm", "--force")
    assert home.json("prune")["freed"] >= outdated["size"] > len(BUSYBOX)
    home.vmctl("image", "rm", "app")
    assert version_of(new) == "2"

    new.vmctl("stop")
    layer = home.state / "layers" / rows()[0]["id"] / "layer.qcow2"
    with open(layer, "r+b") as altered:
        altered.seek(-1, os.SEEK_END)
        altered.write(b"x")
    assert "has been altered" in new.vmctl("up", check=False).stderr


def test_a_base_build_that_fails_leaves_nothing():
    with Home(seeded=False) as home:
        home.write(".npmrc", "registry=http://127.0.0.1:9/\n")
        result = home.project().vmctl("up", check=False)
        assert "cannot build the base image" in result.stderr and "port 9" in result.stderr
        assert home.json("image", "ls") == []
        assert list((home.state / "work").iterdir()) == []


@pytest.mark.one_host
def test_downloads_go_through_the_hosts_proxy(home, internet, layered):
    manifest, blobs = layered
    site = internet.site("images.test")
    site.routes["/v2/"] = lambda request: request.reply(
        200,
        blobs.get(request.path.rpartition("/")[2], blobs[manifest["digest"]]),
        {"Content-Type": MANIFEST_TYPE},
    )
    proxy = internet.own(mocks.Proxy(internet.host(kind="private"), "me:secret"))
    proxy.addresses["images.test"] = internet.dns.records.pop("images.test")[0]
    trusting = {"SSL_CERT_FILE": str(home.write("mock.pem", internet.authority.pem))}
    fetch = ("image", "import", "proxied", "images.test/app:latest")
    assert home.vmctl(*fetch, env=trusting, check=False).returncode != 0
    home.vmctl(*fetch, env={**trusting, "HTTPS_PROXY": proxy.url})
    assert set(proxy.requests) == {"CONNECT images.test:443"}

    # The mock is neither Debian's archive nor a registry, so the build ends after asking it.
    proxy.requests.clear()
    proxy.addresses = collections.defaultdict(lambda: site.address)
    with Home(seeded=False) as fresh:
        variables = {**trusting, "http_proxy": proxy.url, "https_proxy": proxy.url}
        assert fresh.vmctl("image", "build", env=variables, check=False).returncode != 0
    assert proxy.requests
