"""The host's side of secrets and proposed rules, from a real guest against mocks."""

import base64
import os
import pty
import subprocess
from pathlib import Path

import pytest

import mocks
import sealed
from guest_client import GuestClient
from home import wait_for


@pytest.fixture(scope="module")
def project(home, internet):
    internet.trust(home)
    made = home.project(files={"README": "hello\n", ".env.tracked": "A=1\n"})
    made.vmctl("net", "allow", "api.test")
    made.vmctl("net", "allow", "other.test")
    made.vmctl("up")
    return made


@pytest.fixture(scope="module")
def guest(project):
    with GuestClient(project) as client:
        yield client


@pytest.fixture(scope="module")
def site(internet):
    return internet.site("api.test", "other.test")


@pytest.fixture
def received(guest, site):
    """What the server gets when the guest sends a token, on a connection that is kept."""

    def send(token, host="api.test"):
        assert guest.fetch(f"https://{host}/", headers={"X-Key": token}, keep=host)["status"] == 200
        return site.requests[-1].headers["X-Key"]

    return send


def variable(project, name):
    return project.vmctl("exec", "--", "printenv", name, check=False).stdout.strip()


def holds(path, needle):
    """Searches only the parts of a sparse file that were written."""
    with open(path, "rb", buffering=0) as file:
        end = 0
        while True:
            try:
                start = file.seek(end, os.SEEK_DATA)
            except OSError:
                return False
            end = file.seek(start, os.SEEK_HOLE)
            if needle in os.pread(file.fileno(), end - start, start):
                return True


def test_a_value_is_rotated_and_removed_behind_one_placeholder(project, received):
    project.vmctl("secret", "set", "KEY", "--host", "api.test", input="\ufeffvalue-one\r\n")
    placeholder = variable(project, "KEY")
    assert received(placeholder) == "value-one"
    assert received(placeholder, "other.test") == placeholder
    project.vmctl("secret", "set", "KEY", input="value-two")
    assert received(placeholder) == "value-two"
    assert project.vmctl("run", "--", "printenv", "KEY", check=False).returncode == 1

    project.vmctl("secret", "rm", "KEY")
    assert received(placeholder) == placeholder and variable(project, "KEY") == ""
    log = project.vmctl("audit").stdout
    assert "KEY sent to api.test:443" in log and "loses KEY (revision 2) for api.test" in log


def test_a_value_is_in_one_file_and_nowhere_else(home, project, received):
    value = os.urandom(12).hex()
    project.vmctl("secret", "set", "LONE", "--host", "api.test", input=value)
    placeholder = variable(project, "LONE")
    assert received(placeholder) == value
    for report in "secret ls", "status", "audit", "net ls", "config get", "logs":
        assert value not in project.vmctl(*report.split(), "--json").stdout

    status = project.json("status")
    descriptors = Path(f"/proc/{status['pids']['supervisor']}/fd").iterdir()
    memory = max(
        (path for path in descriptors if path.is_file()), key=lambda path: path.stat().st_size
    )
    assert holds(memory, placeholder.encode()) and not holds(memory, value.encode())
    files = [path for path in (home.state / "vms").rglob("*") if path.is_file()]
    (stored,) = [path for path in files if holds(path, value.encode())]
    assert stored.name == "secrets.json" and stored.stat().st_mode & 0o077 == 0
    for pid in status["pids"].values():
        for name in "cmdline", "environ":
            assert value.encode() not in Path(f"/proc/{pid}/{name}").read_bytes()


def test_a_command_is_run_again_and_its_failure_is_told(home, project, received):
    token = home.write("token", "first-token\n")
    source = "--command", "cat token", "--refresh", "1s"
    project.vmctl("secret", "set", "FRESH", "--host", "api.test", *source)
    placeholder = variable(project, "FRESH")
    assert received(placeholder) == "first-token"
    home.write("token", "second-token\n")
    wait_for(lambda: received(placeholder) == "second-token")

    token.unlink()
    wait_for(lambda: "the secret FRESH failed" in project.guest("true").stderr)
    assert "No such file" in project.vmctl("secret", "ls").stdout
    assert received(placeholder) == "second-token"
    assert not any(b"-token" in path.read_bytes() for path in home.state.glob("vms/*/secrets.json"))
    project.vmctl("secret", "rm", "FRESH")


def test_the_first_command_after_a_start_has_the_value(home, project, site):
    stopped = home.project()
    source = "--command", "sleep 1; echo slow-token"
    notice = stopped.vmctl("secret", "set", "SLOW", "--host", "api.test", *source).stderr
    assert "vmctl net allow api.test" in notice
    stopped.vmctl("net", "allow", "api.test")
    stopped.guest('curl -fsS -H "X-Key: $SLOW" https://api.test/')
    assert site.requests[-1].headers["X-Key"] == "slow-token"
    assert variable(project, "SLOW") == ""
    stopped.vmctl("stop", "--force")


@pytest.mark.parametrize(
    ("arguments", "value", "complaint"),
    [
        (["BAD"], "hush", "--host"),
        (["BAD=hush", "--host", "api.test"], "hush", "named like a variable"),
        (["BAD", "--host", "api.test"], "\n", "empty"),
        (["BAD", "--host", "api.test"], "hush\r\nX-Other: 1", "one line"),
        (["BAD", "--host", "api.test"], "hush\0more", "one line"),
        (["BAD", "--host", "api.test"], "hush" * 9000, "one line"),
        (["BAD", "--host", "*"], "hush", "anyone"),
        (["BAD", "--host", "http://api.test"], "hush", "only over TLS"),
        (["BAD", "--host", "api.test", "--command", "exit 3"], "", "status 3"),
        (["BAD", "--host", "api.test", "--refresh", "1m"], "hush", "give both"),
    ],
    ids=range(10),
)
def test_a_bad_secret_is_refused_and_not_repeated(project, arguments, value, complaint):
    result = project.vmctl("secret", "set", *arguments, input=value, check=False)
    assert result.returncode == 1 and complaint in result.stderr and "hush" not in result.stderr
    assert "BAD" not in project.vmctl("secret", "ls").stdout


def converse(project, arguments, *exchanges):
    """Types each answer on a terminal once its prompt has come. Returns all that was shown."""
    terminal, other_end = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), other_end)
    shown = b""
    with project.popen(sealed.VMCTL, *arguments, **streams) as process:
        for prompt, answer in exchanges:
            while not shown.endswith(prompt):
                shown += os.read(terminal, 4096)
            os.write(terminal, answer + b"\n")
        assert process.wait() == 0
    os.write(other_end, b".")
    shown += os.read(terminal, 65536)
    os.close(terminal)
    os.close(other_end)
    return shown


def test_a_terminal_is_asked_and_shows_no_value(project, received):
    arguments = "secret", "set", "TYPED", "--host", "api.test"
    assert b"typed-value" not in converse(project, arguments, (b"shown): ", b"typed-value"))
    assert received(variable(project, "TYPED")) == "typed-value"

    project.write(".env.local", "A=1\nB=2\nC=3\n")
    answers = (b"A: ", b"copy"), (b"B: ", b""), (b"C: ", b"=4")
    converse(project, ("secret", "import", ".env.local"), *answers)
    assert project.guest("grep -v '^#' .env.local").stdout == "A=1\nC=4\n"


def test_import_writes_the_guest_its_own_file(project, received):
    text = (
        "\ufeff# keys\r\nexport API_KEY='real-key' # ours\r\nVITE_A=\"${B} c\"\r\n"
        "VITE_DB=postgres://prod\r\nOTHER=left-behind\r\nODD=a#b\r\n"
    )
    hosts_file = project.write(".env", text)
    assert project.guest("cat .env", check=False).returncode != 0
    choices = "VITE_*", "API_KEY@api.test", "VITE_DB=my db", "NEW=1"
    assert project.json("secret", "import", ".env", *choices)["keys"]["OTHER"] == "left out"
    placeholder = variable(project, "API_KEY")
    assert project.guest("cat .env").stdout.splitlines()[1:] == [
        f"API_KEY={placeholder}",
        'VITE_A="${B} c"',
        "VITE_DB='my db'",
        "NEW=1",
    ]
    assert received(placeholder) == "real-key"

    for choice, complaint in ("ODD@api.test", "line 6"), ("TYPO", "no key 'TYPO'"):
        assert complaint in project.vmctl("secret", "import", ".env", choice, check=False).stderr
    project.vmctl("secret", "import", ".env")
    assert len(project.guest("cat .env").stdout.splitlines()) == 1
    assert hosts_file.read_bytes() == text.encode()


def test_import_never_replaces_a_file_that_the_guest_sees(home, project):
    project.write("plain.env", "A=1\n")
    for name, complaint in ("plain.env", "share.hide"), (".env.tracked", "git tracks"):
        assert complaint in project.vmctl("secret", "import", name, check=False).stderr
        assert (project.path / name).read_text() == "A=1\n"
    project.vmctl("secret", "import", home.write("outside.env", "A=2\n"), "A")
    assert project.guest("tail -1 .env").stdout == "A=2\n"


def test_github_reads_named_repositories_and_asks_before_a_push(
    home, project, guest, internet, tmp_path
):
    def with_answer(script, answer):
        process = project.popen(sealed.VMCTL, "exec", "--", "sh", "-c", script)
        (question,) = wait_for(lambda: project.json("net", "answer"))
        project.vmctl("net", "answer", str(question["id"]), answer)
        return process.wait(60)

    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", tmp_path / "me/r.git"], check=True)
    github, api = internet.site("github.com"), internet.site("api.github.com")
    github.routes["/me/r.git/"] = mocks.git_route(tmp_path, "x-access-token:real-token")
    assert "gh auth login" in project.vmctl("secret", "github", "me/r", check=False).stderr
    home.write(".git-credentials", "https://me:real-token@github.com\n")
    home.git("config", "--global", "credential.helper", "store")
    project.vmctl("secret", "github", "git@github.com:me/r.git")

    project.guest("git clone -q git@github.com:me/r.git /tmp/r")
    push = "cd /tmp/r && git -c user.name=A -c user.email=a@b.test commit --allow-empty -qm A"
    push += " && git push -q origin HEAD:main"
    assert with_answer(push, "no") != 0 and not (tmp_path / "me/r.git/refs/heads/main").exists()
    assert with_answer(push, "yes") == 0 and (tmp_path / "me/r.git/refs/heads/main").exists()

    token = variable(project, "GH_TOKEN")
    bearer = {"Authorization": f"token {token}"}
    assert guest.fetch("https://api.github.com/repos/me/r/pulls", headers=bearer)["status"] == 200
    assert api.requests[-1].headers["Authorization"] == "token real-token"
    for path in "user", "repos/me/r2":
        assert guest.fetch(f"https://api.github.com/{path}", headers=bearer)["status"] == 403

    # With all of GitHub allowed, the token still goes nowhere else, and writing still asks.
    project.vmctl("net", "allow", "@github")
    basic = {"Authorization": "Basic " + base64.b64encode(f"x:{token}".encode()).decode()}
    guest.fetch("https://github.com/me/other.git/info/refs", headers=basic)
    assert github.requests[-1].headers["Authorization"] == basic["Authorization"]
    assert with_answer("curl -fsS --path-as-is https://api.github.com/repos/me/r/../x", "no") != 0
    assert with_answer("curl -fsS -X DELETE https://api.github.com/repos/me/r", "no") != 0
    project.vmctl("net", "rm", "@github")
    project.vmctl("secret", "rm", "GH_TOKEN")
    assert guest.fetch("https://api.github.com/repos/me/r")["status"] == 403


def test_one_trust_adopts_the_downloads_that_lockfiles_need(home, internet):
    internet.site("cdn.playwright.dev")
    lockfile = '{"packages": {"node_modules/playwright": {}}}'
    settings = "[network]\nallow = own.test; !GET playwright.azureedge.net\n"
    fresh = home.project(files={"package-lock.json": lockfile})
    assert "vmctl trust" in fresh.vmctl("up").stderr
    fresh.write("vmctl.conf", settings)
    with GuestClient(fresh) as client:
        assert client.fetch("https://cdn.playwright.dev/a.zip")["status"] == 403
        assert "+ network.allow = GET cdn.playwright.dev\n" in fresh.vmctl("trust", "-y").stdout
        assert client.fetch("https://cdn.playwright.dev/a.zip")["status"] == 200
        assert client.fetch("https://cdn.playwright.dev/a.zip", "POST", body="x")["status"] == 403
    rules = fresh.vmctl("config", "get", "network.allow").stdout
    assert "own.test" in rules and "azureedge" not in rules
    assert fresh.json("trust") == []
