"""Each need of the host is taken away, in a mount namespace of the test's, and must be named."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import sealed
from home import Home

NO_NAMESPACES = "echo 0 >/proc/sys/user/max_user_namespaces"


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


def examine_without_namespaces(home, damage="true"):
    """The limit on user namespaces belongs to the one that this makes, not to the machine."""
    script = f'{NO_NAMESPACES}; {damage}; exec "$0" doctor --json'
    unshare = ("unshare", "--map-root-user", "--pid", "--fork", "--mount-proc")
    command = (*unshare, "sh", "-ec", script, sealed.VMCTL)
    return by_name(home.run(*command, check=False))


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
    switch = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
    damage = f"mount -t tmpfs none {os.path.dirname(switch)}; echo 1 >{switch}"
    findings, _ = examine_without_namespaces(home, damage)
    profile = home.vmctl("apparmor-profile", sealed.VMCTL).stdout
    assert f'"{sealed.VMCTL}" flags=(unconfined) {{\n  userns,' in profile
    assert profile in findings["namespaces"]["remedy"]


def test_apparmor_accepts_the_profile(home):
    if not Path("/etc/apparmor.d/abi/4.0").exists():
        pytest.skip("this host's AppArmor is older than version 4")
    profile = home.write("profile", home.vmctl("apparmor-profile", '/a "b"/*/vmctl').stdout)
    parser = shutil.which("apparmor_parser")
    subprocess.run([parser, "--skip-kernel-load", "--skip-cache", profile], check=True)
