"""Network

The same Python client runs in vmctl's guest and in the stock VM, whose network is slirp, against
mock servers on the host, and times itself. Passed-through TCP is one connection in one direction.
For opened TLS the gateway ends the guest's TLS, reads the HTTP, and speaks TLS to the server;
through slirp the guest speaks TLS to the server itself. The guest's cipher bounds both: the gateway
chooses AES-128-GCM, and the server AES-256-GCM.
"""

import shlex
import socket

import mocks
import sealed
from framework import BYTES_PER_SECOND, Bench, Way
from guest_client import GuestClient

CONNECTIONS = 1000
SINK_PORT, SOURCE_PORT, ECHO_PORT = 7001, 7002, 7003

# Prints the seconds that it took to move `size` bytes. The certificate is not what is measured.
CLIENT = """
import socket, ssl, sys, time
mode, address, port, size = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
peer = socket.create_connection((address, port))
if port == 443:
    peer = ssl._create_unverified_context().wrap_socket(peer)
block = bytearray(1 << 18)
began = time.monotonic()
if mode == "send":
    if port == 443:
        peer.sendall(f"PUT /sink HTTP/1.1\\r\\nContent-Length: {size}\\r\\n\\r\\n".encode())
    for _ in range(size // len(block)):
        peer.sendall(block)
    if port != 443:
        peer.shutdown(socket.SHUT_WR)
    assert peer.recv(12) in (b"done", b"HTTP/1.1 200")
else:
    peer.sendall(f"GET /bytes/{size} HTTP/1.1\\r\\n\\r\\n".encode())
    while size > 0:
        count = peer.recv_into(block)
        assert count
        size -= count
print(time.monotonic() - began)
"""


def sink(peer: socket.socket) -> None:
    block = bytearray(1 << 20)
    while peer.recv_into(block):
        pass
    peer.sendall(b"done")


def source(peer: socket.socket) -> None:
    while True:
        peer.sendall(mocks.BLOCK)


def run(bench: Bench) -> None:
    internet = bench.cleanup.enter_context(mocks.Internet())
    internet.trust(bench.home)
    site = internet.site("bench.test")
    site.routes["/sink"] = lambda request: request.reply(200, str(sum(map(len, request.pieces()))))
    for port, serve in ((SINK_PORT, sink), (SOURCE_PORT, source), (ECHO_PORT, None)):
        internet.tcp(site.address, port, serve)
    project = bench.home.project()
    project.vmctl("net", "allow", f"{site.address}:7001-7003", f"GET|PUT {site.address}:443")

    def compare(title: str, mode: str, port: int, mebibytes: int, target: float) -> None:
        size = (4 if bench.smoke else mebibytes) << 20
        command = ["python3", "-c", CLIENT, mode, site.address, str(port), str(size)]

        def rate(*argv: object) -> float:
            return size / float(project.run(*argv).stdout)

        bench.compare(
            title,
            Way("vmctl", lambda: rate(sealed.VMCTL, "exec", "--", *command)),
            Way("slirp", lambda: rate(*bench.stock.ssh(shlex.join(command))), target=target),
            unit=BYTES_PER_SECOND,
            runs=3,
            warm_up=False,
        )

    compare("Passed-through TCP, out of the guest", "send", SINK_PORT, 64, 2)
    compare("Passed-through TCP, into the guest", "receive", SOURCE_PORT, 64, 2)
    compare("Opened TLS, out of the guest", "send", 443, 16, 1)
    compare("Opened TLS, into the guest", "receive", 443, 16, 1)

    with GuestClient(project) as guest:

        def open_many() -> float:
            echoed, seconds = guest.echo_on_many(site.address, ECHO_PORT, CONNECTIONS)
            assert echoed == CONNECTIONS
            return float(seconds)

        bench.compare(
            f"Opening {CONNECTIONS:,} connections, keeping all open, and an echo on each",
            Way("vmctl", open_many),
            runs=2,
            warm_up=False,
        )
