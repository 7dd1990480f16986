"""An ordinary user's home folder and projects, for tests and benchmarks."""

import fcntl
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import sealed

SEED = sealed.ROOT / "seed"  # a state folder with only the base image and the kernel in it
TRUST_AND_PROXY_VARIABLES = ("PROXY", "_CERT", "_CA_", "_CAINFO", "INDEX_URL", "_REGISTRY")


def wait_for(condition, timeout=60, pause=0.05):
    """Polls until condition() is true, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(pause)
    return value


class Job(subprocess.Popen):
    """Ends with a `with` block that fails, which would otherwise wait for it."""

    def __exit__(self, failure, *rest):
        if failure:
            self.kill()
        return super().__exit__(failure, *rest)


class Folder:
    """A place where the user types commands."""

    def __init__(self, path, env, online, ids=None):
        self.ids = ids
        self.path = path
        self.env = env
        self.online = online

    def popen(self, *argv, env=None, cwd=".", **options):
        command = sealed.as_user(argv, self.path / cwd, self.online, self.ids)
        return Job(command, env={**self.env, **(env or {})}, **options)

    def run(self, *argv, check=True, input=None, text=True, timeout=180, env=None, cwd="."):
        """Runs a command on the host, as the user."""
        result = subprocess.run(
            sealed.as_user(argv, self.path / cwd, self.online, self.ids),
            env={**self.env, **(env or {})},
            capture_output=True,
            timeout=timeout,
            **({"stdin": subprocess.DEVNULL} if input is None else {"input": input}),
            **({"errors": "surrogateescape"} if text else {}),
        )
        assert not check or result.returncode == 0, (argv, result.returncode, result.stderr)
        return result

    def vmctl(self, *arguments, **options):
        return self.run(sealed.VMCTL, *arguments, **options)

    def json(self, *arguments):
        """`status` gives a supervisor one second, which a stall of a busy host can use up."""
        for _ in range(3):
            value = json.loads(self.vmctl(*arguments, "--json").stdout)
            if arguments[-1] != "status" or "pids" in value or not value.get("unresponsive"):
                break
        return value

    def guest(self, script, root=False, **options):
        """Runs a shell script in the VM."""
        return self.vmctl("exec", *(["--root"] * root), "--", "sh", "-c", script, **options)

    def git(self, *arguments, **options):
        return self.run("git", *arguments, **options).stdout.strip()

    def write(self, name, content):
        """Writes a file of the user's, making the folders above it."""
        path = self.path / name
        missing = [folder for folder in path.parents if not folder.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        for made in (path, *missing):
            os.chown(made, *(self.ids or sealed.user_ids()))
        return path

    def folder(self, name):
        self.run("mkdir", "-p", "--", name)
        return Folder(self.path / name, self.env, self.online, self.ids)

    def project(self, name=None, files=None):
        """A new repository with one commit on main."""
        made = self.folder(name or f"project-{len(list(self.path.iterdir()))}")
        for file, content in (files or {"README": "hello\n"}).items():
            made.write(file, content)
        made.run("sh", "-c", "git init -q -b main && git add -A && git commit -q -m First")
        return made


class Home(Folder):
    def __init__(self, online=False, seeded=True, ids=None):
        path = Path(tempfile.mkdtemp(prefix="home-", dir=sealed.ROOT))
        os.chown(path, *(ids or sealed.user_ids()))
        self.state = path / ".vmctl"
        env = {
            name: value
            for name, value in os.environ.items()
            if online and any(part in name.upper() for part in TRUST_AND_PROXY_VARIABLES)
        }
        env.update(HOME=str(path), VMCTL_HOME=str(self.state), USER=sealed.USER)
        env.update(PATH="/usr/local/bin:/usr/bin:/bin", LANG="C.UTF-8")
        super().__init__(path, env, online, ids)
        self.write(".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
        if seeded:
            ensure_seed()
            how = "--sparse=always" if ids else "--link"
            subprocess.run(["cp", "--archive", how, SEED, self.state], check=True)
            if ids:
                subprocess.run(["chown", "-hR", "{}:{}".format(*ids), self.state], check=True)
            # Or the first install would fetch the real malware feed.
            self.write(".vmctl/config/vmctl.conf", "[packages]\nfeed = none\n")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if (self.state / "vms").is_dir():
            for vm in json.loads(self.vmctl("ls", "--json", check=False).stdout or "[]"):
                self.vmctl("--vm", vm["id"], "stop", "--force", check=False)
        shutil.rmtree(self.path)


def ensure_seed():
    with open(sealed.ROOT / "seed.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not SEED.exists():
            with Home(online=True, seeded=False) as builder:
                builder.vmctl("image", "build", timeout=1200)
                builder.state.rename(SEED)


if __name__ == "__main__":
    sealed.enter()
    ensure_seed()
