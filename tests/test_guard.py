"""What guest root cannot do to a share, and how what it may do is undone."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

SECRET = "dummy-value-7f3a"


def snapshot(folder):
    """Everything in a worktree but its git folder."""
    found = {}
    for path in folder.rglob("*"):
        name = str(path.relative_to(folder))
        if name.split("/")[0] != ".git":
            is_file = path.is_file() and not path.is_symlink()
            content = os.readlink(path) if path.is_symlink() else is_file and path.read_bytes()
            found[name] = (path.lstat().st_mode, content)
    return found


def succeeding(project, attempts):
    """Runs each script as root, and returns those that succeed."""
    lines = (f"({script}) 2> /dev/null && echo {shlex.quote(script)}" for script in attempts)
    return project.guest("\n".join([*lines, "true"]), root=True).stdout.splitlines()


@pytest.fixture(scope="module")
def guarded(home):
    made = home.project()
    for name in ".envrc", "app/.vscode/tasks.json", "tools/settings.sh", ".claude/notes":
        made.write(name, "host\n")
    for name in "plain", "ready/settings.json", "half/HEAD", "half/objects/keep":
        made.write(name, "host\n")
    made.run("git", "init", "-q", "--bare", "fixture")
    made.run("git", "init", "-q", "nested")
    made.run("ln", "-s", "tools/settings.sh", ".exrc")
    made.write("secrets/.env", SECRET)
    made.write(".env.local", SECRET)
    made.vmctl("up")
    return made


def test_protected_paths_cannot_be_touched(guarded):
    before = snapshot(guarded.path)
    attempts = [
        "echo x >> .envrc",
        "truncate -s 0 .envrc",
        "chmod +x .envrc",
        "rm .envrc",
        "mv .envrc away",
        "mv plain .envrc",
        "ln .envrc alias",
        "ln plain tools/.envrc",
        "ln -s ../plain tools/.envrc",
        "echo x > tools/.ENVRC",
        "echo x > vmctl.conf",
        "echo x > tools/settings.sh",
        "echo x > .claude/settings.json",
        "echo x > app/.vscode/launch.json",
        "mkdir .vscode",
        "mv ready .vscode",
        "mv -T ready tools/.claude",
        "ln -s ../ready tools/.claude",
        "mv app elsewhere",
        "mkdir tools/.git",
        "mkdir half/refs",
        "echo x >> fixture/config",
        "echo x > fixture/hooks/post-update",
        "cat nested/.git/config",
        "mv nested elsewhere",
        "mkfifo fifo",
        "mknod device c 1 3",
    ]
    assert succeeding(guarded, attempts) == []
    assert snapshot(guarded.path) == before
    controls = ["echo x > .claude/notes", "mv ready set", "ln plain alias", "mkdir half/other"]
    assert succeeding(guarded, controls) == controls


def test_a_refusal_says_how_to_allow_that_one_path(guarded):
    write = "mkdir -p .idea && echo x > .idea/misc.xml"
    notice = guarded.guest("echo x > app/.vscode/my.json; sleep 0.1", check=False).stderr
    remedy = shlex.split(notice.partition("to allow it: ")[2].splitlines()[0])
    guarded.vmctl(*remedy[1:])
    assert len(succeeding(guarded, ["echo x > app/.vscode/my.json", write])) == 1
    guarded.vmctl("config", "set", "share.unprotect", ".idea/misc.xml")
    assert succeeding(guarded, [write, "echo x > .idea/other.xml"]) == [write]


def test_an_open_file_that_the_host_moves_to_a_protected_path(guarded):
    script = (
        "exec 3>> draft; echo early >&3; while [ -e draft ]; do sleep 0.05; done; echo late >&3"
    )
    mover = guarded.popen("sh", "-c", "until [ -s draft ]; do sleep 0.05; done; mv draft .mcp.json")
    assert guarded.guest(script, check=False).returncode != 0
    mover.wait()
    assert (guarded.path / ".mcp.json").read_text() == "early\n"


def test_hidden_files_stay_hidden_and_the_guest_has_its_own(guarded):
    search = f"grep -rl {SECRET} . /run/vmctl/shares; true"
    guarded.run("sh", "-c", "cp .env.local .env.new; mv .env.new .env.local; cp .env.local shown")
    assert {line.split("/")[-1] for line in guarded.guest(search, True).stdout.split()} == {"shown"}
    assert (
        guarded.vmctl("run", "--", "sh", "-c", "cat shown .env.local", check=False).stdout == SECRET
    )
    attempts = [
        "mv .env.local x",
        "ln .env.local x",
        "rm .env.local",
        "mv secrets x",
        "rm -r secrets",
    ]
    assert succeeding(guarded, attempts) == []

    own = (
        "echo own > .env.local; sed -i s/own/edited/ .env.local; cat .env.local; ls -a | grep local"
    )
    assert guarded.guest(own).stdout == "edited\n.env.local\n"
    assert (guarded.path / ".env.local").read_text() == SECRET
    assert (guarded.path / "secrets/.env").read_text() == SECRET

    guarded.vmctl("config", "set", "share.hide", "shown")
    assert guarded.guest(search, True).stdout == ""


def test_undo_brings_back_a_wiped_worktree(home):
    project = home.project(files={".gitignore": "ignored\n", "src/tracked": "committed\n"})
    project.write("src/tracked", "edited\n")
    project.write("ignored/deep/data", os.urandom(100_000))
    project.write(os.fsdecode(b"odd\xff\nname"), "odd").chmod(0o755)
    project.run("sh", "-c", "mkdir empty; ln -s src/tracked link")
    original = snapshot(project.path)

    project.guest("echo junk > src/tracked; mv ignored moved; echo mine > notes")
    edited = snapshot(project.path)
    project.guest("sleep 0.05")
    project.guest("rm -rf ./* .gitignore; ln -s /tmp src", root=True)
    assert set(snapshot(project.path)) == {"src"}
    assert "vmctl undo" in project.vmctl("rm", check=False).stderr
    project.vmctl("undo")
    assert snapshot(project.path) == edited
    assert project.guest("cat src/tracked").stdout == "junk\n"

    project.vmctl("stop")
    project.write("src/tracked", "the host's latest\n")
    project.vmctl("undo")
    assert snapshot(project.path) == {**original, "notes": edited["notes"]}
    assert "nothing to undo" in project.vmctl("undo").stdout
    project.vmctl("undo", project.json("undo", "--list")[0]["id"])
    assert (project.path / "src/tracked").read_text() == "the host's latest\n"


def test_nothing_is_destroyed_past_the_budget(guarded):
    guarded.vmctl("undo", "--forget", "--all")
    guarded.vmctl("config", "set", "share.undo-budget", "1M")
    for name in "first", "second":
        guarded.write(name, b"x" * 600_000)
    own = "head -c 2000000 /dev/zero > own; ln own link; rm link own"
    attempts = ["rm first", "rm second", "echo > second", "mv README second", own]
    assert succeeding(guarded, attempts) == ["rm first", own]
    assert "share.undo-budget" in guarded.guest("rm second; sleep 0.1").stderr
    guarded.vmctl("undo", "--forget", "--all")
    guarded.guest("rm second")


def test_writes_stop_before_the_disk_is_full(home, guarded):
    small = home.folder("small")
    options = f"size=10M,uid={small.path.stat().st_uid}"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "small", small.path], check=True)
    try:
        guarded.vmctl("mount", "add", small.path, "--yes")
        result = guarded.guest(f"cat /dev/zero > {small.path}/fill", root=True, check=False)
        assert "No space left" in result.stderr
        assert 7 << 20 < (small.path / "fill").stat().st_size <= 9 << 20
        guarded.vmctl("mount", "rm", small.path)
    finally:
        subprocess.run(["umount", "--lazy", small.path], check=True)


def test_the_mode_of_the_top_folder_is_the_hosts(guarded):
    before = guarded.path.stat().st_mode
    guarded.guest("mkdir inner; chmod 777 . inner", root=True)
    assert guarded.path.stat().st_mode == before
    assert (guarded.path / "inner").stat().st_mode & 0o777 == 0o777


def test_undo_brings_back_what_git_clean_took(home):
    project = home.project(files={".gitignore": "*.db\n"})
    project.write("data/local.db", "rows")
    project.write("draft", "words")
    original = snapshot(project.path)
    project.guest("git clean -fdxq")
    assert set(snapshot(project.path)) == {".gitignore"}
    project.vmctl("undo")
    assert snapshot(project.path) == original


def test_second_names_for_guarded_files(home):
    names = "tools/env.sh tools/other.sh app/a kit/settings.json kit/notes editor/keep task.json"
    nested = "lib/checks/pre-commit lib/source.c rc twin"
    project = home.project(files=dict.fromkeys(f"{names} {nested}".split(), "safe\n"))
    project.write("config/dev.conf", "KEY=private\n")
    project.write("config/open.conf", "open\n")
    setup = """
        ln -s ../tools/env.sh app/.envrc; git add app; git commit -qm Link
        ln -s config cfg; ln -s ../cfg/dev.conf app/.env; ln -s ../kit app/.claude
        ln -s ../editor app/.vscode; ln -s ../task.json editor/tasks.json
        git init -q lib; git -C lib config core.hooksPath checks
        ln rc .exrc; ln twin ../outside
    """
    project.run("sh", "-ec", setup)
    before = snapshot(project.path)
    guarded = (
        "tools/env.sh kit/settings.json task.json lib/checks/pre-commit lib/checks/new rc twin"
    )
    attempts = [f"echo x >>{name}" for name in guarded.split()]
    attempts += ["cat config/dev.conf", "chmod +x rc", "chmod 0 lib", "chmod 600 app"]
    attempts += ["rm cfg", "mv cfg away", "rm app/.claude"]
    attempts += ["ln twin third || exit 0; echo x >>third; status=$?; rm third; exit $status"]
    assert succeeding(project, attempts) == []
    assert snapshot(project.path) == before
    assert "another name" in project.guest("echo x >>twin; sleep 0.1").stderr

    controls = [f"echo x >>{name}" for name in ("tools/other.sh", "kit/notes", "lib/source.c")]
    controls += [
        "grep -q open config/open.conf",
        "sed -i s/safe/edited/ twin",
        "ln app/a b; ln b c; mv c d; echo x >>b; rm d; echo x >>app/a",
        "mkdir -p free/inner; chmod 0 free && chmod 755 free",
    ]
    assert succeeding(project, controls) == controls
    assert (home.path / "outside").read_text() == "safe\n"

    project.guest("ln kit/notes spare; mv spare .env.spare")
    project.run("ln", "kit/notes", ".envrc")
    assert succeeding(project, ["echo x >>kit/notes"]) == []

    copy = Path(project.json("fork", "second")["folder"])
    assert [path.name for path in (copy / "config").iterdir()] == ["open.conf"]
    for name in "second", project.json("status")["id"]:
        home.vmctl("--vm", name, "rm", "--force")
