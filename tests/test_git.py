"""Git in a real guest. tests/unit/test-git-exchange.c has the rules for what follows and waits."""

import os
import random
import re
import signal
import subprocess

import pytest

import sealed
from home import Folder, wait_for

VIEW = "git log --format='%H %s' && git status --porcelain --branch"


def host(folder, script, **options):
    return folder.run("sh", "-ec", script, **options).stdout


def commit(name):
    return f"echo {name} >> {name} && git add {name} && git commit -qm {name}"


def assert_agreed(folder):
    assert folder.guest(VIEW).stdout == host(folder, VIEW)


def mounted(project, folder):
    """Runs a folder's commands in the shared VM, which saves starting another."""
    project.vmctl("mount", "add", folder.path)
    return lambda script: project.guest(f"cd '{folder.path}' && {script}")


def test_commits_cross_both_ways_with_no_command(project):
    project.guest(f"git switch -qc topic && {commit('guests')}")
    assert project.git("log", "-1", "--format=%s %an %ae") == "guests Test test@example.com"
    assert project.git("status", "--porcelain", "--branch") == "## topic"
    host(project, f"git switch -q main && {commit('hosts')} && echo new > untracked")
    assert_agreed(project)
    project.guest("git switch -q topic && git rebase -q main && git stash -qu && git stash pop -q")
    assert project.git("log", "--format=%s").split() == ["guests", "hosts", "First"]

    # A command that is still running sees the host's commit, and the host sees its own.
    script = f"echo; until git log -1 --format=%s | grep -q during; do :; done; {commit('reply')}"
    argv = sealed.VMCTL, "exec", "--", "sh", "-c", f"{script}; cat"
    with project.popen(*argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        host(project, commit("during"))
        wait_for(lambda: project.git("log", "-1", "--format=%s") == "reply")
    host(project, "rm untracked; git switch -q main")


def test_the_users_name_holds_in_the_guests_own_repositories(project):
    script = f"git init -q /tmp/own && cd /tmp/own && {commit('file')} && git log --format=%ae"
    assert project.guest(script).stdout == "test@example.com\n"


def test_the_guest_sees_no_credential_and_cannot_reach_the_hosts_git(project):
    project.git("remote", "add", "origin", "https://me:SECRET@example.com/a.git")
    project.git("update-ref", "refs/remotes/origin/main", "HEAD")
    project.git("branch", "--set-upstream-to", "origin/main")
    assert project.guest("git remote get-url origin; git status -sb").stdout.split("\n")[:2] == [
        "https://example.com/a.git",
        "## main...origin/main",
    ]
    before = host(project, "cat .git/config; find .git/objects .git/hooks | sort")
    found = project.guest(
        "objects=$(cat $(git rev-parse --git-dir)/objects/info/alternates);"
        "ls ${objects:?} | head -1;"
        "mount -o remount,rw /run/vmctl/shares; rm -rf ${objects:?}/* .git; echo x > .git;"
        "grep -rs SECRET /var/lib/vmctl/git .git; git cat-file -t HEAD",
        root=True,
        check=False,
    ).stdout.split()
    assert len(found) == 2 and found[1] == "commit"
    assert host(project, "cat .git/config; find .git/objects .git/hooks | sort") == before
    project.git("remote", "remove", "origin")


def test_a_rewrite_of_the_hosts_commit_waits_for_review(project):
    host(project, commit("precious"))
    told = project.guest("git commit -q --amend -m rewritten").stderr
    assert "'main' waits for 'vmctl review'" in told
    assert project.git("log", "-1", "--format=%s") == "precious"
    assert project.guest("true").stderr == ""
    (waiting,) = project.json("review")["pending"]
    assert project.git("log", "-1", "--format=%s", waiting["ref"]) == "rewritten"
    assert (
        "review it again"
        in project.vmctl("review", "--accept", "main", "0" * 9, check=False).stderr
    )
    project.vmctl("review", "--reject", "main")
    assert project.guest("git log -1 --format=%s").stdout == "precious\n"

    # The guest cannot write the file, but it can put it in a commit.
    project.guest(
        "git update-index --add --cacheinfo 100644,$(git hash-object -w README),.envrc &&"
        "git commit -qm envrc"
    )
    (waiting,) = project.json("review")["pending"]
    assert ".envrc, which is protected" in waiting["reason"]
    project.vmctl("review", "--accept", "main", waiting["value"])
    assert project.git("log", "-1", "--format=%s") == "envrc"
    project.git("reset", "--hard", "HEAD~1")


def test_a_teammates_change_to_a_protected_file_can_be_checked_out(project):
    host(
        project,
        "echo old > .envrc; git add .envrc; git commit -qm old; git switch -qc team; mkdir .vscode;"
        "echo new > .envrc; echo {} > .vscode/tasks.json; git add .; git commit -qm new;"
        "git update-ref refs/remotes/up/main HEAD; git switch -q main; git branch -qD team",
    )
    result = project.guest(f"git switch -qc mine && {commit('mine')} && git rebase -q up/main")
    assert result.stderr == ""
    assert (project.path / ".envrc").read_text() == "new\n"
    assert (project.path / ".vscode/tasks.json").read_text() == "{}\n"
    assert project.git("status", "--porcelain", "--branch") == "## mine"
    project.guest("git switch -q main")
    assert host(project, "cat .envrc; git status --porcelain") == "old\n"
    project.guest("rm .envrc; echo evil > .envrc", check=False)
    assert "evil" not in host(project, "cat .envrc || true; git restore .envrc")


def test_hook_folders_and_hidden_files_follow_the_hosts_git(project):
    project.git("config", "core.hooksPath", "tools/hooks")
    plant = "mkdir -p {0} && echo 'touch marker' > {0}/pre-commit && chmod +x {0}/pre-commit"
    assert project.guest(plant.format("tools/hooks"), check=False).returncode != 0
    project.write("tools/hooks/README", "")
    assert project.guest(plant.format("tools/hooks"), check=False).returncode != 0
    project.guest(plant.format("tools/other"))
    project.git("commit", "--allow-empty", "-m", "hookless")
    assert not (project.path / "marker").exists()
    host(project, "git config --unset core.hooksPath; rm -r tools; echo sample > .env.example")

    assert project.guest("cat .env.example", check=False).stdout == ""
    project.git("add", ".env.example")
    assert project.guest("cat .env.example").stdout == "sample\n"
    project.git("rm", "--cached", ".env.example")
    assert project.guest("cat .env.example", check=False).stdout == ""
    host(project, "rm .env.example")


def test_review_puts_what_the_host_might_run_first(project):
    project.write("package.json", '{"scripts": {"test": "true"}}')
    host(project, "git add package.json; git commit -qm manifest")
    project.vmctl("review", "--done")
    project.guest(
        """echo '{"scripts": {"test": "true", "postinstall": "sh \\u001b x"}}' > package.json;"""
        "echo a > a.txt; echo all: > Makefile; echo > tool; chmod +x tool; echo > tmp; rm tmp;"
        "ln -s /etc/passwd out; ln -s a.txt within; git commit -qam scripts"
    )
    host(project, "echo > hosts.sh")
    review = project.json("review")
    assert [(os.path.basename(file["path"]), file["risk"]) for file in review["files"]] == [
        ("Makefile", "build script"),
        ("out", "link out of the tree"),
        ("package.json", "package.json scripts"),
        ("tool", "executable"),
        ("a.txt", None),
        ("within", None),
    ]
    assert [entry["subject"] for entry in review["commits"]] == ["scripts"]
    text = project.vmctl("review", "--done").stdout
    assert "postinstall: sh \\x1b x" in text and "test: true" not in text
    assert "no files" in project.vmctl("review").stdout
    project.git("clean", "-fdq")


def test_worktrees_appear_in_the_running_vm(project):
    project.guest("echo kept > /tmp/same-vm")
    made = project.json("worktree", "add", "feature/a")
    worktree = Folder(project.path.parent / f"{project.path.name}-feature-a", project.env, False)
    assert made["path"] == str(worktree.path) and made["shared"]
    assert worktree.guest(f"{commit('linked')} && cat /tmp/same-vm").stdout == "kept\n"
    assert project.git("log", "-1", "--format=%s", "feature/a") == "linked"
    assert worktree.git("status", "--porcelain") == ""

    worktree.write("unsaved", "work")
    assert "unsaved" in project.vmctl("worktree", "rm", "feature/a", check=False).stderr
    project.write(".git/info/exclude", "unsaved\n")
    assert "!! unsaved" in project.vmctl("worktree", "rm", "feature/a", check=False).stderr
    project.write(".git/info/exclude", "")
    project.vmctl("worktree", "rm", "--force", "feature/a")
    assert not worktree.path.exists()
    project.guest("git switch -q feature/a && git switch -q main")

    project.git("worktree", "add", "../users-own")
    assert [entry["shared"] for entry in project.json("worktree", "ls")] == [True, False]
    project.vmctl("worktree", "add", "users-own")
    project.vmctl("worktree", "rm", "users-own")
    assert (project.path.parent / "users-own/README").exists()
    assert "cannot be a branch" in project.vmctl("worktree", "add", "a..b", check=False).stderr


LAYOUTS = {
    "bare": "git clone -q --bare $SOURCE bare.git; git -C bare.git worktree add -q ../it main",
    "relative": "git clone -q $SOURCE top; git -C top worktree add -q ../it;"
    "echo 'gitdir: ../top/.git/worktrees/it' > it/.git",
    "shallow": "git clone -q --depth 1 file://$SOURCE it",
    "borrowing": "git clone -q --shared $SOURCE it",
    "empty": "git init -q --object-format=sha256 it",
    "submodule": "git init -q it; cd it; git -c protocol.file.allow=always submodule -q add $SOURCE"
    " sub; git commit -qm sub",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(home, project, layout):
    source = home.project()
    host(source, commit("second"))
    place = home.folder(layout)
    host(place, LAYOUTS[layout], env={"SOURCE": str(source.path)})
    it = place.folder("it")
    guest = mounted(project, it)
    inner = f"(cd sub && {commit('inner')}) && git add sub &&" * (layout == "submodule")
    result = guest(f"{inner} mkdir deep && cd deep && {commit('file')} && cd .. && {VIEW}")
    assert (result.stdout, result.stderr) == (host(it, VIEW), "")
    assert it.git("log", "-1", "--format=%s") == "file"
    assert it.git("status", "--porcelain") == ""
    it.git("fsck", "--no-dangling")
    project.vmctl("mount", "rm", it.path)
    assert project.guest("ls /run/vmctl/shares | grep -c objects").stdout == "1\n"


def test_no_verb_runs_a_program_that_the_repository_names(home):
    project = home.project(files={".gitattributes": "* filter=x diff=x\n", "file": "one\n"})
    marker = home.path / "marker"
    program = home.write("program", f"#!/bin/sh\ntouch {marker}\nexit 1\n")
    program.chmod(0o755)
    for (
        key
    ) in "core.fsmonitor diff.external diff.x.textconv filter.x.clean filter.x.smudge".split():
        project.git("config", key, program)
    project.guest("echo two >file; git commit -qam Two; echo three >file")
    for command in "ls; status; review; worktree ls; snapshot save --disk-only; rm --force".split(
        ";"
    ):
        project.vmctl(*command.split())
    assert not marker.exists()
    project.git("status")
    assert marker.exists()


def test_git_works_from_a_folder_inside_a_linked_worktree(home):
    project = home.project(files={"deep/file": ""})
    project.git("worktree", "add", "-q", "../beside")
    deep = home.folder("beside/deep")
    deep.guest(commit("inner"))
    assert project.git("log", "-1", "--format=%s", "beside") == "inner"

    # A crash may leave commits that only the guest has.
    os.kill(deep.json("status")["pids"]["supervisor"], signal.SIGKILL)
    wait_for(lambda: deep.json("status")["state"] == "crashed")
    assert "after its last exchange" in deep.vmctl("rm", check=False).stderr
    deep.vmctl("rm", "--force")
    assert (deep.path / "inner").exists()


def test_a_throwaway_vm_has_git_and_sends_nothing_back(project):
    assert_agreed(project)
    before = host(project, f"git for-each-ref; {VIEW}")
    script = f"{VIEW} && {commit('thrown')} && git branch away"
    assert project.vmctl("run", "--", "sh", "-c", script).stdout == host(project, VIEW)
    assert host(project, f"git for-each-ref; {VIEW}") == before


def test_a_stopped_vm_survives_gc_and_rm_names_its_stash(home):
    project = home.project("odd, name\n")
    host(project, f"git switch -qc doomed; {commit('doomed')}")
    project.guest("echo edit >> doomed && git stash -q")
    project.vmctl("stop")
    host(
        project,
        f"git switch -q main; git branch -qD doomed; {commit('later')};"
        "git reflog expire --expire=now --all; git gc -q --prune=now",
    )
    assert_agreed(project)
    assert project.guest("git show stash^:doomed; git fsck --no-dangling").stdout == "doomed\n"
    project.vmctl("stop")
    refused = project.vmctl("rm", check=False)
    assert refused.returncode != 0 and "1 git stash in" in refused.stderr
    assert "last exchange" not in refused.stderr
    project.vmctl("rm", "--force")
    assert project.git("for-each-ref", "refs/vmctl") == ""


@pytest.mark.online
def test_husky_hooks_run_on_guest_commits(online_home):
    files = {
        "package.json": '{"scripts": {"prepare": "husky"}, "devDependencies": {"husky": "9.1.7"}}',
        ".husky/pre-commit": "echo hook ran in $(hostname)\n",
        ".gitignore": "node_modules/\npackage-lock.json\n",
    }
    project = online_home.project(files=files)
    project.git("config", "core.hooksPath", ".husky/_")
    project.write(".husky/_/.gitignore", "*")
    result = project.guest(f"npm install --silent && npm run --silent prepare && {commit('file')}")
    assert "hook ran" in result.stderr + result.stdout
    assert project.git("log", "-1", "--format=%s") == "file"
    assert os.listdir(project.path / ".husky/_") == [".gitignore"]


def random_operation(chance, name):
    """A script that may fail, and prints "[BRANCH ID] SUBJECT" if it makes a commit."""
    branch = f"b{chance.randrange(3)}"
    return chance.choice(
        [
            *[f"echo {name} > {name} && git add {name} && git commit -m {name} | head -1"] * 4,
            f"git switch -q {branch} || git switch -qc {branch}",
            "git switch -q main",
            f"git commit --allow-empty --amend -m {name} | head -1",
            f"git merge -q -m {name} {branch} >&2 || git merge --abort",
            "git reset -q --keep HEAD~1",
            f"git branch -qD {branch}",
        ]
    )


def test_interleaved_operations_lose_no_commit(home, project):
    seed = int(os.environ.get("VMCTL_TEST_SEED", "1"))
    chance = random.Random(seed)
    it = home.project()
    project.vmctl("mount", "add", it.path)
    made = {}
    for step in range(int(os.environ.get("VMCTL_TEST_STEPS", "25"))):
        script = f"cd '{it.path}'; {random_operation(chance, f'guest{step}')}"
        argv = sealed.VMCTL, "exec", "--", "sh", "-c", script
        with project.popen(
            *argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
        ) as guest:
            if chance.random() < 0.5:
                guest.wait()
            operation = random_operation(chance, f"host{step}")
            # The host may drop its own last commit before any command has shown it to the VM.
            if re.search("--amend|reset|branch -qD", operation):
                made.pop(f"host{step - 1}", None)
            printed = host(it, operation, check=False)
            printed += guest.stdout.read()
        made |= {name: id for id, name in re.findall(r"(\w+)\] (\w+)$", printed, re.MULTILINE)}
        if chance.random() < 0.4:
            for entry in project.json("review")["pending"]:
                if entry["state"] == "waiting":
                    verdict = chance.choice(["--accept", "--reject"])
                    project.vmctl("review", verdict, entry["name"], check=False)

    for _ in range(3):
        for entry in project.json("review")["pending"]:
            project.vmctl("review", "--reject", entry["name"], check=False)
    assert project.json("review")["pending"] == [], f"seed {seed}"
    refs = "git show-ref --head --heads; git symbolic-ref HEAD"
    assert project.guest(f"cd '{it.path}'; git fsck --no-dangling && {refs}").stdout == host(
        it, refs
    )
    host(it, "git reflog expire --expire=now --all; git gc -q --prune=now; git fsck --no-dangling")
    reachable = "\n" + it.git("rev-list", "--all")
    assert len(made) > 10
    assert [name for name, id in made.items() if f"\n{id}" not in reachable] == [], f"seed {seed}"
    project.vmctl("mount", "rm", it.path)
