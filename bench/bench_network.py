"""Network

The same Python client runs in vmctl's guest and in the stock VM, whose network is slirp, against
mock servers on the host, and times itself. Passed-through TCP is one connection in one direction.
For opened TLS the gateway ends the guest's TLS, reads the HTTP, and speaks TLS to the server;
through slirp the guest speaks TLS to the server itself. The guest's cipher bounds both: the gateway
chooses AES-128-GCM, and the server AES-256-GCM. **A bare tap** is a second guest of vmctl's whose
firewall has been emptied, with the servers at the far end of its tap.
"""

import shlex
import socket

import mocks
from framework import BYTES_PER_SECOND, Bench, Way
from guest_client import GuestClient
from home import Folder
from namespace import guests_namespace

CONNECTIONS = 1000
TAP_ADDRESS = "198.18.0.1"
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

    bare = bench.home.project()
    inside = bench.cleanup.enter_context(guests_namespace(bare))
    inside("nft flush ruleset")
    for port, serve in ((SINK_PORT, sink), (SOURCE_PORT, source)):
        bench.cleanup.callback(inside.make(mocks.TcpServer, TAP_ADDRESS, port, serve).close)

    def compare(title: str, mode: str, port: int, mebibytes: int, target: float) -> None:
        size = (4 if bench.smoke else mebibytes) << 20

        def client(address: str) -> list[str]:
            return ["python3", "-c", CLIENT, mode, address, str(port), str(size)]

        def in_vm(folder: Folder, address: str) -> float:
            return size / float(folder.vmctl("exec", "--", *client(address)).stdout)

        def in_stock() -> float:
            command = bench.stock.ssh(shlex.join(client(site.address)))
            return size / float(project.run(*command).stdout)

        others = [Way("slirp", in_stock, target=target, runs=3)]
        if port != 443:
            others.append(Way("a bare tap", lambda: in_vm(bare, TAP_ADDRESS), target=0.8))
        ours = Way("vmctl", lambda: in_vm(project, site.address))
        bench.compare(title, ours, *others, unit=BYTES_PER_SECOND, runs=5)

    compare("Passed-through TCP, out of the guest", "send", SINK_PORT, 256, 2)
    compare("Passed-through TCP, into the guest", "receive", SOURCE_PORT, 256, 2)
    compare("Opened TLS, out of the guest", "send", 443, 16, 1)
    compare("Opened TLS, into the guest", "receive", 443, 16, 1)

    bench.note(
        "The gateway splices the bytes and copies none, but its second TCP connection needs "
        "processor time, which on two cores the guest and the server also want."
    )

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
