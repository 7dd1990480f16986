"""Large dependency trees from the real registries, with each client. They take minutes each, so
they run only when named: ./run-tests host -- tests/large_installs.py
"""

import json
import re
from pathlib import Path

import pytest

pytestmark = [pytest.mark.online, pytest.mark.timeout(1800)]

WEB_APP = {"express": "4", "eslint": "8", "jest": "29", "webpack": "5", "typescript": "5"}
DATA_APP = "jupyterlab fastapi[standard] httpx rich"


def install(home, files, script):
    """Returns what the VM fetched, and the gateway's peak memory in MiB."""
    project = home.project(files=files)
    project.guest(script, timeout=1700)
    fetched = project.json("packages", "ls")
    status = Path(f"/proc/{project.json('status')['pids']['gateway']}/status").read_text()
    project.vmctl("rm", "--force")
    assert all(entry["hash"] and entry["published"] for entry in fetched)
    peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10
    print(f"{len(fetched)} packages; the gateway's peak was {peak} MiB")
    return fetched, peak


@pytest.mark.parametrize("client", ["npm install", "pnpm install", "npx --yes yarn@1 install"])
def test_a_web_application(online_home, client):
    files = {"package.json": json.dumps({"dependencies": WEB_APP})}
    script = f"{client} && node -e 'require(\"express\")()' && node_modules/.bin/jest --version"
    fetched, peak = install(online_home, files, script)
    assert len(fetched) > 350 and peak < 100


@pytest.mark.parametrize("client", [".venv/bin/pip install --no-compile", "uv pip install"])
def test_a_data_application(online_home, client):
    files = {"requirements.txt": DATA_APP.replace(" ", "\n")}
    use = ".venv/bin/python -c 'import fastapi, jupyter_core'"
    script = f"python3 -m venv .venv && {client} -q -r requirements.txt && {use}"
    fetched, peak = install(online_home, files, script)
    assert len(fetched) > 90 and peak < 100


def test_the_largest_metadata_takes_little_memory(online_home):
    names = "typescript next react-native @types/node @prisma/client renovate"
    fetch = f"""registry=$(npm config get registry)
        for name in {names}; do curl -fsS "${{registry%/}}/$name" | wc -c; done"""
    script = f"({fetch}) | tee /dev/stderr | sort -n | tail -1 | xargs test 10000000 -lt"
    assert install(online_home, None, script)[1] < 50
