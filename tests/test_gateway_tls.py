"""Opened TLS: secrets, masking, streaming and real clients, from a real guest against mocks."""

import base64
import gzip
import hashlib
import json
import queue
import re
import subprocess
import time
import urllib.parse
from pathlib import Path

import pytest

import mocks
from guest_client import GuestClient
from home import wait_for

VALUE = "sk-real/value+0123456789"
MASK = "*" * len(VALUE)
SECRET_HOSTS = ("api.test", "git.test", "grpc.test", "private-ca.test", "misnamed.test")


def with_secret(home, *hosts):
    made = home.project()
    made.vmctl("secret", "set", "TOKEN", *(f"--host={host}" for host in hosts), input=VALUE)
    made.vmctl("net", "allow", *hosts)
    return made


@pytest.fixture(scope="module")
def project(home, internet):
    internet.trust(home)
    made = with_secret(home, *SECRET_HOSTS)
    yield made
    # A gateway that dies is started again, which could pass for a connection that was cut.
    log = (home.state / "vms" / made.json("status")["id"] / "supervisor.log").read_text()
    assert "starting it again" not in log and "CRITICAL" not in log, log


@pytest.fixture(scope="module")
def api(internet):
    return internet.site("api.test")


@pytest.fixture(scope="module")
def guest(project):
    with GuestClient(project) as client:
        yield client


@pytest.fixture(scope="module")
def bearer(guest):
    return {"Authorization": f"Bearer {guest.variable('TOKEN')}"}


def basic(pair):
    return "Basic " + base64.b64encode(pair.encode()).decode()


def test_the_value_goes_only_to_its_hosts_over_tls(project, guest, internet, api, bearer):
    response = guest.fetch("https://api.test/", headers=bearer)
    assert api.requests[-1].headers["Authorization"] == f"Bearer {VALUE}"
    assert json.loads(response["text"])["headers"]["Authorization"] == f"Bearer {MASK}"
    assert response["issuer"].startswith("vmctl gateway")

    other = internet.site("other.test")
    project.vmctl("net", "allow", "GET other.test")
    guest.fetch("https://other.test/", headers=bearer)
    guest.fetch("http://api.test/", headers=bearer)
    for site in (other, api):
        assert site.requests[-1].headers["Authorization"] == bearer["Authorization"]


@pytest.mark.parametrize("form", ["user:{}", "{}:", "{}:x-oauth-basic"])
def test_basic_authentication(home, guest, api, form):
    sent = basic(form.format(guest.variable("TOKEN")))
    response = guest.fetch("https://api.test/", headers={"Authorization": sent})
    assert api.requests[-1].headers["Authorization"] == basic(form.format(VALUE))
    assert re.search(r"\*{30}", json.loads(response["text"])["headers"]["Authorization"])
    logs = [*home.state.glob("vms/*/*.log"), *home.state.glob("vms/*/*.jsonl")]
    logged = "".join(path.read_text(errors="replace") for path in logs)
    assert "api.test" in logged and VALUE not in logged
    assert basic(form.format(VALUE)).split()[1] not in logged


def test_an_echo_is_masked_however_it_comes(guest, api):
    def drip():
        for byte in f"<{VALUE}>{VALUE[:9]}".encode():
            time.sleep(0.002)
            yield bytes([byte])

    def answer(body, **headers):
        api.routes["/echo"] = lambda request: request.reply(200, body, headers)
        return guest.fetch("https://api.test/echo", headers={"Accept-Encoding": "br, gzip"})

    assert answer(drip())["text"] == f"<{MASK}>{VALUE[:9]}"
    assert answer("", Location=f"/?t={VALUE}")["headers"]["Location"] == f"/?t={MASK}"
    assert answer(gzip.compress(VALUE.encode()), **{"Content-Encoding": "gzip"})["text"] == MASK
    assert api.requests[-1].headers["Accept-Encoding"] == "gzip"
    for spelling in (urllib.parse.quote(VALUE, safe=""), VALUE.replace("/", "\\/")):
        assert answer(spelling)["text"] == "*" * len(spelling)
    unreadable = answer(VALUE, **{"Content-Encoding": "br"})
    assert unreadable["status"] == 502 and VALUE not in unreadable["text"]


def test_a_new_value_is_used_on_an_open_connection(project, guest, api, bearer):
    hosts = [f"--host={host}" for host in SECRET_HOSTS]
    for value in ("the-next-value", VALUE):
        project.vmctl("secret", "set", "TOKEN", *hosts, input=value)
        guest.fetch("https://api.test/", headers=bearer, keep="rotated")
        assert api.requests[-1].headers["Authorization"] == f"Bearer {value}"


def test_a_server_must_prove_its_name(home, project, guest, internet, bearer):
    private = mocks.Authority("Private authority")
    site = internet.site("private-ca.test", "neighbour.test", authority=private)
    internet.dns.records["misnamed.test"] = [internet.site("rightful.test").address]
    project.vmctl("net", "allow", "GET neighbour.test")
    refused = guest.fetch("https://private-ca.test/", headers=bearer)
    assert refused["status"] == 502 and "net allow private-ca.test --ca FILE" in refused["text"]
    assert "name" in guest.fetch("https://misnamed.test/", headers=bearer)["text"]

    project.vmctl("net", "allow", "private-ca.test", "--ca", home.write("my ca.pem", private.pem))
    assert guest.fetch("https://private-ca.test/", headers=bearer)["status"] == 200
    assert guest.fetch("https://neighbour.test/")["status"] == 502
    assert [seen.headers["Authorization"] for seen in site.requests] == [f"Bearer {VALUE}"]


def test_events_arrive_one_by_one(guest, api):
    events = queue.Queue()
    api.routes["/events"] = lambda request: request.reply(200, iter(events.get, None))
    assert guest.stream("events", "https://api.test/events") == 200
    for event in ("data: one\n", "data: sk-\n"):
        events.put(event.encode())
        assert guest.read_line("events") == event
    events.put(None)
    assert guest.read_line("events") == ""


def test_a_response_cut_short_is_not_taken_for_whole(guest, api):
    def cut_short():
        yield b"half"
        raise ConnectionError

    api.routes["/cut"] = lambda request: request.reply(200, cut_short())
    assert guest.fetch("https://api.test/cut")["error"]


def test_large_transfers_take_flat_memory(project, api):
    def peak_kib():
        status = Path(f"/proc/{project.json('status')['pids']['gateway']}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1])

    size = 48 << 20
    api.routes["/early"] = lambda request: request.reply(413, "too large")
    project.guest("curl -fsS https://api.test/")
    before = peak_kib()
    result = project.guest(
        f"curl -fsS https://api.test/bytes/{size} | curl -fsS -T - https://api.test/; echo;"
        "curl -sS -T - -H Expect: https://api.test/early < /dev/zero"
    )
    received, early = result.stdout.splitlines()
    expected = hashlib.sha256(mocks.BLOCK * (size // len(mocks.BLOCK))).hexdigest()
    assert json.loads(received)["sha256"] == expected and early == "too large"
    assert peak_kib() - before < 8 << 10


NODE_CLIENTS = r"""
const http2 = require('http2'), { once } = require('events');
const authorization = process.env.TOKEN, out = {};
const all = async (stream) => Buffer.concat(await stream.toArray());
(async () => {
  const web = http2.connect('https://api.test');
  const upload = web.request({ ':method': 'POST', ':path': '/', authorization });
  upload.end(Buffer.alloc(3e6));
  const downloads = [0, 70000, 2e6].map((size) => all(web.request({ ':path': `/bytes/${size}` })));
  out.upload = JSON.parse(await all(upload));
  out.sizes = (await Promise.all(downloads)).map((body) => body.length);

  const call = http2.connect('https://grpc.test').request({ ':method': 'POST', authorization });
  out.calls = [];
  for (const message of ['\0\0\0\0\x02hi', '\0\0\0\0\x03sk-']) {
    call.write(message);
    out.calls.push(String((await once(call, 'data'))[0]).slice(5));
  }
  call.end();
  out.trailer = (await once(call, 'trailers'))[0].seen;

  const socket = new WebSocket('wss://api.test/websocket', { headers: { authorization } });
  const next = async () => (await once(socket, 'message'))[0].data;
  out.greeting = await next();
  socket.send('ends like sk-');
  out.text = await next();
  socket.send(new Uint8Array(200000));
  out.binary = (await next()).size;
  console.log(JSON.stringify(out));
  process.exit();
})();
"""


def test_http2_grpc_and_websockets_from_node(project, internet, api):
    internet.http2_only("grpc.test")
    result = project.vmctl("exec", "--", "node", "--experimental-websocket", "-e", NODE_CLIENTS)
    out = json.loads(result.stdout)
    assert (out["upload"]["size"], out["upload"]["headers"]["authorization"]) == (3e6, MASK)
    assert out["sizes"] == [0, 70000, 2e6]
    assert (out["calls"], out["trailer"]) == (["hi", "sk-"], MASK)
    assert (out["greeting"], out["text"], out["binary"]) == (MASK, "ends like sk-", 200000)


def test_git_clones_and_pushes_with_the_placeholder(project, internet, tmp_path):
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", tmp_path / "r.git"], check=True)
    internet.site("git.test").routes["/"] = mocks.git_route(tmp_path, f"me:{VALUE}")
    commit = project.guest(
        "cd /tmp && git clone -q https://me:$TOKEN@git.test/r.git && cd r &&"
        "head -c 2M /dev/urandom > big && git add big &&"
        "git -c user.name=Test -c user.email=test@example.com commit -qm Big &&"
        "git push -q origin HEAD:main && git rev-parse HEAD"
    ).stdout
    assert (tmp_path / "r.git/refs/heads/main").read_text() == commit


def test_certificates_are_strictly_valid_and_each_vm_has_its_own(home, project, api):
    mine = project.guest(
        "openssl s_client -connect api.test:443 -x509_strict -verify_return_error"
        " -verify_hostname api.test -CAfile /run/vmctl/ca.pem >&2 && cat /run/vmctl/ca.pem"
    ).stdout
    other = with_secret(home, "api.test")
    curl = "cat > /tmp/ca.pem; curl -sS --cacert /tmp/ca.pem https://api.test/"
    refused = other.guest(curl, input=mine, check=False)
    assert refused.returncode == 60
    # The gateway may read curl's last words only after the command has ended.
    wait_for(lambda: "have it trust /run/vmctl/ca-bundle.pem" in other.vmctl("net", "log").stdout)


def test_apt_trusts_the_gateway(project, api):
    fetch = "/usr/lib/apt/apt-helper download-file https://api.test/bytes/5 /tmp/five >&2"
    assert project.guest(f"{fetch} && wc -c < /tmp/five").stdout == "5\n"


def test_behind_a_company_proxy(home, internet):
    proxy = internet.own(mocks.Proxy(internet.host(kind="private"), "me:p@ss"))
    outside = internet.site("outside.test", "plain.test", "denied.test")
    inside = internet.site("a.corp.test", kind="private")
    for name in ("outside.test", "plain.test", "denied.test"):
        proxy.addresses[name] = internet.dns.records.pop(name)[0]
    project = with_secret(home, "outside.test")
    project.vmctl("net", "allow", "plain.test", "a.corp.test")
    project.vmctl("stop")
    project.vmctl(
        "up", env={"HTTPS_PROXY": proxy.url, "http_proxy": proxy.url, "NO_PROXY": "x, .corp.test"}
    )

    with GuestClient(project) as guest:
        assert guest.variable("HTTPS_PROXY") is None
        guest.fetch("https://outside.test/", headers={"X-Key": guest.variable("TOKEN")})
        assert outside.requests[0].headers["X-Key"] == VALUE
        assert guest.fetch("https://plain.test/")["issuer"] == "Mock authority"
        assert guest.fetch("http://plain.test/a")["status"] == 200
        assert guest.fetch("https://denied.test/")["status"] == 403
        assert guest.fetch("https://a.corp.test/")["status"] == 200 and inside.requests
    assert proxy.requests == [
        "CONNECT outside.test:443",
        "CONNECT plain.test:443",
        "GET http://plain.test/a",
    ]


NODE_CANCELLING = r"""
const http2 = require('http2'), { once } = require('events');
(async () => {
  const web = http2.connect('https://api.test');
  for (let round = 0; round < 30; round++) {
    const download = web.request({ ':path': '/bytes/999999999' }).on('error', () => {});
    const upload = web.request({ ':method': 'PUT' }).on('error', () => {});
    upload.write('never finished');
    if (round % 2) await once(download, 'data');
    for (const stream of [download, upload]) stream.destroy(new Error());
  }
  console.log((await once(web.request({ ':path': '/' }), 'response'))[0][':status']);
  process.exit();
})();
"""


def test_abandoned_requests_leave_nothing_behind(project, api):
    assert project.vmctl("exec", "--", "node", "-e", NODE_CANCELLING).stdout == "200\n"
    wait_for(lambda: not project.json("status")["network"]["busy"])


@pytest.mark.one_host
def test_opened_tls_works_after_hibernation_and_in_a_fork(home, api):
    project = with_secret(home, "api.test")
    fetch = "cat /run/vmctl/ca.pem; curl -fsS -H X-Key:$TOKEN -o /dev/null https://api.test/"
    authority = project.guest(fetch).stdout
    project.vmctl("hibernate")
    assert project.guest(fetch).stdout == authority
    project.vmctl("fork", "forked")
    assert project.vmctl("--vm", "forked", "exec", "--", "sh", "-c", fetch).stdout != authority
    assert [seen.headers["X-Key"] for seen in api.requests[-3:]] == [VALUE] * 3
