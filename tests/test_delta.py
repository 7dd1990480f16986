"""Reading a VM's disks from outside, and upgrading it."""

import json
import subprocess

import pytest

# An archive of one package, so that apt works with no network.
LOCAL_ARCHIVE = """
mkdir -p /opt/archive/p/DEBIAN /opt/archive/p/usr/share/demo; cd /opt/archive
echo packaged > p/usr/share/demo/file
printf 'Package: demo\\nVersion: 1\\nArchitecture: all\\nMaintainer: x\\nDescription: x\\n' |
  tee p/DEBIAN/control > Packages
dpkg-deb -Znone -b p demo.deb
echo "Filename: ./demo.deb
Size: $(stat -c%s demo.deb)
SHA256: $(sha256sum demo.deb | cut -c-64)" >> Packages
rm /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] file:/opt/archive ./' > /etc/apt/sources.list
"""


def test_files_are_rescued_from_a_vm_that_cannot_boot(home):
    project = home.project()
    project.guest(
        """mkdir -p ~/work/a/b ~/work/a.b; cd ~/work; seq 100000 > a/b/numbers; ln -s b a/link
        echo x > .envrc; mkfifo fifo; echo x > tool; chmod 4755 tool; sync"""
    )
    project.vmctl("stop", "--force")
    system = home.state / "vms" / project.json("status")["id"] / "system.qcow2"
    subprocess.run(["qemu-io", "-c", "write -P 0 0 64k", system], check=True)

    result = project.vmctl("cp", "vm:~/work", "../rescued")
    assert "reading its disks instead" in result.stderr
    rescued = home.path / "rescued"
    assert (rescued / "a/link/numbers").read_text().split() == [str(n + 1) for n in range(100000)]
    assert sorted(path.name for path in rescued.iterdir()) == ["a", "a.b", "tool"]
    assert (rescued / "tool").stat().st_mode & 0o7777 == 0o755


@pytest.mark.one_host
def test_diff_and_upgrade(home):
    project = home.project()
    project.vmctl("config", "set", "vm.setup", LOCAL_ARCHIVE)
    project.guest(
        """echo 'curl x' >> ~/.bashrc; echo mine > ~/notes; sudo sh -ec '
        apt-get update; apt-get install demo; mkdir /opt/mine; touch /opt/mine/a /opt/mine/b
        cp /bin/true /opt/mine/backdoor; chmod u+s /opt/mine/backdoor; rm /usr/bin/nano
        touch /etc/systemd/system/x.service; touch -r /bin/yes /tmp/then
        printf X | dd of=/bin/yes bs=1 seek=999 conv=notrunc; touch -r /tmp/then /bin/yes'"""
    )

    report = project.json("delta", "diff")
    assert report["packages"] == ["demo"]
    assert [(change["path"], change.get("risk")) for change in report["changes"][:4]] == [
        ("/etc/systemd/system/x.service", "service"),
        ("/opt/mine/backdoor", "setuid or setgid"),
        ("/usr/bin/yes", "system file replaced"),
        (f"{home.path}/.bashrc", "shell start-up"),
    ]
    others = {c["path"]: c for c in report["changes"][4:] if not c.get("routine")}
    assert others.pop("/usr/share/demo/file")["package"] == "demo"
    assert others.pop("/opt/mine")["files"] == 3
    assert others.pop("/usr/bin/nano")["change"] == "deleted"
    assert list(others) == [f"{home.path}/notes"]

    assert project.json("upgrade")["upgraded"] is False
    kernels = home.state / "kernels"
    (old_kernel,) = kernels.iterdir()
    home.run("cp", "--archive", "--link", old_kernel, kernels / "newer")
    (kernels / "newer/last-set.json").unlink()
    (home.state / "kernel.json").unlink()
    home.write(".vmctl/kernel.json", json.dumps({"format": 1, "id": "newer"}))
    project.vmctl("config", "set", "vm.setup", LOCAL_ARCHIVE + "touch /opt/newer")
    assert project.json("status")["outdated"]

    result = project.json("upgrade")
    assert result["restored"] == ["demo"] and not project.json("status")["outdated"]
    assert {change["path"] for change in result["left_behind"]} == {
        *("/etc/systemd/system/x.service", "/opt/mine", "/opt/mine/backdoor"),
        *("/usr/bin/yes", "/usr/bin/nano"),
    }
    look = "cat ~/notes /usr/share/demo/file; ls /opt"
    assert project.guest(look).stdout.split() == ["mine", "packaged", "archive", "newer"]

    project.vmctl("snapshot", "save", "--disk-only", "upgraded")
    home.vmctl("prune")
    project.vmctl("hibernate")
    project.vmctl("upgrade", "--undo")
    assert project.guest(look).stdout.split() == ["mine", "packaged", "archive", "mine"]
    assert project.json("status")["outdated"]
    project.vmctl("snapshot", "restore", "upgraded")
    project.vmctl("upgrade", "--undo")
    assert project.guest(look).stdout.split() == ["mine", "packaged", "archive", "mine"]
    project.vmctl("stop")
    project.vmctl("delta", "get", "/opt/mine", "../got")
    assert sorted(path.name for path in (home.path / "got").iterdir()) == ["a", "b", "backdoor"]
    project.vmctl("upgrade", "--forget")
    assert "keeps nothing" in project.vmctl("upgrade", "--undo", check=False).stderr
