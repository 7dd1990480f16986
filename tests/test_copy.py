"""vmctl cp. tests/unit/test-archive.c has the forged streams."""

import os
import stat

import pytest

ODD_NAME = os.fsdecode(b"a b,\n\xff")


@pytest.fixture
def outside(home, request):
    """A host folder that no VM is shown."""
    return home.folder(f"outside-{request.node.originalname}")


def test_a_tree_goes_in_and_comes_back(project, outside):
    large = os.urandom(3 << 20)
    outside.write(f"tree/{ODD_NAME}/large", large)
    script = outside.write("tree/script", "#!/bin/sh\necho ran\n")
    script.chmod(0o750)
    os.utime(script, (1, 1_000_000))
    outside.run("ln", "-s", "script", "tree/link")

    project.vmctl("cp", outside.path / "tree", "vm:~")
    assert project.guest("~/tree/link").stdout == "ran\n"
    result = project.vmctl("cp", "-r", "vm:~/tree", outside.path / "back")
    assert result.stdout + result.stderr == ""

    back = outside.path / "back"
    assert (back / ODD_NAME / "large").read_bytes() == large
    assert os.readlink(back / "link") == "script"
    status = (back / "script").stat()
    assert (stat.S_IMODE(status.st_mode), status.st_mtime) == (0o750, 1_000_000)


def test_relative_paths_and_several_sources(project, outside):
    project.write("sub/one", "1")
    project.write("sub/two", "2")
    project.guest("mkdir /tmp/both")
    project.vmctl("cp", "one", "two", "vm:/tmp/both", cwd="sub")
    assert project.guest("cat /tmp/both/*").stdout == "12"
    project.vmctl("cp", "vm:one", "vm:/tmp/both/two", outside.path, cwd="sub")
    assert sorted(os.listdir(outside.path)) == ["one", "two"]

    result = project.vmctl("cp", "vm:one", "vm:two", outside.path / "new", cwd="sub", check=False)
    assert result.returncode == 1
    assert not (outside.path / "new").exists()


def test_a_shared_file_survives_being_copied_onto_itself(project):
    file = project.write("same", "content")
    project.vmctl("cp", "same", "vm:same")
    project.vmctl("cp", "vm:same", "same")
    assert file.read_text() == "content"


def test_root_is_asked_for(project):
    refused = project.vmctl("cp", "README", "vm:/etc", check=False)
    assert refused.returncode == 1
    assert "'/etc/README': Permission denied" in refused.stderr
    project.vmctl("cp", "--root", "README", "vm:/etc")
    assert project.guest("cat /etc/README").stdout == "hello\n"


@pytest.mark.parametrize(
    ("operands", "words"),
    [
        (("README", "copy"), "must start with 'vm:'"),
        (("vm:a", "vm:b"), "must start with 'vm:'"),
        (("missing", "vm:/tmp"), "'missing': No such file"),
        (("vm:/missing", "."), "'/missing': No such file"),
        (("vm:/etc/passwd", "missing/file"), "No such file"),
        (("vm:/etc/passwd", "/usr"), "Permission denied"),
        (("vm:/usr/bin", "/usr/lib"), "Permission denied"),
        (("/usr/bin", "vm:/usr/lib"), "Permission denied"),
        (("vm:/dev/zero", "."), "not a file or a folder"),
    ],
)
def test_errors_name_their_cause(project, operands, words):
    result = project.vmctl("cp", *operands, check=False)
    assert result.returncode == 1
    assert words in result.stderr


def test_nothing_that_runs_unasked_comes_out(project, outside):
    project.guest(
        """mkdir -p /tmp/bait/.vscode && cd /tmp/bait && git init -q && git init -q --bare bare
        echo x | tee plain .envrc .vscode/tasks.json setuid && chmod 4777 setuid
        mkfifo pipe && ln -s ~/.ssh keys && ln -s ~ "$(printf 'esc\\033]52;')" """
    )
    result = project.vmctl("cp", "vm:/tmp/bait/.", outside.path)
    assert sorted(os.listdir(outside.path)) == ["bare", "plain", "setuid"]
    assert stat.S_IMODE((outside.path / "setuid").stat().st_mode) == 0o775
    assert outside.run("git", "-C", "bare", "rev-parse", check=False).returncode != 0
    for name in (".git", ".envrc", ".vscode", "pipe", "keys"):
        assert f"/{name}'" in result.stderr
    assert "\033" not in result.stderr

    project.vmctl("cp", "vm:/tmp/bait/.envrc", "vm:/tmp/bait/.vscode", outside.path)
    assert (outside.path / ".envrc").exists()
    assert (outside.path / ".vscode/tasks.json").exists()


def test_dotfiles_stay_out_of_the_home_folder(home, project, outside):
    project.guest("echo x | tee ~/.bashrc ~/visible")
    project.vmctl("cp", "vm:~", outside.path)
    assert (outside.path / home.path.name / ".bashrc").exists()
    project.guest("mkdir /tmp/dots && cp ~/.bashrc ~/visible /tmp/dots")
    project.vmctl("cp", "vm:/tmp/dots/.", home.path)
    assert (home.path / "visible").exists()
    assert not (home.path / ".bashrc").exists()


def test_a_link_that_the_guest_left_in_the_share_is_not_followed(project, outside):
    secret = outside.write("private/secret", "kept")
    project.guest(f"ln -s {secret.parent} dist && echo theirs >/tmp/secret")
    for operands in (("vm:/tmp/secret", "dist"), ("dist/secret", "vm:/tmp/stolen")):
        result = project.vmctl("cp", *operands, check=False)
        assert "symbolic link" in result.stderr
    assert secret.read_text() == "kept"

    outside.run("ln", "-s", "private", "users-own")
    project.vmctl("cp", outside.path / "users-own/secret", "vm:/tmp/given")
    assert project.guest("cat /tmp/given; ls /tmp/stolen", check=False).stdout == "kept"


def test_a_stopped_vm_is_started(project, outside):
    project.guest("echo kept >~/note")
    project.vmctl("stop")
    outside.vmctl("--vm", project.path.name, "cp", "vm:~/note", ".")
    assert (outside.path / "note").read_text() == "kept\n"
