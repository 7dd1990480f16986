"""Settings, their layers, and the project's proposal."""

import pytest


def value(folder, name):
    return folder.json("config", "get", name)[name]["value"]


def test_layers_apply_in_order_and_only_after_trust(own_home):
    project = own_home.project(files={"vmctl.conf": "[vm]\nmemory = 2G\n"})
    assert value(project, "vm.memory") == 4 << 30
    project.vmctl("config", "set", "--global", "vm.memory", "3G")
    refused = project.vmctl("trust", check=False)
    assert refused.returncode == 1 and "+ vm.memory = 2G" in refused.stdout
    assert value(project, "vm.memory") == 3 << 30
    project.vmctl("trust", "--yes")
    project.write("vmctl.conf", "[vm]\nmemory = 8G\n")
    assert value(project, "vm.memory") == 2 << 30
    project.vmctl("config", "set", "vm.memory", "1G")
    assert value(project, "vm.memory") == 1 << 30
    project.vmctl("config", "set", "vm.memory")
    assert value(project, "vm.memory") == 2 << 30


def test_lists_add_up(home):
    project = home.project()
    project.vmctl("config", "set", "share.guest-only", "target, !.venv")
    in_force = value(project, "share.guest-only")
    assert {"node_modules", "target"} <= set(in_force) and ".venv" not in in_force


def test_a_file_as_people_save_it(home):
    text = (
        '\ufeff# mine\r\n[ VM ]\r\n  Memory =  2 GiB \r\nSUDO="No"\r\n[share]\r\nguest_only=x\r\n'
        "hide =\xa0a;\xa0b\r\n"
    )
    project = home.project(files={"vmctl.conf": text})
    project.vmctl("trust", "--yes")
    assert (value(project, "vm.memory"), value(project, "vm.sudo")) == (2 << 30, False)
    assert "x" in value(project, "share.guest-only")
    assert value(project, "share.hide")[-2:] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"[vm]\nmemory = lots\n", "like 512M or 4G"),
        (b"[vm]\nmemory = 4\n", "from 256M"),
        (b"[vm]\nmemory = 4G # big\n", "line of its own"),
        (b"[vm]\nmemroy = 4G\n", "vm.memory"),
        (b"[network]\nprofile = open\n", "none, registries, public"),
        (b"memory = 4G\n", "[group]"),
        ("[vm]\n".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_wrong_file_gets_cause_and_remedy(home, text, message):
    result = home.project(files={"vmctl.conf": text}).vmctl("trust", "--yes", check=False)
    assert result.returncode == 1
    assert "vmctl.conf" in result.stderr and message in result.stderr


def test_settings_shape_the_machine_and_the_disk_grows(home):
    project = home.project(files={"vmctl.conf": "[vm]\ncpus=1\nmemory=512M\ndisk=2G\nsudo=no\n"})
    project.vmctl("trust", "--yes")
    probe = "nproc; free -m | awk '/Mem/{print $2}'; df -m ~ | awk 'END{print $2}'"
    cpus, memory, disk = map(int, project.guest(probe + "; touch ~/kept").stdout.split())
    assert cpus == 1 and 400 < memory <= 512 and 1800 < disk <= 2048
    assert project.guest("sudo -n true", check=False).returncode != 0

    project.vmctl("config", "set", "vm.sudo", "true")
    assert "vmctl stop" in project.vmctl("config", "set", "vm.disk", "3G").stderr
    project.vmctl("stop")
    assert 2800 < int(project.guest(probe + "; sudo -n cat ~/kept").stdout.split()[2]) <= 3072
