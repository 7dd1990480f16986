"""Each need of the host is taken away, in a mount namespace of the test's, and must be named."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import sealed
from home import Home

NO_NAMESPACES = "echo 0 >/proc/sys/user/max_user_namespaces"
AS_ON_UBUNTU = (
    "mount -t tmpfs none /proc/sys/kernel;"
    "echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
)


@pytest.fixture(scope="module")
def home():
    with Home(seeded=False) as made:
        yield made


def by_name(result):
    findings = {finding["name"]: finding for finding in json.loads(result.stdout)}
    failed = [name for name, finding in findings.items() if finding["result"] == "failed"]
    assert result.returncode == bool(failed), result.stderr
    return findings, failed


def examine(home, damage="true"):
    doctor = sealed.as_user([sealed.VMCTL, "doctor", "--json"], home.path)
    command = ["/usr/bin/unshare", "--mount", "sh", "-ec", f'{damage}; exec "$@"', "sh", *doctor]
    return by_name(subprocess.run(command, env=home.env, capture_output=True, timeout=120))


def without_namespaces(folder, verb, damage):
    """The limit on user namespaces belongs to the one that this makes, not to the machine."""
    script = f'{NO_NAMESPACES}; {damage}; exec "$0" {verb}'
    unshare = ("unshare", "--map-root-user", "--pid", "--fork", "--mount-proc")
    command = (*unshare, "sh", "-ec", script, sealed.VMCTL)
    return folder.run(*command, check=False)


def examine_without_namespaces(home, damage="true"):
    return by_name(without_namespaces(home, "doctor --json", damage))


def test_this_host_is_fit(home):
    findings, failed = examine(home)
    assert failed == []
    assert "QEMU" in findings["qemu"]["detail"]
    assert "To fix systemd:" in home.vmctl("doctor").stdout


@pytest.mark.parametrize(
    ("damage", "check", "remedy"),
    [
        ("mount --bind /dev/null /usr/bin/qemu-system-x86_64", "qemu", "qemu-system-x86"),
        ("mount -t tmpfs none /usr/share/qemu", "qemu", "qemu-system-x86"),
        ("mount -t tmpfs none /dev/net", "tap", "modprobe tun"),
        (f"mount --bind /dev/null {sealed.BUILD}/gateway/vmctl-firewall", "gateway", "install"),
        ("mount --bind /dev/null /usr/bin/qemu-img", "programs", "install qemu-utils"),
        ("mount --bind /dev/null /etc/subuid", "subordinate-ids", "usermod"),
        ('mount --bind -o ro "$HOME" "$HOME"', "state-folder", "VMCTL_HOME"),
    ],
)
def test_a_missing_need_is_named(home, damage, check, remedy):
    findings, failed = examine(home, damage)
    assert failed == [check]
    assert remedy in findings[check]["remedy"]


def test_no_user_namespaces(home):
    findings, failed = examine_without_namespaces(home)
    assert failed == ["namespaces"]
    assert "user.max_user_namespaces" in findings["namespaces"]["remedy"]


@pytest.mark.one_host
def test_apparmor_remedy(home):
    findings, _ = examine_without_namespaces(home, AS_ON_UBUNTU)
    profile = home.vmctl("apparmor-profile", sealed.VMCTL).stdout
    assert f'"{sealed.VMCTL}" flags=(unconfined) {{\n  userns,' in profile
    assert profile in findings["namespaces"]["remedy"]


@pytest.mark.one_host
def test_a_start_names_apparmor_and_runs_nothing(own_home):
    project = own_home.project()
    project.guest("true")
    project.vmctl("stop")
    refused = without_namespaces(project, "exec -- touch ran", AS_ON_UBUNTU)
    assert refused.returncode == 125 and not (project.path / "ran").exists()
    assert "AppArmor restricts user namespaces" in refused.stderr and "doctor" in refused.stderr


def test_apparmor_accepts_the_profile(home):
    if not Path("/etc/apparmor.d/abi/4.0").exists():
        pytest.skip("this host's AppArmor is older than version 4")
    profile = home.write("profile", home.vmctl("apparmor-profile", '/a "b"/*/vmctl').stdout)
    parser = shutil.which("apparmor_parser")
    subprocess.run([parser, "--skip-kernel-load", "--skip-cache", profile], check=True)
