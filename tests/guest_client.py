"""A network client that stays running in a guest, since starting one there takes long.

As a program it reads one call a line, of the functions below. GuestClient is the
host's end: `client.fetch(url)` calls the guest's fetch().
"""

import hashlib
import http.client
import json
import os
import socket
import ssl
import subprocess
import sys
import time
import urllib.parse

TIMEOUT = 60
held = {}
context = None


def _tls():
    global context
    context = context or ssl.create_default_context()
    return context


def _connect(url, address=None, server_name=None, again=True):
    """Connects to address, if given, but speaks as if to the URL's host."""
    tls = url.scheme == "https" and _tls()  # slow the first time, and a refusal does not wait
    began = time.monotonic()
    plain = socket.create_connection(
        (address or url.hostname, url.port or {"http": 80, "https": 443}[url.scheme]), TIMEOUT
    )
    connection = http.client.HTTPConnection(url.netloc, timeout=TIMEOUT)
    if tls:
        try:
            plain = tls.wrap_socket(plain, server_hostname=server_name or url.hostname)
        except (ConnectionError, ssl.SSLEOFError):
            # A refused client that a stall keeps from speaking gets only a reset.
            if not again or time.monotonic() - began < 1.5:
                raise
            return _connect(url, address, server_name, again=False)
    connection.sock = plain
    return connection


def _begin(url, method="GET", headers=None, body=None, keep=None, **route):
    parts = urllib.parse.urlsplit(url)
    connection = held.get(keep) or _connect(parts, **route)
    if keep:
        held[keep] = connection
    issuer = parts.scheme == "https" and connection.sock.getpeercert()["issuer"][-1][0][1]
    connection.request(method, url.split(parts.netloc, 1)[1] or "/", body, headers or {})
    return connection.getresponse(), issuer


def fetch(url, *arguments, **options):
    """keep= names a connection to use again."""
    response, issuer = _begin(url, *arguments, **options)
    body = response.read()
    return {
        "status": response.status,
        "headers": dict(response.headers),
        "text": body[:100000].decode("latin-1"),
        "size": len(body),
        "sha256": hashlib.sha256(body).hexdigest(),
        "issuer": issuer,
    }


def stream(name, url, **options):
    held[name] = _begin(url, **options)[0]
    return held[name].status


def read_line(name):
    return held[name].readline().decode()


def dial(name, host, port):
    held[name] = socket.create_connection((host, port), TIMEOUT)


def say(name, text):
    """Sends text, if any, and returns the next that arrives."""
    if text:
        held[name].sendall(text.encode("latin-1"))
    return held[name].recv(65536).decode("latin-1")


def talk(host, port, text):
    dial("talk", host, port)
    with held["talk"]:
        return say("talk", text)


def send_datagram(host, port, text):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.settimeout(TIMEOUT)
        udp.connect((host, port))
        udp.send(text.encode("latin-1"))
        return udp.recv(4096).decode("latin-1")


def resolve(name):
    return sorted({found[4][0] for found in socket.getaddrinfo(name, None)})


def variable(name):
    return os.environ.get(name)


def echo_on_many(host, port, count):
    """How many of count connections, all open at once, echo. And how long that took."""
    import resource

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    address, began = (socket.gethostbyname(host), port), time.monotonic()
    peers = [socket.socket() for _ in range(count)]
    for peer in peers:
        peer.connect(address)
        peer.send(b"x")
    echoed = sum(peer.recv(1) == b"x" for peer in peers)
    seconds = time.monotonic() - began
    for peer in peers:
        peer.close()
    return echoed, seconds


def _main():
    for line in sys.stdin:
        name, arguments, options = json.loads(line)
        try:
            result = globals()[name](*arguments, **options)
        except (OSError, http.client.HTTPException) as error:
            result = {"status": None, "error": type(error).__name__, "text": str(error)}
        print(json.dumps(result), flush=True)


class GuestClient:
    """A failed call returns {"status": None, "error": its class's name}."""

    def __init__(self, project):
        import sealed

        with open(__file__) as source:
            command = (sealed.VMCTL, "exec", "--", "python3", "-c", source.read())
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = project.popen(*command, text=True, **pipes)

    def begin(self, function, *arguments, **options):
        print(json.dumps([function, arguments, options]), file=self._process.stdin, flush=True)

    def finish(self):
        return json.loads(self._process.stdout.readline())

    def __getattr__(self, function):
        def call(*arguments, **options):
            self.begin(function, *arguments, **options)
            return self.finish()

        return call

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()


if __name__ == "__main__":
    _main()
