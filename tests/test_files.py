"""The share as a file system: what programs expect of one, and the host's changes."""

import fcntl
import os
import subprocess

import pytest

import sealed
from big_tree import walk_200000_files
from home import wait_for

WATCHER = r"""
import ctypes, os, struct, sys
libc = ctypes.CDLL(None)
fd = libc.inotify_init()
assert libc.inotify_add_watch(fd, sys.argv[1].encode(), 0x2 | 0x4 | 0xC0 | 0x100 | 0x200) > 0
KINDS = {0x2: "modify", 0x4: "attrib", 0x40: "from", 0x80: "to", 0x100: "create", 0x200: "delete"}
print("ready", flush=True)
while data := os.read(fd, 65536):
    while data:
        _, mask, _, length = struct.unpack_from("iIII", data)
        print(KINDS[mask & 0xFFF], data[16 : 16 + length].rstrip(b"\0").decode(), flush=True)
        data = data[16 + length :]
"""


def python(folder, program):
    return folder.vmctl("exec", "--", "python3", "-c", program).stdout


def test_ordinary_file_semantics(project):
    python(
        project,
        r"""
import fcntl, mmap, os, socket
os.makedirs("posix/a"); os.chdir("posix")
with open("a/file", "w+b") as file:
    file.write(b"12345678"); file.flush()
    with mmap.mmap(file.fileno(), 8) as view:
        view[:2] = b"ab"
    os.link("a/file", "link")
    with open("link", "ab") as link:
        link.write(b"9")
    assert open("a/file", "rb").read() == b"ab3456789" and os.stat("a/file").st_nlink == 2
    os.rename("a", "b")
    file.seek(0); file.write(b"A")
with open("gone", "w+") as file:
    os.unlink("gone"); file.write("still here"); file.truncate(5); file.seek(0)
    assert file.read() == "still" and os.fstat(file.fileno()).st_nlink == 0
for lock in fcntl.flock, fcntl.lockf:
    with open("link", "r+") as file:
        lock(file, fcntl.LOCK_EX)
        if os.fork() == 0:
            try: lock(open("link", "r+"), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError: os._exit(0)
            os._exit(1)
        assert os.wait()[1] == 0
socket.socket(socket.AF_UNIX).bind("socket")
os.symlink("b/file", "symlink"); os.utime("link", (1, 2))
open(b"odd\xff\n,name", "w").close()
with open("big", "wb") as file:
    file.write(bytes(range(256)) * 20000)
assert sorted(os.listdir(b".")) == [b"b", b"big", b"link", b"odd\xff\n,name", b"socket", b"symlink"]
""",
    )
    made = project.path / "posix"
    assert (made / "symlink").read_bytes() == b"Ab3456789"
    assert (made / "link").stat().st_mtime == 2
    assert (made / "big").read_bytes() == bytes(range(256)) * 20000


def test_everything_belongs_to_the_host_user_and_nothing_is_setuid(project):
    project.guest("mkdir by-root; cp /bin/true by-root; ln -s x by-root/link", root=True)
    project.guest("chown 0:0 by-root/true && chmod 6755 by-root/true && by-root/true", root=True)
    folder = project.path / "by-root"
    owners = {path.lstat().st_uid for path in (folder, *folder.iterdir())}
    assert owners == {project.path.stat().st_uid}
    status = (folder / "true").stat()
    assert status.st_mode & 0o7777 == 0o755
    seen = project.guest("stat -c '%U %i %Z' by-root/true").stdout.split()
    assert seen == [sealed.USER, str(status.st_ino), str(int(status.st_ctime))]


def test_a_command_sees_every_earlier_host_edit(project):
    look = "cd edits; ls | xargs; cat file new sub/inner link; stat -c %a file; true"
    for name in "file", "doomed", "sub/inner":
        project.write(f"edits/{name}", "one\n")
    project.run("ln", "-s", "file", "edits/link")
    assert project.guest(look).stdout == "doomed file link sub\none\none\none\n644\n"
    project.run(
        "sh",
        "-c",
        "cp -p file ../time; echo two > file; touch -r ../time file; chmod 600 file; rm doomed;"
        "echo new > new; mv sub moved; mkdir sub; echo other > sub/inner; ln -sf moved/inner link",
        cwd="edits",
    )
    assert project.guest(look).stdout == "file link moved new sub\ntwo\nnew\nother\none\n600\n"
    with open(project.path / "edits/file", "a") as held:
        print("appended", file=held, flush=True)
        assert project.guest("cat edits/file").stdout == "two\nappended\n"


def test_more_host_edits_than_are_replayed_one_by_one(project):
    project.run("sh", "-c", "mkdir bulk; cd bulk; for i in $(seq 1200); do echo 1 > $i; done")
    look = "cd bulk; ls -l | wc -l; cat 7 1199"
    assert project.guest(look).stdout == "1201\n1\n1\n"
    project.vmctl("exec", "--detach", "--", "sh", "-c", "cd bulk; exec 3<7; sleep 1000")
    project.run("sh", "-c", "for i in $(seq 1300); do echo 22 > $i; done; rm 8", cwd="bulk")
    assert project.guest(look).stdout == "1300\n22\n22\n"


def test_host_changes_wake_watchers_and_nothing_echoes(project):
    file = project.write("watched/file", "one")
    log = project.path.parent / "events"
    command = (sealed.VMCTL, "exec", "--", "python3", "-c", WATCHER, "watched")
    with open(log, "w") as output:
        watcher = project.popen(*command, stdin=subprocess.DEVNULL, stdout=output)

    def events_of(change):
        """A later change of the host's is replayed later, so it marks the end."""
        start = len(log.read_text())
        change()
        project.guest("true")
        project.run("mkdir", f"watched/end-{start}")
        wait_for(lambda: log.read_text().endswith(f"create end-{start}\n"))
        return log.read_text()[start:].splitlines()[:-1]

    def on_host(script):
        return events_of(lambda: project.run("sh", "-c", script, cwd="watched"))

    try:
        wait_for(lambda: "ready" in log.read_text())
        assert set(on_host("echo two >> file")) == {"modify file"}
        assert "create file" in on_host("echo three > ../saved; mv ../saved file")
        before = file.stat()
        assert "create new" in on_host("touch new")
        assert on_host("rm new") == ["delete new"]
        assert on_host("echo secret > .env") == []
        assert (file.read_text(), file.stat().st_ctime_ns) == ("three\n", before.st_ctime_ns)
        own = events_of(lambda: project.guest("cd watched; echo x > own; mv own own2; rm own2"))
        assert own == ["create own", "modify own", "from own", "to own2", "delete own2"]
    finally:
        watcher.terminate()
        watcher.wait()


def test_guest_only_folders_come_and_go_on_the_data_disk(home):
    project = home.project(files={"packages/a/index.js": "", "packages/b/index.js": ""})
    copy = project.write("node_modules/host.js", "host")
    is_on_disk = "stat -f -c %T"
    result = project.guest(f"""set -e
        test ! -e node_modules
        mkdir -p node_modules/x packages/a/node_modules packages/b/.venv
        echo first > node_modules/x/file; rmdir node_modules 2> /dev/null && exit 1
        rm -rf node_modules; test ! -e node_modules
        mkdir node_modules; ls -A node_modules; echo second > node_modules/file
        echo nested > packages/a/node_modules/file; mv packages/a packages/c
        echo moved > packages/b/.venv/file; mv packages/b/.venv packages/b/node_modules
        {is_on_disk} node_modules packages/*/node_modules | uniq; sleep 0.3""")
    assert result.stdout == "ext2/ext3\n"

    project.vmctl("stop")
    look = "cat node_modules/file packages/*/node_modules/file"
    assert project.guest(look).stdout == "second\nmoved\nnested\n"
    project.run("mv", "packages/c", "away")
    assert project.guest(look).stdout == "second\nmoved\n"
    project.run("mv", "away", "packages/c")
    assert project.guest(look).stdout == "second\nmoved\nnested\n"

    project.guest("umount node_modules; ls node_modules; echo x > node_modules/host.js", root=True)
    assert copy.read_text() == "host"
    on_host = [path for path in project.path.rglob("*") if path.name in ("node_modules", ".venv")]
    assert on_host == [copy.parent] and os.listdir(copy.parent) == ["host.js"]


def test_guest_only_folders_follow_a_restored_snapshot(home):
    project = home.project()
    project.guest("mkdir node_modules; echo saved > node_modules/file")
    project.vmctl("snapshot", "save", "before")
    project.guest("rm -r node_modules; mkdir .venv")
    project.vmctl("snapshot", "restore", "before")
    look = "ls -A; cat node_modules/file; rm -r node_modules"
    assert project.guest(look).stdout.split() == [".git", "README", "node_modules", "saved"]


def test_mount_adds_and_removes_folders_live(home, project):
    other = home.project(files={"marker": "other\n", ".envrc": ""})
    other.write(".env", "secret")
    project.vmctl("mount", "add", other.path, "--ro")
    assert project.guest(f"cat {other.path}/marker").stdout == "other\n"
    write = f"cd {other.path} && echo x > new"
    refused = project.guest(f"mount -o remount,rw {other.path}; {write}", root=True, check=False)
    assert "Read-only" in refused.stderr and not (other.path / "new").exists()

    project.vmctl("mount", "add", other.path)
    project.guest(f"{write} && test ! -e .env && ! mkdir .vscode")
    assert (other.path / "new").read_text() == "x\n"
    listed = {mount["path"]: mount["read_only"] for mount in project.json("mount", "ls")}
    assert listed == {str(project.path): False, str(other.path): False}

    project.vmctl("mount", "rm", other.path)
    left = project.guest(f"cat {other.path}/marker /run/vmctl/shares/*/marker", check=False)
    assert left.stdout == ""


@pytest.mark.parametrize(
    "path, reason",
    [
        ("..", "home folder"),
        (".git", "git folder"),
        ("inner", "already shared"),
        ("../plain", "--yes"),
        ("../plain/.vscode", "--ro"),
        ("README", "not a folder"),
        ("absent", "No such file"),
    ],
)
def test_mount_refuses(project, path, reason):
    project.run("mkdir", "-p", "inner", "../plain/.vscode")
    before = project.json("mount", "ls")
    assert reason in project.vmctl("mount", "add", path, check=False).stderr
    assert project.json("mount", "ls") == before


def test_a_share_that_became_a_link_is_not_followed(home):
    project = home.project()
    plain = home.folder("swapped")
    project.vmctl("mount", "add", plain.path, "--yes")
    home.run("sh", "-c", "rmdir swapped; ln -s . swapped")
    assert "symbolic link" in project.vmctl("up", check=False).stderr
    project.vmctl("mount", "rm", plain.path)
    project.vmctl("up")


@pytest.mark.one_host
def test_a_tree_of_200000_files(home):
    walk_200000_files(home.project(files={".gitignore": "tree\n"}))


def test_locks_do_not_cross_to_the_host_and_the_manual_says_so(project):
    with project.write("locked", "").open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert project.run("flock", "-n", "locked", "true", check=False).returncode == 1
        project.guest("flock -n locked true")
    assert "but not from the host's" in (sealed.CHECKOUT / "docs/files.md").read_text()


@pytest.mark.online
def test_package_managers_keep_to_the_data_disk(online_home):
    manifest = '{"scripts": {"prepare": "husky"}, "dependencies": {"husky": "9.1.7"}}'
    files = {"package.json": manifest, ".husky/pre-commit": "echo hook ran\n"}
    project = online_home.project(files={**files, ".gitignore": "node_modules\n.venv\n"})
    script = """set -e
        pnpm install; git commit --allow-empty -m Second
        rm -rf node_modules; npm install --no-audit --ignore-scripts
        npm ci --no-audit --ignore-scripts; ls node_modules/husky/index.js
        python3 -m venv --without-pip .venv; uv venv --clear; .venv/bin/python -c pass"""
    assert "hook ran" in project.guest(script, timeout=600).stderr
    on_host = project.git("status", "--short", "--ignored").split("\n")
    assert on_host == ["?? package-lock.json", "?? pnpm-lock.yaml"]
