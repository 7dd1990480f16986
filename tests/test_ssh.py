"""OpenSSH's own programs against a VM."""

import os
import pty
import socket
import subprocess

import pytest

import sealed
from home import Home, wait_for


@pytest.fixture(scope="module")
def home():
    """Its state lies at a path that ssh and the shell would both take apart."""
    with Home() as made:
        made.state = made.state.rename(made.path / ".a 'b' \"c\" %h\\d")
        made.env["VMCTL_HOME"] = str(made.state)
        yield made


@pytest.fixture(scope="module")
def project(home):
    made = home.project("app")
    made.vmctl("config", "set", "env.ODD", 'a "b" \\c #d')
    made.write("../config", made.vmctl("ssh-config").stdout + "Host *\n  ForwardAgent yes\n")
    return made


@pytest.fixture(scope="module")
def options(project, home):
    """As from an editor, which has none of the shell's variables."""
    return ("env", "-i", f"HOME={home.path}", "PATH=/usr/bin"), ("-F", home.path / "config")


@pytest.fixture(scope="module")
def run(project, options):
    """Runs one of OpenSSH's programs."""
    return lambda program, *words, **more: project.run(
        *options[0], program, *options[1], *words, **more
    )


def test_ssh_starts_the_vm_and_a_session_is_like_any_command(project, run):
    assert project.json("status")["state"] == "stopped"
    script = "id -un; env; exit 7"
    result = run("ssh", "app.vmctl", script, check=False)
    assert (result.returncode, result.stderr) == (7, "")
    assert set(project.guest(script, check=False, cwd=".").stdout.splitlines()) - set(
        result.stdout.splitlines()
    ) == {f"PWD={project.path}"}
    assert 'ODD=a "b" \\c #d' in result.stdout and "PRIVATE KEY" not in result.stdout
    assert "PRIVATE KEY" not in project.vmctl("audit", "--json").stdout


def test_ssh_wakes_a_hibernated_vm(project, run):
    project.guest("echo in memory >/tmp/note")
    project.vmctl("hibernate")
    assert run("ssh", "app.vmctl", "cat /tmp/note").stdout == "in memory\n"


def test_files_cross_by_scp_sftp_and_rsync(project, run, home):
    content = os.urandom(500_000)
    sent = home.write("sent", content)
    run("scp", sent, "app.vmctl:/tmp/there")
    run("sftp", "-b", "-", "app.vmctl", input=f"get /tmp/there {home.path}/back\n")
    assert (home.path / "back").read_bytes() == content
    home.run("rsync", "-e", "ssh -F config", "app.vmctl:/tmp/there", "synced")
    assert (home.path / "synced").read_bytes() == content


def test_a_port_is_forwarded_only_when_asked_and_nothing_listens(project, options):
    serve = "import socket; socket.create_server(('127.0.0.1', 8000)).accept()[0].sendall(b'hi')"
    remote = f'ss -Hltn; echo "[$SSH_AUTH_SOCK]"; exec python3 -c "{serve}"'
    ssh = ("ssh", *options[1], "-L", "18000:localhost:8000", "app.vmctl", remote)
    with project.popen(*options[0], "ssh-agent", *ssh, stdout=subprocess.PIPE, text=True) as client:

        def greeting():
            with socket.create_connection(("127.0.0.1", 18000)) as connection:
                return connection.recv(2)

        assert client.stdout.readline() == "[]\n"
        assert wait_for(greeting) == b"hi"


def test_keys_belong_to_one_vm(project, run, home):
    other = home.project("other")
    other.vmctl("config", "set", "vm.sudo", "false")
    other.vmctl("ssh-config")
    keys = home.state / "vms" / other.json("status")["id"] / "ssh"
    home.run("cp", keys / "known_hosts", keys / "user_key", ".")
    pinned = f"-oUserKnownHostsFile={home.path}/known_hosts"
    assert "Host key verification failed" in run("ssh", pinned, "app.vmctl", check=False).stderr

    config = project.vmctl("ssh-config").stdout.splitlines()
    wrong = [line for line in config if "IdentityFile" not in line]
    home.write("wrong", "\n".join([*wrong, f"IdentityFile {home.path}/user_key"]))
    refused = home.run("ssh", "-F", "wrong", "app.vmctl", "true", check=False)
    assert "Permission denied (publickey)" in refused.stderr


def test_vmctl_ssh_gives_a_terminal_and_filters_it(project):
    script = r"tty; printf '\033]52;c;eA==\a\033[1mbold\n'; exit 3"
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with project.popen(sealed.VMCTL, "ssh", "--", "-t", script, **streams) as client:
        assert client.wait(120) == 3
    shown = os.read(ours, 65536)
    os.close(ours), os.close(theirs)
    assert b"/dev/pts/" in shown and b"\033[1mbold" in shown and b"]52" not in shown
    assert project.vmctl("ssh", "cat", input="piped").stdout == "piped"
