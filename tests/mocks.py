"""A small internet inside the tests' sealed namespace: DNS, a certificate authority, and servers.

with Internet() as internet:
    internet.trust(home)                      # before the VM starts
    site = internet.site("api.test")          # HTTP on 80 and HTTPS on 443
    site.routes["/hello"] = lambda request: request.reply(200, "hi")
    ...
    assert site.requests[-1].headers["Authorization"] == ...
"""

import base64
import contextlib
import datetime
import gzip
import hashlib
import http.server
import ipaddress
import itertools
import json
import os
import select
import socket
import socketserver
import ssl
import struct
import subprocess
import tempfile
import threading
import urllib.parse
from dataclasses import dataclass
from email.message import Message

import h2.config
import h2.connection
import h2.events
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import sealed

# Routed to this namespace without being addresses of an interface, so vmctl takes them for others'.
NETWORKS = {"public": "44.1.0.0/16", "private": "10.44.0.0/16", "link-local": "169.254.44.0/24"}
BLOCK = bytes(range(256)) * 1024


class Authority:
    def __init__(self, name="Mock authority"):
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        usage = x509.KeyUsage(*[False] * 5, True, True, False, False)
        self.pem = self._sign(
            self._name, self._key, (x509.BasicConstraints(True, None), True), (usage, True)
        )

    def _sign(self, subject, key, *extensions):
        now = datetime.datetime.now(datetime.UTC)
        day = datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number()
        )
        builder = builder.not_valid_before(now - day).not_valid_after(now + day)
        for extension, critical in (
            *extensions,
            (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False),
        ):
            builder = builder.add_extension(extension, critical)
        certificate = builder.sign(self._key, hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM).decode()

    def context(self, names, address):
        """For a server of these names at this address."""
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, names[0])])
        others = [*map(x509.DNSName, names), x509.IPAddress(ipaddress.ip_address(address))]
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile("wb", buffering=0) as file:
            file.write(
                self._sign(subject, key, (x509.SubjectAlternativeName(others), False)).encode()
                + key.private_bytes(
                    serialization.Encoding.PEM,
                    serialization.PrivateFormat.PKCS8,
                    serialization.NoEncryption(),
                )
            )
            context.load_cert_chain(file.name)
        return context


class _Server(socketserver.ThreadingMixIn, socketserver.TCPServer):
    allow_reuse_address = daemon_threads = True
    block_on_close = False
    request_queue_size = 4096

    def __init__(self, address, port, serve, kind):
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.socket_type = kind
        super().__init__((address, port), lambda peer, where, _: serve(peer, where))
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Being cut off is what the tests do to these servers."""

    def close(self):
        self.shutdown()
        self.server_close()


class TcpServer(_Server):
    """Calls serve(socket) for each connection, on a thread. By default it echoes."""

    def __init__(self, address, port, serve=None):
        self.connections = 0

        def count_and_serve(peer, _):
            self.connections += 1
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            (serve or echo)(peer)

        super().__init__(address, port, count_and_serve, socket.SOCK_STREAM)
        self.port = self.server_address[1]


class UdpServer(_Server):
    """Replies to each datagram with answer(bytes). By default it echoes."""

    get_request = socketserver.UDPServer.get_request
    server_activate = socketserver.UDPServer.server_activate
    shutdown_request = socketserver.UDPServer.shutdown_request
    close_request = socketserver.UDPServer.close_request
    max_packet_size = 4096

    def __init__(self, address, port, answer=bytes):
        self.datagrams = []

        def serve(request, where):
            self.datagrams.append(request[0])
            request[1].sendto(answer(request[0]), where)

        super().__init__(address, port, serve, socket.SOCK_DGRAM)


def echo(peer):
    while data := peer.recv(1 << 18):
        peer.sendall(data)


class DnsServer(UdpServer):
    """Knows `records`, a list of addresses by name, and notes in `names` what it is asked."""

    def __init__(self, address="127.0.0.53"):
        self.records = {}
        self.names = []
        super().__init__(address, 53, self._answer)

    def _answer(self, query):
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode().lower())
            at += 1 + length
        name = ".".join(labels)
        self.names.append(name)
        (kind,) = struct.unpack_from("!H", query, at + 1)
        addresses = [ipaddress.ip_address(text).packed for text in self.records.get(name, [])]
        answers = [
            struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(address)) + address
            for address in addresses
            if len(address) == {1: 4, 28: 16}.get(kind)
        ]
        flags = 0x8180 if name in self.records else 0x8183
        head = query[:2] + struct.pack("!HHHHH", flags, 1, len(answers), 0, 0)
        return head + query[12 : at + 5] + b"".join(answers)


@dataclass
class Seen:
    method: str
    path: str
    headers: Message
    tls: bool


class Request(http.server.BaseHTTPRequestHandler):
    """What a route is called with: command, path, headers, and the methods below."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def _dispatch(self):
        tls = isinstance(self.connection, ssl.SSLSocket)
        self.server.requests.append(Seen(self.command, self.path, self.headers, tls))
        routes = self.server.routes
        prefix = max((each for each in routes if self.path.startswith(each)), key=len)
        routes[prefix](self)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _dispatch

    def pieces(self):
        """The request's body, as it arrives."""
        if self.headers["Transfer-Encoding"] == "chunked":
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()
        left = int(self.headers["Content-Length"] or 0)
        while left and (piece := self.rfile.read1(min(left, 1 << 18))):
            left -= len(piece)
            yield piece

    def body(self):
        return b"".join(self.pieces())

    def reply(self, status, body=b"", headers=None):
        """The body is text, bytes, a dict for JSON, or an iterator of bytes to send in chunks."""
        headers = dict(headers or {})
        if isinstance(body, dict):
            body = json.dumps(body)
            headers.setdefault("Content-Type", "application/json")
        body = body.encode() if isinstance(body, str) else body
        if isinstance(body, bytes):
            headers["Content-Length"] = len(body)
        chunked = "Content-Length" not in headers
        self.send_response(status)
        for name, value in {
            **headers,
            **({"Transfer-Encoding": "chunked"} if chunked else {}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        for piece in [body] if isinstance(body, bytes) else itertools.chain(body, [b""]):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)


def _describe(request):
    digest, size = hashlib.sha256(), 0
    for piece in request.pieces():
        digest.update(piece)
        size += len(piece)
    seen = {"method": request.command, "path": request.path, "headers": dict(request.headers)}
    request.reply(200, {**seen, "size": size, "sha256": digest.hexdigest()})


def _send_bytes(request):
    size = int(request.path.rsplit("/", 1)[1])
    pieces = (BLOCK[: size - sent] for sent in range(0, size, len(BLOCK)))
    request.reply(200, pieces, {"Content-Length": size})


def _echo_websocket(request):
    """Greets with the handshake's Authorization, and then echoes every frame."""
    key = request.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
    request.wfile.write(
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        f"Sec-WebSocket-Accept: {accept}\r\n\r\n".encode()
    )
    request.close_connection = True
    first, payload = 0x81, (request.headers["Authorization"] or "").encode()
    while True:
        size = len(payload)
        if size < 126:
            length = bytes([size])
        else:
            length = (
                struct.pack("!BH", 126, size) if size < 65536 else struct.pack("!BQ", 127, size)
            )
        request.wfile.write(bytes([first]) + length + payload)
        if first == 0x88:
            return
        first, size = request.rfile.read(2)
        size &= 0x7F
        if size >= 126:
            size = int.from_bytes(request.rfile.read(2 if size == 126 else 8), "big")
        mask = itertools.cycle(request.rfile.read(4))
        payload = bytes(byte ^ next(mask) for byte in request.rfile.read(size))


def _echo_http2(peer):
    connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
    connection.initiate_connection()
    tokens = {}
    while data := peer.recv(1 << 16):
        for event in connection.receive_data(data):
            if isinstance(event, h2.events.RequestReceived):
                tokens[event.stream_id] = dict(event.headers).get(b"authorization", b"")
                head = [(":status", "200"), ("content-type", "application/grpc")]
                connection.send_headers(event.stream_id, head)
            elif isinstance(event, h2.events.DataReceived):
                connection.send_data(event.stream_id, event.data)
                connection.acknowledge_received_data(len(event.data), event.stream_id)
            elif isinstance(event, h2.events.StreamEnded):
                connection.send_headers(event.stream_id, [("seen", tokens[event.stream_id])], True)
        peer.sendall(connection.data_to_send())


def git_route(folder, credentials=None):
    """Serves the bare repositories in folder; with credentials, only to that USER:PASSWORD."""

    def serve(request):
        body = request.body()
        expected = credentials and "Basic " + base64.b64encode(credentials.encode()).decode()
        if expected and request.headers["Authorization"] != expected:
            return request.reply(401, "", {"WWW-Authenticate": 'Basic realm="git"'})
        path, _, query = request.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers["Git-Protocol"] or "",
            "REMOTE_USER": "test",
            "REQUEST_METHOD": request.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": request.headers["Content-Type"] or "",
        }
        if request.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        output = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        head, _, content = output.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return request.reply(int(headers.pop("Status", "200")[:3]), content, headers)

    return serve


class Site:
    """A web server. `routes` maps the start of a path to a function of a Request.

    It comes with "/", which describes the request in JSON, "/bytes/N" and "/websocket".
    """

    def __init__(self, address, context, http_port=80, https_port=443):
        self.address = address
        self.requests = []
        self.routes = {"/": _describe, "/bytes/": _send_bytes, "/websocket": _echo_websocket}

        def serve_tls(peer):
            with context.wrap_socket(peer, server_side=True) as secured:
                Request(secured, ("", 0), self)

        self._servers = [
            TcpServer(address, http_port, lambda peer: Request(peer, ("", 0), self)),
            TcpServer(address, https_port, serve_tls),
        ]

    @property
    def connections(self):
        return sum(server.connections for server in self._servers)

    def close(self):
        for server in self._servers:
            server.close()


class Proxy(TcpServer):
    """A company's proxy: wants a password, and has its own `addresses` for names."""

    def __init__(self, address, credentials):
        self.addresses = {}
        self.requests = []
        self._expected = "Basic " + base64.b64encode(credentials.encode()).decode()
        super().__init__(address, 0, self._serve)
        self.url = f"http://{urllib.parse.quote(credentials, safe=':')}@{address}:{self.port}"

    def _serve(self, peer):
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            head += peer.recv(1) or b"\r\n\r\n"
        method, target, _ = head.decode().split(" ", 2)
        self.requests.append(f"{method} {target}")
        if f"Proxy-Authorization: {self._expected}\r\n" not in head.decode():
            return peer.sendall(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
        url = urllib.parse.urlsplit(f"//{target}" if method == "CONNECT" else target)
        with socket.create_connection((self.addresses[url.hostname], url.port or 80)) as server:
            if method == "CONNECT":
                peer.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                server.sendall(head.replace(f"http://{url.netloc}".encode(), b"", 1))
            other = {peer: server, server: peer}
            while True:
                source = select.select(list(other), [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return None
                other[source].sendall(data)


class Internet(contextlib.ExitStack):
    """Owns the mocks that it makes, and is the resolver of the sealed namespace."""

    def __init__(self):
        super().__init__()
        sealed.require()
        for network in NETWORKS.values():
            subprocess.run(["ip", "route", "replace", "local", network, "dev", "lo"], check=True)
        self._unused = {kind: ipaddress.ip_network(net).hosts() for kind, net in NETWORKS.items()}
        self.authority = Authority()
        self.dns = self.own(DnsServer())

    def own(self, server):
        self.callback(server.close)
        return server

    def trust(self, home):
        """Has the user's host trust the mocks' authority, as it would a company's."""
        home.env["SSL_CERT_FILE"] = str(home.write("mock-authority.pem", self.authority.pem))

    def host(self, *names, kind="public"):
        """A new address, which these names resolve to."""
        address = str(next(self._unused[kind]))
        self.dns.records.update({name: [address] for name in names})
        return address

    def site(self, *names, kind="public", authority=None, **ports):
        address = self.host(*names, kind=kind)
        context = (authority or self.authority).context(names, address)
        return self.own(Site(address, context, **ports))

    def tcp(self, address, port, serve=None):
        return self.own(TcpServer(address, port, serve))

    def http2_only(self, name):
        """A server like gRPC's: it echoes each piece at once, and Authorization in a trailer."""
        address = self.host(name)
        context = self.authority.context([name], address)
        context.set_alpn_protocols(["h2"])
        return self.tcp(address, 443, lambda peer: _echo_http2(context.wrap_socket(peer, True)))
