"""Signing and forwarding, between a real guest and an SSH agent with keys made for the test."""

import subprocess

import pytest

from home import wait_for

SOCKET = "SSH_AUTH_SOCK=/run/vmctl/agent.sock"


@pytest.fixture(scope="module")
def project(home):
    """Its VM starts before there is an agent, as one from an earlier login would have."""
    made = home.project()
    made.vmctl("up")
    socket = home.path / "agent"
    with home.popen("ssh-agent", "-D", "-a", socket, stdout=subprocess.DEVNULL) as agent:
        wait_for(socket.exists)
        home.env["SSH_AUTH_SOCK"] = str(socket)
        for name, kind in ("signing", "ed25519"), ("login", "ecdsa"):
            home.run("ssh-keygen", "-q", "-t", kind, "-N", "", "-C", f"{name} key", "-f", name)
            home.run("ssh-add", name)
            (home.path / name).unlink()
        home.write("signers", "test@example.com " + (home.path / "signing.pub").read_text())
        made.git("config", "gpg.ssh.allowedSignersFile", home.path / "signers")
        yield made
        agent.terminate()


def commit(project):
    """Commits in the guest, and returns the host's verdict on the signature."""
    project.guest("git commit -q --allow-empty -m Change")
    return project.git("log", "-1", "--format=%G?")


def can_sign_with(home, project, name):
    """Whether the guest gets a signature of the kind that a login needs."""
    public = (home.path / f"{name}.pub").read_text()
    script = f"cat > /tmp/key.pub; {SOCKET} ssh-add -T /tmp/key.pub"
    return project.guest(script, input=public, check=False).returncode == 0


def test_a_guest_has_no_key_unasked(home, project):
    other = home.project()
    assert other.guest(f'test -z "$SSH_AUTH_SOCK" && ! {SOCKET} ssh-add -l').returncode == 0
    other.vmctl("stop", "--force")
    project.git("config", "commit.gpgsign", "true")
    project.git("config", "gpg.program", "/only/on/the/host")
    assert "unsigned" in project.guest("git commit -q --allow-empty -m Unsigned").stderr
    assert project.git("log", "-1", "--format=%an %G?") == "Test N"
    for arguments in ["sign"], ["forward", "unknown"]:
        assert "login key" in project.vmctl("key", *arguments, check=False).stderr


def test_the_signing_key_signs_commits_and_nothing_else(home, project):
    project.git("config", "gpg.format", "ssh")
    project.git("config", "user.signingkey", "~/signing.pub")
    assert [key["note"] for key in project.json("key", "sign")] == ["signing key"]
    assert commit(project) == "G"
    signers = (home.path / "signers").read_text()
    verify = "cat > /tmp/s; git -c gpg.ssh.allowedSignersFile=/tmp/s verify-commit HEAD"
    project.guest(verify, input=signers)

    assert "only commits" in project.guest("git tag -s v1 -m Tag", check=False).stderr
    assert "no identities" in project.guest(f"{SOCKET} ssh-add -l", check=False).stdout
    assert not can_sign_with(home, project, "signing")
    assert "commit with SHA256:" in project.vmctl("audit").stdout
    assert project.vmctl("run", "--", "git", "config", "commit.gpgsign", check=False).stdout == ""

    project.vmctl("key", "rm", "sign")
    assert commit(project) == "N"


def test_one_key_is_forwarded_until_it_is_taken_back(home, project):
    project.vmctl("key", "forward", "login key")
    project.vmctl("hibernate")
    (listed,) = project.guest("ssh-add -l").stdout.splitlines()
    assert project.json("key", "ls")[0]["fingerprint"] in listed
    assert can_sign_with(home, project, "login") and not can_sign_with(home, project, "signing")
    other = home.project()
    assert not can_sign_with(home, other, "login")
    other.vmctl("rm", "--force")
    assert project.guest("ssh-add -D", check=False).returncode != 0
    assert len(home.run("ssh-add", "-l").stdout.splitlines()) == 2

    project.vmctl("key", "rm", "forward")
    assert not can_sign_with(home, project, "login")
