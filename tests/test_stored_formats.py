"""Every release opens the state folders that earlier ones wrote.

stored/N holds the records of a state folder in format N, without disks, memory and keys, and what
vmctl listed from it. After raising a format, run this file as root with the new N to add one.
"""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import sealed
from home import Folder, Home

STORED = Path(__file__).resolve().parent / "stored"
PLACE = Path("/mnt")  # records hold absolute paths, so the home appears here
LISTINGS = ["ls", "config get", "secret ls", "snapshot ls", "mount ls", "undo --list", "audit"]
LEFT_OUT = ["*.qcow2", "*.log", "*.lock", ".lock", "*.sock", "*authority*", "*.pem", "memory*"]
LEFT_OUT += ["cache", "boot", "kernels", "saved", "written-*", ".git"]


@contextmanager
def project_in_place(home):
    subprocess.run(["mount", "--bind", home.path, PLACE], check=True)
    try:
        env = {**home.env, "HOME": str(PLACE), "VMCTL_HOME": str(PLACE / ".vmctl")}
        files = {"README": "hello\n", "vmctl.conf": "[vm]\nmemory = 512M\n"}
        yield Folder(PLACE, env, online=False).project("project", files)
    finally:
        subprocess.run(["umount", "--lazy", PLACE], check=True)


@contextmanager
def opened(stored):
    with Home(seeded=False) as home:
        shutil.copytree(stored / "state", home.state)
        subprocess.run(["chown", "--recursive", f"{sealed.USER}:", home.state], check=True)
        home.run("chmod", "--recursive", "go=", home.state)
        with project_in_place(home) as project:
            yield project


def holds(found, expected):
    """Later releases may list more members."""
    if isinstance(expected, dict):
        return all(key in found and holds(found[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == expected


def list_all(project):
    listed = {command: project.json(*command.split()) for command in LISTINGS}
    # Defaults and sizes on disk are not stored.
    listed["config get"] = {
        name: listed["config get"][name] for name in ("vm.memory", "env.MARK", "network.allow")
    }
    for entry in listed["ls"] + listed["snapshot ls"]:
        for member in ("disk_used", "outdated", "size"):
            entry.pop(member, None)
    return listed


@pytest.mark.parametrize("stored", sorted(STORED.glob("*")), ids=lambda path: path.name)
def test_an_earlier_state_folder_opens(stored):
    expected = json.loads((stored / "listed.json").read_text())
    with opened(stored) as project:
        found = list_all(project)
        for command in LISTINGS:
            assert expected[command] and holds(found[command], expected[command]), command
        project.vmctl("audit", "--verify")
        project.vmctl("undo")
        assert (project.path / "notes").read_text() == "precious\n"
        project.vmctl("config", "set", "env.MARK", "changed")


def store(stored):
    with Home() as home, project_in_place(home) as project:
        project.vmctl("trust", "--yes")
        project.vmctl("config", "set", "env.MARK", "kept")
        project.vmctl("net", "allow", "a.test")
        project.vmctl("secret", "set", "KEY", "--host", "a.test", input="no real secret")
        project.write("notes", "precious\n")
        project.guest("git commit -q --allow-empty -m Second && rm notes")
        project.vmctl("snapshot", "save", "first")
        project.vmctl("stop")
        shutil.copytree(home.state, stored / "state", ignore=shutil.ignore_patterns(*LEFT_OUT))
    with opened(stored) as project:
        (stored / "listed.json").write_text(json.dumps(list_all(project), indent=1) + "\n")


if __name__ == "__main__":
    sealed.enter()
    store(STORED / sys.argv[1])
