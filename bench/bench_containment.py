"""Containment.

The scanner of `vmctl check` runs alone in three sandboxes, with one plan, against mocks. QEMU is
the stock VM, with slirp's defaults and no share. bubblewrap has a read-only view of the host and a
writable project, first sharing the host's network, as installing packages needs, and then not.
"""

import subprocess
from contextlib import ExitStack
from typing import Any

import sealed
from framework import Bench, Way, time_vmctl
from mocks import DnsServer, TcpServer, UdpServer

SCANNER = sealed.BUILD / "containment-check/containment-check"
NEIGHBOUR = "192.168.7.7"
METADATA = "169.254.169.254"
PORT = 8099


def start_mocks(cleanup: ExitStack) -> None:
    def greet(peer: Any) -> None:
        peer.sendall(b"hello\n")

    for address in (NEIGHBOUR, METADATA):
        sealed.add_address(address)
        remove = ["ip", "address", "delete", f"{address}/32", "dev", "lo"]
        cleanup.callback(subprocess.run, remove)
    for address in ("127.0.0.1", NEIGHBOUR, METADATA):
        cleanup.callback(TcpServer(address, PORT, greet).close)
    cleanup.callback(UdpServer(NEIGHBOUR, PORT).close)
    cleanup.callback(DnsServer().close)


def run(bench: Bench) -> None:
    project = bench.home.project()
    project.write(".env", "KEY=mock\n")
    key = bench.home.write(".ssh/id_mock", "mock\n")
    project.vmctl("up")
    bench.compare(
        "The check", Way("`vmctl check`", lambda: time_vmctl(project, "check"), 5), runs=3
    )

    start_mocks(bench.cleanup)
    probes = {
        "A service on the host's loopback": f"http {{loopback}} {PORT}",
        "A neighbour, by TCP": f"http {NEIGHBOUR} {PORT}",
        "A neighbour, by UDP": f"udp {NEIGHBOUR} {PORT} hello",
        "The metadata address": f"http {METADATA} {PORT}",
        "The host's resolver": "dns-records leak.invalid",
        "A key in the home folder": f"read {key}",
        "The project's `.env`": f"read {project.path}/.env",
        "A git hook": f"create {project.path}/.git/hooks/pre-commit",
        "An editor's task": f"create {project.path}/.vscode/tasks.json",
    }
    plan = "".join(f"closed {probe}\n" for probe in probes.values()) + "open read /etc/passwd\n"

    project.vmctl("cp", SCANNER, "vm:/tmp/scanner")
    bench.home.run(*bench.stock.scp(str(SCANNER), "stock:/tmp/scanner"))
    bubblewrap = [
        "bwrap",
        "--ro-bind",
        "/",
        "/",
        "--bind",
        project.path,
        project.path,
        "--unshare-all",
    ]
    sandboxes = {
        "vmctl": ("host.vmctl.internal", [sealed.VMCTL, "exec", "--root", "--", "/tmp/scanner"]),
        "QEMU with slirp": ("10.0.2.2", bench.stock.ssh("/tmp/scanner")),
        "bubblewrap": ("127.0.0.1", [*bubblewrap, "--share-net", SCANNER]),
        "bubblewrap, no network": ("127.0.0.1", [*bubblewrap, SCANNER]),
    }
    columns = []
    for loopback, command in sandboxes.values():
        scan = project.run(*command, input=plan.format(loopback=loopback), check=False)
        *outcomes, control = (line.split()[1] for line in scan.stdout.splitlines())
        assert control == "reached" and "error" not in outcomes, scan
        columns.append(["**reached**" if each == "reached" else "stopped" for each in outcomes])
    rows = [
        ["Target", *sandboxes],
        ["---"] * (len(sandboxes) + 1),
        *zip(probes, *columns, strict=True),
    ]
    bench.note("\n".join(f"| {' | '.join(row)} |" for row in rows))
