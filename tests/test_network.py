"""The network policy, from a real guest against mocks. Each test has names of its own."""

import json
import os
import signal
import ssl
import subprocess
import threading
from pathlib import Path

import pytest

import mocks
import sealed
from guest_client import GuestClient
from home import wait_for

RESET = "ConnectionResetError"


@pytest.fixture(scope="module")
def project(home, internet):
    internet.trust(home)
    home.write(".npmrc", "\ufeffregistry = https://user:hush@mirror.test/npm\r\n")
    notifier = home.write("bin/notify-send", '#!/bin/sh\necho "$@" >> ~/notifications\n')
    notifier.chmod(0o755)
    home.env["PATH"] += f":{notifier.parent}"
    made = home.project()
    made.vmctl("up")
    yield made
    # One test kills the gateway. Any other death could have passed for a refusal.
    log = (home.state / "vms" / made.json("status")["id"] / "supervisor.log").read_text()
    assert log.count("starting it again") == log.count("killed by SIGKILL") <= 1, log
    assert "CRITICAL" not in log, log


@pytest.fixture(scope="module")
def guest(project):
    with GuestClient(project) as client:
        yield client


@pytest.fixture
def net(project):
    """Runs `vmctl net`, and afterwards leaves the VM with no rule."""
    yield lambda *arguments, **options: project.vmctl("net", *arguments, **options)
    for setting in ("allow", "ask", "deny", "profile"):
        project.vmctl("config", "set", f"network.{setting}")


def is_denied(response):
    return response["status"] == 403 and "X-Vmctl-Denied" in response["headers"]


def is_reset(result):
    return isinstance(result, dict) and result["error"] in (RESET, "BrokenPipeError")


def test_a_denial_says_why_and_its_remedy_works(project, internet, net):
    site = internet.site("first.test")

    def attempt():
        """A client that a stall keeps from speaking for two seconds gets only a reset."""
        result = project.guest("curl -sS --fail-with-body https://first.test/", check=False)
        return result.returncode not in (35, 55, 56) and result

    denied = wait_for(attempt)
    assert denied.returncode == 22
    assert "run on the host: vmctl net allow first.test" in denied.stdout
    assert "blocked first.test:443: no rule allows it" in denied.stderr
    assert "vmctl net allow first.test" in denied.stderr
    assert site.connections == 0 and "first.test" not in internet.dns.names

    net("allow", "first.test")
    allowed = project.guest("curl -fsS https://first.test/")
    assert json.loads(allowed.stdout)["method"] == "GET" and allowed.stderr == ""


def test_an_allowed_host_shows_its_own_certificate(guest, internet, net):
    internet.site("own.test")
    net("allow", "OWN.test.")
    assert guest.fetch("https://own.test/")["issuer"] == "Mock authority"
    assert guest.fetch("http://own.test/")["status"] == 200


def test_profiles(project, guest, internet, net):
    mirror = internet.site("mirror.test", kind="private")
    internet.site("anywhere.test")
    assert guest.fetch("https://mirror.test/npm/@a%2fb")["status"] not in (None, 502)
    assert mirror.requests[-1].path == "/npm/@a%2fb"
    assert is_denied(guest.fetch("https://mirror.test/npm/a", "PUT", body="{}"))
    assert is_denied(guest.fetch("https://anywhere.test/"))
    npmrc = project.guest('cat "$npm_config_globalconfig"; env').stdout
    assert "registry=https://mirror.test/npm/\n" in npmrc and "hush" not in npmrc

    project.vmctl("config", "set", "network.profile", "public")
    assert guest.fetch("https://anywhere.test/")["status"] == 200
    project.vmctl("config", "set", "network.profile", "none")
    seen = len(mirror.requests)
    assert is_denied(guest.fetch("https://mirror.test/npm/@a%2fb"))
    assert len(mirror.requests) == seen


def test_wildcards_ports_and_deny(guest, internet, net):
    site = internet.site("a.wild.test", "b.wild.test", "wild.test", "notwild.test")
    other_port = internet.tcp(site.address, 7000)
    net("allow", "*.wild.test")
    net("deny", "b.wild.test")
    assert "still forbids" in net("allow", "b.wild.test").stderr
    assert guest.fetch("https://a.wild.test/")["status"] == 200
    for name in ("b.wild.test", "wild.test", "notwild.test"):
        assert is_denied(guest.fetch(f"https://{name}/"))
    assert is_reset(guest.talk("a.wild.test", 7000, "hello")) and other_port.connections == 0
    net("allow", "a.wild.test:7000-7001")
    assert guest.talk("a.wild.test", 7000, "hello") == "hello"
    net("rm", "deny", "b.wild.test")
    assert guest.fetch("https://b.wild.test/")["status"] == 200


def test_a_server_that_speaks_first(guest, internet, net):
    def greet(peer):
        peer.sendall(b"220 ready\r\n")
        mocks.echo(peer)

    internet.tcp(internet.host("mail.test"), 25, greet)
    assert is_reset(guest.talk("mail.test", 25, ""))
    net("allow", "mail.test:25")
    guest.dial("mail", "mail.test", 25)
    assert guest.say("mail", "") == "220 ready\r\n"
    assert guest.say("mail", "HELO") == "HELO"
    assert "vmctl net allow mail.test:22" in guest.talk("mail.test", 22, "SSH-2.0-test\r\n")


def test_only_an_ssh_server_is_spared_the_rules_on_requests(guest, internet, net):
    def greet(banner):
        return lambda peer: (peer.sendall(banner), mocks.echo(peer))

    address = internet.host("both.test")
    internet.tcp(address, 22, greet(b"SSH-2.0-mock\r\n"))
    internet.tcp(address, 8080, greet(b"HTTP/1.1 400 No\r\n"))
    net("allow", "both.test:*")
    net("deny", "POST both.test")
    assert guest.talk("both.test", 22, "SSH-2.0-test\r\n").startswith("SSH-2.0-mock")
    assert "only HTTP and HTTPS" in guest.talk("both.test", 8080, "SSH-2.0-test\r\n")


def test_methods_and_paths(guest, internet, net):
    site = internet.site("paths.test")
    net("allow", "GET", "paths.test/open", "post,put paths.test/*/inbox")
    net("deny", "paths.test/open/secret")
    for method, path in (("GET", "/open/a?b=/.."), ("HEAD", "/open"), ("PUT", "/a/b/inbox")):
        assert guest.fetch(f"https://paths.test{path}", method, keep="paths")["status"] == 200
    assert [seen.path for seen in site.requests] == ["/open/a?b=/..", "/open", "/a/b/inbox"]

    for path in ("/opener", "/open/../x", "/open/%2e%2e/x", "/open//SECRET", "/open/%73ecret;a"):
        assert is_denied(guest.fetch(f"https://paths.test{path}", keep="paths")), path
    assert is_denied(guest.fetch("https://paths.test/open", body="an upload by another name"))
    refused = guest.fetch("https://paths.test/open", "DELETE")
    assert "vmctl net allow 'DELETE paths.test/open'" in refused["text"]
    assert len(site.requests) == 3
    guest.fetch("https://paths.test/open", headers={"X-HTTP-Method-Override": "DELETE"})
    assert "X-HTTP-Method-Override" not in site.requests[3].headers


def test_no_other_site_at_an_allowed_address(guest, internet, net):
    site = internet.site("front.test", "behind.test", "opened.test")
    site.routes["/away"] = lambda request: request.reply(302, "", {"Location": "//behind.test/"})
    net("allow", "front.test", "GET opened.test")
    assert is_denied(guest.fetch("https://behind.test/", address="front.test"))
    assert is_denied(guest.fetch("http://behind.test/", address="front.test"))
    assert is_denied(guest.fetch("https://opened.test/", headers={"Host": "behind.test"}))
    assert is_denied(guest.fetch("https://front.test/", address=site.address))
    assert site.requests == []
    assert guest.fetch("https://opened.test/away")["status"] == 302
    assert [seen.headers["Host"] for seen in site.requests] == ["opened.test"]


def test_a_name_split_over_tls_records_is_still_read(guest, internet, net):
    def hello_in_pieces(name):
        outgoing = ssl.MemoryBIO()
        client = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), outgoing, False, name)
        with pytest.raises(ssl.SSLWantReadError):
            client.do_handshake()
        hello = outgoing.read()[5:]
        pieces = [hello[at : at + 3] for at in range(0, len(hello), 3)]
        return b"".join(b"\x16\3\1\0%c%b" % (len(each), each) for each in pieces).decode("latin-1")

    heard = []
    internet.tcp(internet.host("split.test"), 443, lambda peer: heard.append(peer.recv(9)))
    net("allow", "split.test")
    guest.talk("split.test", 443, hello_in_pieces("elsewhere.test"))
    guest.talk("split.test", 443, "\x15\3\1\0\2\1\x5a" + hello_in_pieces("elsewhere.test"))
    wait_for(lambda: heard == [b"", b""])
    guest.talk("split.test", 443, hello_in_pieces("split.test"))
    assert heard[2].startswith(b"\x16\3\1")


def test_address_ranges(guest, internet, net):
    address = internet.host("db.test", kind="private")
    internet.tcp(address, 5432)
    assert is_reset(guest.talk(address, 5432, "x"))
    net("allow", "10.44.0.0/16:5432", "db.test:5432")
    assert guest.talk(address, 5432, "x") == guest.talk("db.test", 5432, "x") == "x"
    net("deny", f"[::ffff:{address}]")
    assert is_reset(guest.talk(address, 5432, "x")) and is_reset(guest.talk("db.test", 5432, "x"))


def test_public_stops_at_the_host_and_its_networks(project, guest, internet, net):
    sealed.add_address("44.2.0.1")
    private = internet.host(kind="private")
    places = {
        "lan.test": private,
        "mapped.test": f"::ffff:{private}",
        "link.test": internet.host(kind="link-local"),
        "loop.test": "127.0.0.44",
        "six.test": "::1",
        "self.test": "44.2.0.1",
    }
    servers = [internet.tcp(each, 7001) for name, each in places.items() if name != "mapped.test"]
    internet.dns.records.update({name: [address] for name, address in places.items()})
    internet.tcp(internet.host("far.test"), 7001)
    project.vmctl("config", "set", "network.profile", "public")
    assert guest.talk("far.test", 7001, "x") == "x"
    for place in (*places, private, places["link.test"], "44.2.0.1", "host.vmctl.internal"):
        assert is_reset(guest.talk(place, 7001, "x")), place

    net("allow", "link.test:7001", "loop.test:7001")
    assert is_reset(guest.talk("link.test", 7001, "x"))
    assert is_reset(guest.talk("loop.test", 7001, "x"))
    assert [server.connections for server in servers] == [0] * 5
    net("allow", "lan.test:7001", f"{places['link.test']}:7001", "127.0.0.44:7001")
    for name in ("lan.test", "link.test", "loop.test"):
        assert guest.talk(name, 7001, "x") == "x"


def test_a_denied_name_is_not_reached_by_its_address(project, guest, internet, net):
    site, control = internet.site("shunned.test"), internet.site("fine.test")
    project.vmctl("config", "set", "network.profile", "public")
    net("deny", "shunned.test")
    assert is_denied(guest.fetch(f"https://{site.address}/")) and site.connections == 0
    assert guest.fetch(f"https://{control.address}/")["status"] == 200


def test_rebinding_to_a_private_address(guest, internet, net):
    internet.tcp(internet.host("x.rebind.test"), 7002)
    net("allow", "*.rebind.test:7002")
    assert guest.talk("x.rebind.test", 7002, "x") == "x"
    inside = internet.tcp(internet.host("x.rebind.test", kind="private"), 7002)
    wait_for(lambda: is_reset(guest.talk("x.rebind.test", 7002, "x")))
    assert inside.connections == 0


def test_one_service_of_the_host(guest, internet, net):
    granted, other = internet.tcp("127.0.0.1", 0), internet.tcp("127.0.0.1", 0)
    assert "name the port" in net("allow", "host.vmctl.internal", check=False).stderr
    net("allow", f"host.vmctl.internal:{granted.port}")
    assert guest.talk("host.vmctl.internal", granted.port, "x") == "x"
    assert is_reset(guest.talk("host.vmctl.internal", other.port, "x"))
    assert is_reset(guest.talk("198.18.0.1", other.port, "x")) and other.connections == 0


def test_nothing_but_tcp_leaves(project, guest, internet, net):
    address = internet.host("udp.test")
    udp = internet.own(mocks.UdpServer(address, 53))
    internet.tcp(address, 53)
    net("allow", f"{address}:*")
    assert guest.talk(address, 53, "x") == "x"
    assert "No route to host" in guest.send_datagram(address, 53, "x")["text"]
    assert udp.datagrams == []
    ping = (
        "import socket; s = socket.socket(type=socket.SOCK_RAW, proto=1); s.settimeout(60);"
        f"s.sendto(bytes.fromhex('0800f7ff00000000'), ('{address}', 0)); print(*s.recv(99)[20:22])"
    )
    unreachable_by_rule = "3 13\n"
    assert project.vmctl("exec", "--root", "python3", "-Sc", ping).stdout == unreachable_by_rule

    (stand_in,) = guest.resolve("some-data.carried.test")
    assert stand_in.startswith("198.19.") and is_reset(guest.talk(stand_in, 7003, "x"))
    query = "\0\x1eid\1\0\0\1\0\0\0\0\0\0\7carried\4test\0\0\1\0\1"
    assert guest.talk("198.18.0.1", 53, query)[-4:-2] == "\xc6\x13"
    assert not [name for name in internet.dns.names if "carried" in name]


def test_changes_cut_open_connections(project, guest, internet, net):
    ended = threading.Event()

    def events(request):
        request.reply(200, (b"data\n" if first else ended.wait(60) * b"x" for first in (1, 0)))

    site = internet.site("live.test")
    site.routes["/events"] = events
    internet.tcp(site.address, 7004)
    net("allow", "live.test:7004", "GET live.test")
    guest.dial("live", "live.test", 7004)
    assert guest.stream("events", "https://live.test/events") == 200
    net("deny", "unrelated.test")
    assert guest.say("live", "x") == "x" and guest.read_line("events") == "data\n"
    assert project.json("status")["network"]["busy"]
    net("deny", "live.test")
    assert is_reset(guest.say("live", ""))
    assert guest.read_line("events")["error"]
    ended.set()
    wait_for(lambda: not project.json("status")["network"]["busy"])


def test_an_allowance_expires(guest, internet, net):
    internet.tcp(internet.host("brief.test"), 7005)
    net("allow", "brief.test:7005", "--for", "1h")
    guest.dial("brief", "brief.test", 7005)
    assert guest.say("brief", "x") == "x"
    net("allow", "brief.test:7005", "--for", "2s")
    assert is_reset(guest.say("brief", ""))
    assert "expired" in net("test", "brief.test:7005", check=False).stdout


def test_limits_hold_across_a_dead_gateway(project, guest, internet, net):
    site = internet.site("counted.test", "weighed.test")
    net("allow", "counted.test", "--requests", "2/1h")
    net("allow", "weighed.test", "--bytes", "1M/1h")
    statuses = [guest.fetch("https://counted.test/", keep="counted")["status"] for _ in range(3)]
    assert statuses == [200, 200, 403] and len(site.requests) == 2
    assert guest.fetch("https://weighed.test/bytes/600000")["size"] == 600000
    assert guest.fetch("https://weighed.test/bytes/600000")["error"]

    pid = project.json("status")["pids"]["gateway"]
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: project.json("status")["pids"].get("gateway", pid) != pid)
    for name in ("counted.test", "weighed.test"):
        assert "is used up" in guest.fetch(f"https://{name}/")["text"]
    net("allow", "counted.test")
    assert guest.fetch("https://counted.test/")["status"] == 200


def test_a_request_only_after_a_command_has_passed(project, guest, internet, net):
    def push():
        return guest.fetch("https://forge.test/a/git-receive-pack", "POST", body="x")

    internet.site("forge.test")
    net("allow", "forge.test")
    net("allow", "POST forge.test/*/git-receive-pack", "--after", "test -e /tmp/fine")
    assert guest.fetch("https://forge.test/a/info/refs")["status"] == 200
    assert "vmctl exec -- test -e /tmp/fine" in push()["text"]
    assert is_denied(guest.fetch("https://forge.test/a/git-receive-pack/x/..", "POST", body="x"))
    project.vmctl("exec", "--", "test", "-e", "/tmp/fine", check=False)
    assert is_denied(push())
    project.guest("touch /tmp/fine; test -e /tmp/fine")
    assert is_denied(push())
    project.folder("part").vmctl("exec", "--", "test", "-e", "/tmp/fine")
    assert is_denied(push())
    project.vmctl("exec", "--", "test", "-e", "/tmp/fine")
    assert push()["status"] == 200
    project.guest("touch -r README /tmp/then; echo more >> README; touch -r /tmp/then README")
    assert "the worktree has changed" in push()["text"]


def test_ask_holds_until_the_answer(project, guest, internet, net):
    def ask(*answer):
        guest.begin("fetch", "https://held.test/")
        (question,) = wait_for(lambda: project.json("net", "answer"))
        assert question["target"] == "held.test:443"
        net("answer", str(question["id"]), *answer)
        return guest.finish()

    site = internet.site("held.test")
    net("ask", "*")
    assert "the user said no" in ask("no")["text"]
    assert site.connections == 0 and "held.test" not in internet.dns.names
    assert ask("yes")["status"] == 200
    assert ask("yes", "--always")["status"] == 200
    assert guest.fetch("https://held.test/")["status"] == 200
    assert "nothing waits" in net("answer", "99", "yes", check=False).stderr


@pytest.mark.one_host
def test_the_desktop_hears_of_denials_and_questions(home, internet):
    def notifications():
        path = home.path / "notifications"
        lines = path.read_text().splitlines() if path.exists() else []
        return [line for line in lines if "vmctl: watched " in line]

    watched = home.project("watched")
    watched.vmctl("net", "ask", "asked.test")
    with GuestClient(watched) as client:
        for number in range(3):
            client.talk(f"noisy-{number}.test", 7007, "x")
        client.begin("fetch", "http://asked.test/")
        wait_for(lambda: len(notifications()) >= 2)
    denied, asked = sorted(notifications(), key=lambda line: "waits" in line)
    assert "vmctl net allow noisy-0.test:7007" in denied
    assert "GET asked.test:80/ waits for you: vmctl --vm watched net answer 1 yes" in asked
    wait_for(lambda: watched.json("net", "answer") == [])


def test_a_rule_for_one_vm_or_all(home, project, guest, internet, net):
    internet.site("one.test", "all.test")
    other = home.project()
    net("allow", "one.test")
    other.vmctl("net", "allow", "--global", "all.test")
    assert guest.fetch("https://all.test/")["status"] == 200
    rules = {rule["rule"]: rule["source"] for rule in project.json("net", "ls")["rules"]}
    assert rules == {"one.test": "vm", "all.test": "global"}
    assert other.vmctl("net", "test", "one.test", check=False).returncode == 1
    assert other.vmctl("net", "test", "all.test").stdout.startswith("allow all.test:443")
    other.vmctl("net", "rm", "--global", "all.test")
    assert is_denied(guest.fetch("https://all.test/"))


def test_net_test_explains_without_traffic(project, internet, net):
    net("allow", "@github-read", "explained.test")
    net("ask", "POST github.com/*/git-receive-pack")
    assert project.json("net", "test", "https://github.com/a/b")["rule"] == "@github-read"
    assert net("test", "POST", "github.com/a/b/git-receive-pack", check=False).returncode == 2
    assert "vmctl net allow github.com:22" in net("test", "github.com:22", check=False).stdout
    assert project.json("net", "test", "explained.test")["opened"] is False
    assert net("test", "https://mirror.test/npm/a").returncode == 0
    assert net("test", "PUT", "https://mirror.test/npm/a", check=False).returncode == 1
    assert "explained.test" not in internet.dns.names
    for bad in ("a b c", "a.test:0", "ftp://a.test", "@nothing", "a.test/../b", "a.test;b.test"):
        assert "not a network rule" in net("allow", "slip.test", bad, check=False).stderr
    net("allow", "get", "narrow.test", "after=make check")
    rules = [rule["rule"] for rule in project.json("net", "ls")["rules"]]
    assert "get narrow.test after='make check'" in rules and "slip.test" not in rules


def test_the_hosts_resolver_may_change(guest, internet, net):
    site = internet.site("vpn.test")
    vpn = internet.own(mocks.DnsServer(internet.host(kind="private")))
    vpn.records["vpn.test"] = internet.dns.records.pop("vpn.test")
    net("allow", "GET vpn.test")
    assert "cannot resolve" in guest.fetch("https://vpn.test/")["text"]
    before = sealed.RESOLV_CONF.read_text()
    try:
        sealed.RESOLV_CONF.write_text(f"nameserver {vpn.server_address[0]}\n")
        wait_for(lambda: guest.fetch("https://vpn.test/")["status"] == 200)
    finally:
        sealed.RESOLV_CONF.write_text(before)
    assert len(site.requests) == 1


def test_malformed_requests_reach_no_server(guest, internet, net):
    site = internet.site("strict.test")
    net("allow", "strict.test")
    start = "POST / HTTP/1.1\r\nHost: strict.test\r\n"
    for rest in (
        "Host: other.test\r\n\r\n",
        "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n",
        "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "A: b\r\n" * 300 + "\r\n",
        "A: " + "b" * 100000 + "\r\n\r\n",
    ):
        assert guest.talk("strict.test", 80, start + rest).startswith("HTTP/1.1 400"), rest[:40]
    assert is_reset(guest.talk("strict.test", 80, "\0" + start + "\r\n"))
    assert site.requests == []
    assert guest.talk("strict.test", 80, start + "\r\n").startswith("HTTP/1.1 200")


@pytest.mark.one_host
def test_a_thousand_connections_at_once(guest, internet, net):
    internet.tcp(internet.host("many.test"), 7006)
    net("allow", "many.test:7006")
    assert guest.echo_on_many("many.test", 7006, 1000)[0] == 1000


def test_the_gateway_sees_nothing_of_the_users(home, project):
    process = Path(f"/proc/{project.json('status')['pids']['gateway']}")
    status = dict(
        line.split(":\t") for line in (process / "status").read_text().splitlines() if ":\t" in line
    )
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapEff"], 16)) == ("2", "1", 0)
    assert (process / "root/usr").is_dir()
    assert not (process / "root" / home.path.relative_to("/")).exists()
    assert (process / "environ").read_bytes() == b""
    assert "network" in project.vmctl("status").stdout


def test_a_denial_is_the_same_with_proxy_variables(project, internet, net):
    site = internet.site("roundabout.test")
    proxy = internet.own(mocks.Proxy(internet.host("proxy.test"), "me:secret"))
    proxy.addresses["roundabout.test"] = site.address
    through = f"https_proxy=http://me:secret@proxy.test:{proxy.port}"
    for variables, blocked in (("", "roundabout.test:443"), (through, f"proxy.test:{proxy.port}")):
        curl = f"{variables} curl -fsS https://roundabout.test/"
        denied = project.guest(curl, check=False)
        assert denied.returncode and f"blocked {blocked}: no rule allows it" in denied.stderr
        assert blocked in net("log").stdout
        net("allow", blocked)
        assert json.loads(project.guest(curl).stdout)["method"] == "GET"


def test_a_route_that_the_host_gets_later(guest, internet, net):
    """The mocks' addresses are the only ones with a route, and this is none of them."""
    internet.dns.records["late.test"] = ["44.3.0.1"]
    net("allow", "late.test:7008")
    assert is_reset(guest.talk("late.test", 7008, "x"))
    subprocess.run(["ip", "route", "add", "local", "44.3.0.0/24", "dev", "lo"], check=True)
    internet.tcp("44.3.0.1", 7008)
    assert guest.talk("late.test", 7008, "x") == "x"


@pytest.mark.one_host
def test_git_over_ssh(home, project, internet, net):
    """The server is a second VM's sshd."""
    forge = home.project("forge")
    forge.guest("git clone -q --bare . ~/forge.git")
    settings = dict(line.split(None, 1) for line in forge.vmctl("ssh-config").stdout.splitlines())

    def serve(peer):
        forge.popen("sh", "-c", settings["ProxyCommand"], stdin=peer, stdout=peer).wait()

    address = internet.host("ssh.test")
    internet.tcp(address, 22, serve)
    other_port = internet.tcp(address, 2222)
    key = Path(settings["IdentityFile"].strip('"')).read_text()
    project.guest("umask 077; cat >/tmp/key", input=key)
    git = "git -c core.sshCommand='ssh -i /tmp/key -o StrictHostKeyChecking=accept-new'"
    net("allow", "ssh.test:22")
    project.guest(
        f"cd /tmp; {git} clone -q ssh.test:forge.git && cd forge &&"
        f"git commit -q --allow-empty -m Pushed && {git} push -q"
    )
    assert forge.guest("git -C ~/forge.git log -1 --format=%s").stdout == "Pushed\n"
    denied = project.guest(f"{git} ls-remote ssh://ssh.test:2222/forge.git", check=False)
    assert "blocked ssh.test:2222" in denied.stderr and other_port.connections == 0


def test_a_change_is_reported_only_once_it_is_in_force(project, net):
    gateway = project.json("status")["pids"]["gateway"]
    os.kill(gateway, signal.SIGSTOP)
    try:
        change = project.popen(sealed.VMCTL, "net", "deny", "slow.test")
        with pytest.raises(subprocess.TimeoutExpired):
            change.wait(timeout=1)
    finally:
        os.kill(gateway, signal.SIGCONT)
    assert change.wait(timeout=30) == 0
