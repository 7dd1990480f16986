"""The commands and settings that the manual shows, run as they are printed, against mocks.

test_sdk.py runs the programs in sdk.md, and `./run-tests shipping` does what installing.md says.
"""

import json
import re

import pytest

import sealed
from container_images import oci_image, shell_entries, tar, write_layout
from registries import NpmRegistry

pytestmark = pytest.mark.one_host
DOCS = sealed.CHECKOUT / "docs"

# What each page takes for granted.
GIVEN = {
    "audit": "vmctl up",
    "cp": """mkdir -p ~/Downloads ~/Desktop ../artifacts; touch ~/Downloads/dump.sql site.conf
        vmctl exec -- sh -c 'mkdir ~/build; touch ~/build/app /tmp/report.html'""",
    "editors": """mkdir -p ~/.ssh; echo 'Include vmctl/*' >~/.ssh/config; touch notes.txt
        vmctl exec -- sh -c 'mkdir ~/out'""",
    "files": "git init -q ../library",
    "git": "echo fixed >README",
    "guide": "",
    "images": "vmctl exec -- sh -c 'touch ~/notes'; vmctl stop",
    "network": "",
    "packages": "",
    "ports": "vmctl up",
    "secrets": "printf '%s=value-of-8\\n' STRIPE_KEY DATABASE_URL VITE_TITLE ADMIN_TOKEN >.env",
    "snapshots": "echo '#!/bin/sh' >risky-install.sh; chmod +x risky-install.sh; vmctl up",
}
SLOW_PAGES = ("guide", "images", "packages")  # long_cases.py runs these

# By the start of the command: what a sealed test lacks, and the test that stands in for it.
LEFT_OUT = {
    "code ": "VS Code; test_ssh.py has the connection that it makes",
    "vmctl ssh -- -L": "an end; test_ssh.py",
    "vmctl exec --timeout 60 --root -- apt-get": "Debian's archive; test_recipes.py",
    "vmctl image import alpine": "Docker Hub; test_images.py",
    "vmctl run --image alpine": "that image; test_images.py",
    "vmctl image build": "a builder's packages; test_services.py",
    "vmctl net answer 1": "a request that waits; test_network.py",
    "vmctl packages allow --token": "a private registry; test_packages.py",
    "vmctl secret github": "a token; test_secrets.py",
}
STATUSES = {"vmctl exec -- curl -f https://example.com": 22}
INPUTS = {"vmctl secret set": "a-mock-key"}


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, text) for language, text in found if language in languages]


def commands(page):
    for language, text in blocks(page, "sh", "console"):
        for line in text.splitlines():
            if line.startswith("$ " if language == "console" else tuple("abcdefghijklmnopqrstuvw")):
                yield line.removeprefix("$ ")


def for_command(table, command, otherwise=None):
    return next((table[start] for start in table if command.startswith(start)), otherwise)


def furnish(home, internet):
    npm = NpmRegistry(internet.site("mirror.test"), "https://mirror.test/npm/")
    npm.publish("esbuild", "0.28.2", scripts={"postinstall": "true"})
    npm.publish("some-unknown-tool", "1.0.0", files={"cli": "#!/bin/sh\n"}, bin={"tool": "cli"})
    internet.trust(home)
    home.write(".npmrc", f"registry={npm.url}\n")
    # ssh takes the home folder from the list of users, not from HOME.
    for program in "scp", "ssh":
        shim = f'#!/bin/sh\nexec /usr/bin/{program} -F ~/.ssh/vmctl/app "$@"\n'
        home.write(f"bin/{program}", shim).chmod(0o755)
    home.env["PATH"] = f"{sealed.VMCTL.parent}:{home.path}/bin:{home.env['PATH']}"
    return home


@pytest.fixture(scope="module")
def reader(home, internet):
    return furnish(home, internet)


def run_page(reader, page):
    manifest = json.dumps({"scripts": {"test": "true", "dev": "true"}})
    name = f"{page}/{'app' if page == 'editors' else page}"
    project = reader.project(name, {"README": "hello\n", "package.json": manifest})
    if page == "images":
        project.write("app.tar", tar(*shell_entries()))
        write_layout(project, "layout", oci_image([tar(*shell_entries())]))
    project.run("bash", "-ec", GIVEN[page])
    wanted = [each for each in commands(DOCS / f"{page}.md") if not for_command(LEFT_OUT, each)]
    assert wanted
    for command in wanted:
        result = project.run("bash", "-c", command, input=for_command(INPUTS, command), check=False)
        assert result.returncode == for_command(STATUSES, command, 0), (command, result.stderr)
    for vm in reader.json("ls"):
        reader.vmctl("--vm", vm["id"], "rm", "--force")


@pytest.mark.parametrize("page", [page for page in GIVEN if page not in SLOW_PAGES])
def test_commands(reader, page):
    run_page(reader, page)


def test_settings(reader):
    shown = [text for page in sorted(DOCS.glob("*.md")) for _, text in blocks(page, "ini")]
    agents = [text for text in shown if text.startswith("[agent]")]
    reader.write(".vmctl/config/agents/mine.conf", agents[0])
    assert "My agent" in reader.vmctl("agent").stdout
    for text in (each for each in shown if each not in agents):
        project = reader.project(files={"vmctl.conf": text})
        group, key = re.match(r"\[(\w+)\]\n([\w-]+)", text).groups()
        assert f"{group}.{key}" in project.vmctl("trust", "--yes").stdout, text
