"""The SDKs as packages, running the manual's examples; and the official MCP client.

Only the installs are online. What was installed then runs sealed, like every other test.
"""

import json
import re
import shutil

import pytest

import sealed
from home import Folder, wait_for
from sandboxes import vm_folders

pytestmark = [pytest.mark.online, pytest.mark.one_host, pytest.mark.timeout(900)]

MCP_SDK = "mcp==2.4.1"

MCP_CLIENT = """
import asyncio, json, os, sys
from mcp import Client, StdioServerParameters

async def main():
    server = StdioServerParameters(command="vmctl", args=["mcp", "--pool=0"], env=dict(os.environ))
    async with Client(server, mode=sys.argv[1]) as client:
        tools = await client.list_tools()
        box = (await client.call_tool("create_sandbox", {})).structured_content["id"]
        await client.call_tool("write_file", {"sandbox": box, "path": "a", "content": "é"})
        ran = await client.call_tool("exec", {"sandbox": box, "command": "cat a; exit 3"})
        refused = await client.call_tool("create_sandbox", {"network": "public"})
        names = [tool.name for tool in tools.tools]
        version = client.protocol_version
        print(json.dumps([version, names, ran.structured_content, refused.is_error]))

asyncio.run(main())
"""

NODE_FAILURES = """
import assert from "node:assert";
import { Client } from "vmctl";

await assert.rejects(Client.connect({ command: ["no-such-program"] }), { kind: "failed" });
await assert.rejects(Client.connect({ command: ["echo"] }), { kind: "closed" });
const client = await Client.connect({ pool: 0 });
const box = await client.sandbox();
const bytes = Buffer.from([0, 255, 10]);
assert.deepEqual((await box.exec(["cat"], { input: bytes })).stdoutBytes, bytes);
await assert.rejects(box.readFile("missing"), { name: "VmctlError", kind: "not-found" });
const signal = AbortSignal.timeout(100);
await assert.rejects(box.exec(["sleep", "600"], { signal }), { name: "TimeoutError" });
process.kill(process.pid, "SIGKILL");
"""


def examples(language):
    manual = (sealed.CHECKOUT / "docs/sdk.md").read_text()
    return re.findall(f"```{language}\n(.*?)```", manual, re.DOTALL)


@pytest.fixture(scope="module")
def installer(online_home):
    ignored = shutil.ignore_patterns("node_modules", "dist", "__pycache__")
    shutil.copytree(sealed.CHECKOUT / "sdk", online_home.path / "copied", ignore=ignored)
    online_home.run("cp", "-r", "copied", "sdk")
    return online_home


@pytest.fixture(scope="module")
def user(installer):
    path = f"{sealed.VMCTL.parent}:{installer.env['PATH']}"
    return Folder(installer.path, {**installer.env, "PATH": path}, online=False)


@pytest.fixture(scope="module")
def python(installer):
    installer.run("/usr/bin/python3", "-m", "venv", "venv")
    installer.run("venv/bin/pip", "wheel", "--no-deps", "./sdk/python")
    (wheel,) = installer.path.glob("vmctl-*.whl")
    installer.run("venv/bin/pip", "install", "--no-compile", wheel, MCP_SDK, timeout=400)
    return "venv/bin/python"


def test_the_python_examples(installer, user, python):
    outputs = [user.run(python, "-c", example).stdout for example in examples("python")]
    assert outputs == ["1\n2\n3\necho Hello, $1\n", "4\n9\n"]
    wait_for(lambda: not vm_folders(installer))


def test_the_typescript_example(installer, user):
    installer.run("sh", "-c", "npm ci --ignore-scripts && npm pack", cwd="sdk/typescript")
    (package,) = installer.path.glob("sdk/typescript/vmctl-*.tgz")
    installer.write("app/package.json", '{"type": "module"}')
    user.run("npm", "install", "--offline", "--no-audit", package, cwd="app")
    (example,) = examples("typescript")
    installer.write("app/example.ts", example)
    tools = installer.path / "sdk/typescript/node_modules"
    checks = ("--strict", "--target", "es2022", "--module", "nodenext", "--skipLibCheck")
    user.run(tools / ".bin/tsc", *checks, "--typeRoots", tools / "@types", "example.ts", cwd="app")
    output = user.run("node", "example.js", cwd="app").stdout
    assert output == "Hello, world\ntrue\na\nb\necho Hello, $1\n"

    installer.write("app/failures.js", NODE_FAILURES)
    killed = user.run("node", "failures.js", cwd="app", check=False)
    assert (killed.returncode, killed.stderr) == (-9, "")
    wait_for(lambda: not vm_folders(installer))


@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_the_official_mcp_client(installer, user, python, mode, version):
    agreed, tools, ran, refused = json.loads(user.run(python, "-c", MCP_CLIENT, mode).stdout)
    assert (agreed, ran["status"], ran["stdout"], refused) == (version, 3, "é", True)
    manual = (sealed.CHECKOUT / "docs/agents.md").read_text()
    assert len(tools) == 12 and all(f"`{tool}`" in manual for tool in tools)
    wait_for(lambda: not vm_folders(installer))
