"""systemd, PostgreSQL, Podman, buildah and Nix inside guests.

The host makes one image with all of them, which an emulated guest would take minutes to install.
"""

import pytest

import sealed
from container_images import BUSYBOX, oci_image, shell_entries, tar, write_layout

pytestmark = [pytest.mark.online, pytest.mark.one_host, pytest.mark.timeout(900)]

PACKAGES = "systemd,dbus,kmod,postgresql,podman,crun,nftables,buildah,nix-bin"

CONTAINERFILE = """
FROM scratch
COPY busybox /bin/
RUN ["/bin/busybox", "--install", "-s", "/bin"]
RUN cat /proc/sys/kernel/osrelease > /built-on
ENV GREETING=hello
"""

FLAKE = """{
  outputs = { self }: {
    packages.x86_64-linux.tools = derivation {
      name = "tools";
      system = "x86_64-linux";
      builder = "${self}/busybox";
      args = [ "sh" "-c" ''
        ${self}/busybox mkdir -p $out/bin
        ${self}/busybox ln -s ${self}/busybox $out/bin/echo
      '' ];
    };
  };
}"""


@pytest.fixture(scope="module", autouse=True)
def toolbox(home, online_home):
    archive = online_home.path / "toolbox.tar"
    script = f". {sealed.CHECKOUT}/scripts/container.sh; debian_mirror"
    mirror = online_home.run("bash", "-c", script).stdout.strip()
    online_home.run(
        *("mmdebstrap", "--mode=unshare", "--variant=apt", f"--include={PACKAGES}"),
        *("trixie", archive, mirror),
        timeout=900,
    )
    home.vmctl("image", "import", "toolbox", archive)
    archive.unlink()


def project_with_busybox(home, files):
    project = home.project(files={**files, "busybox": BUSYBOX})
    (project.path / "busybox").chmod(0o755)
    return project


def test_postgresql_and_a_container_keep_their_data_on_the_data_disk(home):
    project = home.project(files={"vmctl.conf": "[vm]\nimage = toolbox\ninit = systemd\n"})
    write_layout(project, "layout", oci_image([tar(*shell_entries())]))
    project.vmctl("trust", "--yes")
    script = """
        runuser -u postgres -- psql -Atc 'select 6 * 7'
        podman run --quiet --rm oci:layout /bin/busybox ip route | grep -c default
        findmnt -no SOURCE /var/lib/postgresql; findmnt -no SOURCE /var/lib/containers"""
    assert project.guest(script, root=True, timeout=600).stdout.split() == [
        *("42", "1"),
        *("/dev/vdb[/services/postgresql]", "/dev/vdb[/services/containers]"),
    ]
    project.vmctl("stop")
    assert project.json("status")["state"] == "stopped"


def test_containerfile(home):
    project = project_with_busybox(home, {"Containerfile": CONTAINERFILE})
    project.vmctl("image", "build", "--builder", "toolbox", "built", timeout=600)
    script = "echo $GREETING; cat /built-on; uname -r"
    result = project.vmctl("run", "--image", "built", "--", "sh", "-c", script)
    greeting, built_on, guests_kernel = result.stdout.split()
    assert greeting == "hello" and built_on == guests_kernel


def test_flake(home):
    project = project_with_busybox(home, {"flake.nix": FLAKE})
    project.vmctl("image", "build", "--builder", "toolbox", "nixed", ".#tools", timeout=600)
    assert project.vmctl("run", "--image", "nixed", "--", "echo", "nix").stdout == "nix\n"
