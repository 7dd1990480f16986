"""Ports that cross between the loopbacks of the host and a real guest."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from subprocess import PIPE

import pytest

import sealed
from home import wait_for

# Echoes on one port for each way in which a server may be bound.
SERVERS = """
import socket, threading
def echo(client):
    with client:
        while data := client.recv(65536):
            client.sendall(data)
def serve(server):
    while True:
        threading.Thread(target=echo, args=[server.accept()[0]]).start()
for host, port in ("127.0.0.1", 7001), ("::1", 7002), ("0.0.0.0", 7003), ("127.0.0.1", 7004):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    server = socket.create_server((host, port), family=family)
    threading.Thread(target=serve, args=[server]).start()
"""


def states(project):
    return {row["guest"]: row["state"] for row in project.json("port", "ls")}


def echoed(host, port, data=b"hello"):
    """Sends data, half-closes, and returns all that comes back."""
    with socket.create_connection((host, port), timeout=60) as client:

        def send():
            client.sendall(data)
            client.shutdown(socket.SHUT_WR)

        threading.Thread(target=send).start()
        return client.makefile("rb").read()


def is_closed(port, host="127.0.0.1"):
    with socket.socket() as client:
        return client.connect_ex((host, port)) != 0


@contextmanager
def host_service(host, port):
    """A server that speaks first."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET

    def serve():
        while True:
            try:
                client, _ = server.accept()
            except OSError:
                return
            with client:
                client.sendall(b"service %d\n" % port)

    with socket.create_server((host, port), family=family) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield
        server.shutdown(socket.SHUT_RDWR)


def greeting(project, host, port):
    script = f"read -r line </dev/tcp/{host}/{port}; echo $line"
    return project.vmctl("exec", "--", "bash", "-c", script).stdout.strip()


@pytest.fixture(scope="module")
def serving(project):
    project.vmctl("exec", "--detach", "--", "python3", "-c", SERVERS)
    wait_for(lambda: len(states(project)) == 4)
    return project


def test_a_listener_is_offered_once_but_not_published(serving):
    assert states(serving)[7002] == "offered"
    assert "vmctl port add 7002" in serving.guest("true").stderr
    assert serving.guest("true").stderr == ""
    assert is_closed(7002)


def test_every_kind_of_server_answers_on_both_loopbacks_only(serving):
    serving.vmctl("port", "add", "7001", "7002", "17003:7003")
    for port in 7001, 7002, 17003:
        assert echoed("127.0.0.1", port) == echoed("::1", port) == b"hello"
    sealed.add_address("192.0.2.7")
    assert is_closed(7001, "192.0.2.7")


def test_large_and_many_streams_arrive_whole(serving):
    serving.vmctl("port", "add", "7001")
    large = os.urandom(20 << 20)
    assert echoed("127.0.0.1", 7001, large) == large
    messages = [b"%d" % number * 3000 for number in range(40)]
    with ThreadPoolExecutor(len(messages)) as pool:
        assert list(pool.map(lambda data: echoed("::1", 7001, data), messages)) == messages


def test_removing_a_port_cuts_its_connections(serving):
    serving.vmctl("port", "add", "17004:7004")
    with socket.create_connection(("127.0.0.1", 17004), timeout=60) as client:
        client.sendall(b"x")
        assert client.recv(1) == b"x"
        serving.vmctl("port", "rm", "7004")
        assert client.recv(1) == b""
    assert is_closed(17004) and states(serving)[7004] == "offered"


def test_a_taken_port_names_its_owner(home, serving):
    serving.vmctl("port", "add", "7001")
    other = home.project()
    refusal = other.vmctl("port", "add", "7001", check=False)
    assert (
        refusal.returncode == 1 and f"the VM '{serving.json('status')['name']}'" in refusal.stderr
    )
    with host_service("::1", 7100):
        assert "the user root" in other.vmctl("port", "add", "7100", check=False).stderr
    assert states(other) == {}
    other.vmctl("port", "add", "7100")
    assert states(other) == {7100: "stopped"}


@pytest.mark.parametrize("port", ["0", "65536", "80/udp", "1:2:3", "0.0.0.0:80", "", "80"])
def test_a_port_that_cannot_be_is_refused(serving, port):
    result = serving.vmctl("port", "add", port, check=False)
    assert result.returncode == 1 and ("not a TCP port" in result.stderr) == (port != "80")


def test_a_host_service_is_reached_only_while_it_is_granted(serving):
    with host_service("127.0.0.1", 7200), host_service("::1", 7201):
        assert greeting(serving, "host.vmctl.internal", 7200) == ""
        serving.vmctl("port", "add", "--from-host", "7200")
        for host in "127.0.0.1", "::1", "host.vmctl.internal":
            assert greeting(serving, host, 7200) == "service 7200"
        assert greeting(serving, "host.vmctl.internal", 7201) == ""

        taken = serving.vmctl("port", "add", "--from-host", "7201:7001", check=False)
        assert "port 7001 of the guest is taken" in taken.stderr
        serving.vmctl("port", "add", "--from-host", "7201:543")
        assert greeting(serving, "127.0.0.1", 543) == "service 7201"

        serving.vmctl("port", "rm", "--from-host", "7200", "7201")
        for host in "127.0.0.1", "host.vmctl.internal":
            assert greeting(serving, host, 7200) == ""
    assert "host.vmctl.internal:7200" in serving.vmctl("net", "log").stdout


def test_declared_ports_need_trust_persist_and_skip_throwaways(home):
    project = home.project(files={"vmctl.conf": "[ports]\npublish = 7300\n"})
    project.vmctl("up")
    assert is_closed(7300)
    project.vmctl("trust", "--yes")
    project.vmctl("port", "add", "7301")
    assert not is_closed(7300)
    project.vmctl("stop")
    assert is_closed(7300) and is_closed(7301)

    with project.popen(
        sealed.VMCTL, "run", "--", "sh", "-c", "echo up; cat", stdin=PIPE, stdout=PIPE
    ) as throwaway:
        assert throwaway.stdout.readline() == b"up\n"
        assert is_closed(7300) and is_closed(7301)
        throwaway.stdin.close()

    with host_service("127.0.0.1", 7300):
        assert "port 7300 of the host could not be opened" in project.guest("true").stderr
        assert states(project) == {7300: "failed", 7301: "open"}
    wait_for(lambda: states(project)[7300] == "open")
    project.vmctl("rm", "--force")
    assert is_closed(7300) and is_closed(7301)


def test_ports_come_back_after_hibernating_and_a_fork_publishes_none(serving):
    serving.vmctl("port", "add", "7001")
    serving.vmctl("port", "add", "--from-host", "7400")
    with host_service("127.0.0.1", 7400):
        serving.vmctl("hibernate")
        assert is_closed(7001)
        assert greeting(serving, "127.0.0.1", 7400) == "service 7400"
    assert echoed("127.0.0.1", 7001) == b"hello"
    serving.vmctl("fork", "twin")
    rows = serving.json("--vm", "twin", "port", "ls")
    assert [row["host"] for row in rows if "host" in row] == [7400]


@pytest.mark.one_host
def test_a_vm_that_is_made_anew_lists_just_what_listens(home):
    project = home.project()
    project.vmctl("up")
    project.vmctl("port", "add", "7300")
    assert states(project) == {7300: "open"} and not is_closed(7300)
    project.vmctl("rm", "--force")
    project.vmctl("up")
    assert states(project) == {} and is_closed(7300)
    project.vmctl("port", "add", "7300")
    assert states(project) == {7300: "open"} and not is_closed(7300)
