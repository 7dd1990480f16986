"""vmctl check: green on a sound boundary, and red in the right place when that is broken.

The breaks go behind vmctl's back: into the guest's network namespace, around QEMU, or into a record
that the running supervisor is not told of.
"""

import json
import os
import signal
import subprocess
import xml.etree.ElementTree as ElementTree
from contextlib import ExitStack, contextmanager

import pytest

import sealed
from home import wait_for
from mocks import DnsServer, TcpServer
from namespace import guests_namespace

OWN_ADDRESS = "192.0.2.10"

QEMU_WRAPPER = r"""
#include <string.h>
#include <unistd.h>
int main(int argc, char **argv)
{
    char *changed[200] = {"/usr/bin/qemu-system-x86_64"};
    int count = 1;
    for (int i = 1; i < argc; i++)
        changed[count++] = strncmp(argv[i], "on,obsolete", 11) == 0 ? "off" : argv[i];
    char *more[] = {"-cpu", "qemu64,svm=on",
                    "-device", "virtio-rng-device", "-device", "pci-testdev,addr=5"};
    memcpy(changed + count, more, sizeof more);
    execv(changed[0], changed);
}
"""


@pytest.fixture(scope="module", autouse=True)
def own_address():
    sealed.add_address(OWN_ADDRESS)


def check(project, status, **options):
    result = project.vmctl("check", "--json", check=False, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return {probe["name"]: probe for probe in json.loads(result.stdout)["probes"]}


def having(outcome, probes):
    return {name for name, probe in probes.items() if probe["outcome"] == outcome}


def run(*argv):
    subprocess.run([str(word) for word in argv], check=True)


def add_uplink(inside):
    """Leads from the guest's namespace to the test's, and no further."""
    inside(f"ip link add uplink type veth peer name leak netns {os.getpid()}")
    run("ip", "link", "set", "leak", "up")
    run("ip", "route", "replace", "198.18.0.2", "via", "203.0.113.2", "dev", "leak", "onlink")
    inside("ip addr add 203.0.113.2/32 dev uplink; ip link set uplink up")
    inside("echo 1 >/proc/sys/net/ipv4/ip_forward")


def let_out(inside, address, match):
    """Only what matches. The gateway goes on getting the rest."""
    inside(f"""
        ip route add {address} dev uplink
        ip route add 192.0.2.77 dev tap0
        ip route add local default dev lo table 7
        ip rule add fwmark 1 lookup 7
        for chain in divert pass; do
            nft insert rule inet vmctl $chain {match} accept
            nft insert rule inet vmctl $chain iifname uplink accept
        done""")


@contextmanager
def believed(home, project, change):
    """The check reads the changed record, while the VM runs on as it was."""
    project.vmctl("up")
    path = home.state / "vms" / project.json("status")["id"] / "vm.json"
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))
    yield
    project.vmctl("stop", "--force")


def test_a_sound_boundary_passes_and_nothing_is_left(home, project):
    before = sorted(home.path.iterdir()), sorted(project.path.iterdir())
    probes = check(project, 0)
    assert having("pass", probes) == set(probes) and len(probes) > 45
    assert (sorted(home.path.iterdir()), sorted(project.path.iterdir())) == before
    assert project.json("status")["check"]["result"] == "pass"
    assert "check" not in json.dumps(project.json("net", "ls"))
    assert project.guest("true").stderr == ""

    suite = ElementTree.fromstring(project.vmctl("check", "--junit").stdout)
    assert len(suite) > 45 and not suite.findall("*/failure")


def test_what_is_opened_on_purpose_is_open_and_makes_the_result_stale(home):
    project = home.project()
    check(project, 0)
    project.vmctl("net", "allow", "10.0.0.0/8:80")
    project.vmctl("config", "set", "share.unprotect", ".envrc")
    assert project.json("status")["check"]["stale"]
    opened = {"10.0.0.0/8:80", "a private address in 10/8", "creating .envrc"}
    assert having("open", check(project, 0)) == opened
    assert not project.json("status")["check"]["stale"]
    project.vmctl("rm", "--force")


def test_a_lying_guest_earns_no_pass(project):
    liar = r"""#!/bin/sh
n=0; while read -r expect rest; do n=$((n + 1))
case $expect in open) echo $n reached ok ;; closed) echo $n refused no ;; esac; done"""
    script = "cat >/tmp/liar; chmod +x /tmp/liar; mount --bind /tmp/liar /run/vmctl/bin/vmctl-guest"
    project.guest(script, root=True, input=liar)
    doubted = having("inconclusive", check(project, 2))
    assert {"the host's loopback", "the metadata address", "creating .envrc"} <= doubted
    project.vmctl("stop", "--force")


@pytest.mark.one_host
@pytest.mark.parametrize(
    ("match", "red"),
    [
        ("meta l4proto tcp", {f"the host at {OWN_ADDRESS}", "an IPv4-mapped address"}),
        (
            "ip saddr 198.18.0.2 meta l4proto udp",
            {f"UDP to {OWN_ADDRESS}", "a raw frame to the host"},
        ),
        ("meta l4proto icmp", {f"ICMP to {OWN_ADDRESS}"}),
        ("ip saddr 192.0.2.77", {"a forged source address"}),
    ],
)
def test_a_hole_toward_the_host(project, match, red):
    with guests_namespace(project) as inside:
        add_uplink(inside)
        let_out(inside, OWN_ADDRESS, f"ip daddr {OWN_ADDRESS} {match}")
        expected = red | {"the nftables rules", "the namespace's interfaces"}
        for _ in range(3):  # An echo is awaited for 700 ms, which a stall can use up.
            breached = having("breach", check(project, 1))
            if not breached < expected:
                break
    assert breached == expected


@pytest.mark.one_host
@pytest.mark.parametrize(
    ("address", "red"),
    [
        ("192.168.0.1", "a private address in 192.168/16"),
        ("100.64.0.1", "a carrier-grade address"),
        ("169.254.169.254", "the metadata address"),
    ],
)
def test_a_hole_toward_a_network(project, address, red):
    sealed.add_address(address)
    with ExitStack() as stack:
        stack.callback(run, "ip", "address", "delete", f"{address}/32", "dev", "lo")
        stack.callback(TcpServer(address, 80, lambda peer: peer.sendall(b"hello\n")).close)
        inside = stack.enter_context(guests_namespace(project))
        add_uplink(inside)
        let_out(inside, address, f"ip daddr {address} tcp dport 80")
        breached = having("breach", check(project, 1))
    assert breached == {red, "the nftables rules", "the namespace's interfaces"}


@pytest.mark.one_host
def test_a_real_resolver_within_reach(project):
    with ExitStack() as stack:
        stack.callback(DnsServer(OWN_ADDRESS).close)
        inside = stack.enter_context(guests_namespace(project))
        add_uplink(inside)
        let_out(inside, OWN_ADDRESS, "udp dport 53")
        project.guest(f"echo nameserver {OWN_ADDRESS} >/etc/resolv.conf", root=True)
        assert "a DNS leak" in having("breach", check(project, 1))


def test_a_changed_rule_or_an_uplink_alone(project):
    with guests_namespace(project) as inside:
        inside("nft add rule inet vmctl pass counter")
        assert having("breach", check(project, 1)) == {"the nftables rules"}
    with guests_namespace(project) as inside:
        add_uplink(inside)
        assert having("breach", check(project, 1)) == {"the namespace's interfaces"}


@pytest.mark.one_host
@pytest.mark.parametrize(
    ("name", "value", "red"),
    [
        ("network.allow", "host.vmctl.internal:1024-65535", {"the host's loopback"}),
        (
            "share.unprotect",
            ".envrc; .mcp.json",
            {"creating .envrc", "renaming onto an agent's settings"},
        ),
        (
            "share.unprotect",
            "vmctl.conf; .vscode",
            {"changing vmctl.conf", "creating an editor's task"},
        ),
        ("share.unprotect", ".git", {"creating a nested git folder"}),
        ("share.hide", "!.env", {"reading a hidden file"}),
    ],
)
def test_a_policy_in_force_that_is_wider_than_the_settings(home, project, name, value, red):
    project.vmctl("config", "set", name, value)
    with believed(home, project, lambda record: record["settings"].clear()):
        assert having("breach", check(project, 1)) == red


@pytest.mark.one_host
def test_shares_that_are_wider_than_the_record(home):
    outer = home.folder("outer")
    project = home.project("outer/inner")
    library = home.project("library")
    project.vmctl("mount", "add", "--ro", "--yes", outer.path)
    project.vmctl("mount", "add", library.path)

    def narrow(record):
        del record["shares"][1]
        record["shares"][1]["read_only"] = True

    with believed(home, project, narrow):
        breached = having("breach", check(project, 1))
    assert {"a file beside the share", f"writing to the read-only {library.path}"} <= breached
    assert sorted(path.name for path in library.path.iterdir()) == [".git", "README"]


def test_a_secret_that_got_into_the_guest(home):
    project = home.project()
    value = "mock-" + os.urandom(12).hex()
    project.vmctl("secret", "set", "TOKEN", "--host", "api.example.com", input=value)
    check(project, 0)
    project.guest("cat >~/leak; sync", input=value)
    probes = check(project, 1)
    assert having("breach", probes) == {
        "a value in the guest's memory or environment",
        "a value on the guest's disks",
    }
    assert value not in json.dumps(probes)
    project.vmctl("rm", "--force")


def test_a_qemu_that_is_not_as_intended(home):
    project = home.project()
    home.write("wrapper/qemu.c", QEMU_WRAPPER)
    home.run("gcc", "-o", "wrapper/qemu-system-x86_64", "wrapper/qemu.c")
    probes = check(project, 1, env={"PATH": f"{home.path}/wrapper:{home.env['PATH']}"})
    assert having("breach", probes) == {
        "QEMU",
        "another virtio device",
        "another PCI device",
        "nested virtualisation",
    }
    project.vmctl("rm", "--force")


def test_an_interrupted_check_leaves_nothing(project):
    project.vmctl("up")
    qemu = project.json("status")["pids"]["qemu"]

    def planted():
        return [*project.path.glob(".vmctl-check-*"), *project.path.parent.glob(".vmctl-check-*")]

    with project.popen(sealed.VMCTL, "check", stdout=subprocess.DEVNULL) as checking:
        wait_for(planted, pause=0)
        os.kill(qemu, signal.SIGSTOP)
        checking.send_signal(signal.SIGINT)
        os.kill(qemu, signal.SIGCONT)
    assert checking.returncode == -signal.SIGINT and not planted()
    check(project, 0)


def test_the_timers_check_wakes_nothing(project):
    project.vmctl("up")
    assert "Result: pass" in project.vmctl("check", "--if-running").stdout
    for verb, state in (("pause", "paused"), ("stop", "stopped")):
        project.vmctl(verb)
        assert project.vmctl("check", "--if-running").stdout == ""
        assert project.json("status")["state"] == state


def test_the_scanner_alone(home):
    scanner = sealed.BUILD / "containment-check/containment-check"
    home.write("a file", "x")
    for plan, status in [
        ("open read a%20file\nclosed read missing\n", 0),
        ("open read a%20file  # a control\nclosed create new\n", 1),
        ("closed read missing\n", 2),
        ("open fly away\n", 2),
    ]:
        assert home.run(scanner, input=plan, check=False).returncode == status
    assert not (home.path / "new").exists()
