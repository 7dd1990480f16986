"""What a project adds to its image, and what runs at each start."""

import pytest

from mocks import Internet

LOOK_AROUND = (
    "cat /proc/sys/kernel/random/uuid > /opt/built; env > /opt/env; "
    "ls /run/vmctl/shares > /opt/shares; cat /etc/ssl/certs/vmctl.pem > /opt/authority || true"
)


def trusted_project(home, settings, files=None):
    project = home.project(files={"vmctl.conf": f"[vm]\n{settings}\n", **(files or {})})
    project.vmctl("trust", "--yes")
    return project


def test_the_base_holds_nothing_of_one_machine(project):
    script = "ls /etc/ssh; ls /boot /var/lib/systemd; command -v pnpm uv cc make npm pip"
    found = project.guest(script, root=True).stdout
    assert "sshd_config" in found and "/usr/local/bin/pnpm" in found
    assert not any(name in found for name in ("ssh_host", "vmlinuz", "random-seed"))


def test_setup_is_built_once_with_nothing_of_the_users(home):
    home.vmctl("config", "set", "--global", "env.PRIVATE", "mine")
    first, second = (trusted_project(home, f"setup = {LOOK_AROUND}") for _ in range(2))
    built = first.guest("cat /opt/built").stdout
    assert second.guest("cat /opt/built").stdout == built
    assert first.guest("cat /opt/shares; echo $PRIVATE").stdout == "modules\nmine\n"
    assert "PRIVATE" not in first.guest("cat /opt/env").stdout
    ids = {project.guest("cat /etc/machine-id").stdout for project in (first, second)}
    assert len(ids) == 2

    (recipe,) = (row for row in home.json("image", "ls") if row["kind"] == "recipe")
    assert sorted(recipe["vms"]) == sorted([first.path.name, second.path.name])
    layer = (home.state / "layers" / recipe["id"] / "layer.qcow2").read_bytes()
    assert built.encode() in layer and b"BEGIN CERTIFICATE" not in layer

    assert "BEGIN CERTIFICATE" in first.guest("cat /etc/ssl/certs/vmctl.pem").stdout

    second.vmctl("config", "set", "network.allow", "more.example")
    assert second.vmctl("run", "--", "cat", "/opt/built").stdout != built
    assert not second.json("upgrade")["upgraded"]
    first.vmctl("stop")
    first.vmctl("config", "set", "vm.setup", "true")
    assert "vmctl upgrade" in first.vmctl("up").stderr


def test_a_failed_recipe_says_why_and_is_not_kept(home):
    project = trusted_project(home, "setup = echo it broke; false; echo went on")
    before = len(home.json("image", "ls"))
    result = project.vmctl("up", check=False)
    assert result.returncode == 1 and result.stderr.endswith("it broke\n")
    assert len(home.json("image", "ls")) == before
    assert (
        "not a package" in project.vmctl("config", "set", "vm.packages", "a -y", check=False).stderr
    )


def test_only_a_builder_of_python_may_reach_its_downloads(home):
    with Internet() as internet:
        internet.trust(home)
        site = internet.site("releases.astral.sh", "github.com")
        site.routes["/"] = lambda request: request.reply(404)
        other = trusted_project(home, "setup = curl -fs https://github.com/")
        assert other.vmctl("up", check=False).returncode == 1 and not site.requests
        result = trusted_project(home, "python = 3.11").vmctl("up", check=False)
        del home.env["SSL_CERT_FILE"]
    assert "cpython-3.11." in site.requests[0].path and "404" in result.stderr


def test_start_command_and_dotfiles(home):
    home.write(".vmctl/config/dotfiles/.config/tool/settings", "dotted\n")
    project = trusted_project(
        home,
        "start = sleep 0.3; { cat ~/.config/tool/settings README; env; } > ~/seen; exit 3",
        {"README": "in the project\n"},
    )
    project.vmctl("config", "set", "env.CHOSEN", "yes")
    result = project.guest("cat ~/seen")
    assert result.stdout.startswith("dotted\nin the project\n") and "CHOSEN=yes" in result.stdout
    assert "vm.start exited with status 3" in result.stderr


@pytest.mark.parametrize(
    ("files", "proposed"),
    [
        (
            {".nvmrc": "\ufeffv22.3.0\r\n", ".python-version": "3.11\n"},
            ["node 22.3.0", "python 3.11"],
        ),
        ({".nvmrc": "lts/jod\n", "pyproject.toml": 'requires-python = ">=3.9"'}, ["node 22"]),
        (
            {"package.json": '{"engines": {"node": ">=24.1"}}', ".python-version": "3.13"},
            ["node 24"],
        ),
        ({"package.json": '{"engines": {"node": "^18 || ^20"}}'}, []),
    ],
)
def test_versions_are_proposed(home, files, proposed):
    project = home.project(files=files)
    lines = project.vmctl("up").stderr.splitlines()
    project.vmctl("rm", "--force")
    assert [line.split("vm.")[1] for line in lines if "config set" in line] == proposed


@pytest.mark.online
@pytest.mark.timeout(900)
def test_packages_and_node_from_the_registries(online_home):
    online_home.vmctl("config", "set", "--global", "vm.packages", "hello")
    project = online_home.project(files={".nvmrc": "22\n"})
    project.vmctl("up", "--yes", timeout=900)
    greeting, node, prefix = project.guest("hello; node -v; npm prefix -g").stdout.splitlines()
    assert greeting == "Hello, world!" and node.startswith("v22.")
    assert prefix == f"{online_home.path}/.local"
