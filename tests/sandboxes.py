"""What the tests of `vmctl rpc`, `vmctl mcp` and the SDKs have in common."""

import json
import subprocess
import sys
from pathlib import Path

import sealed

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "sdk/python"))
import vmctl  # noqa: E402

__all__ = ["Peer", "command_prefix", "connect", "vm_folders", "vmctl"]


def command_prefix(home):
    """What runs vmctl as the home's user."""
    variables = [f"{name}={value}" for name, value in home.env.items()]
    return [
        str(word) for word in sealed.as_user(["env", "-i", *variables, sealed.VMCTL], home.path)
    ]


def connect(home, **options):
    return vmctl.Client(command_prefix(home), **options)


def vm_folders(home):
    return {path.name for path in (home.state / "vms").glob("run-*")}


class Peer:
    """A server's process, spoken to line by line."""

    def __init__(self, home, *arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = home.popen(sealed.VMCTL, *arguments, **pipes)
        self.last_id = 0

    def send(self, **members):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **members}).encode() + b"\n")
        self.process.stdin.flush()

    def receive(self):
        while "id" not in (message := json.loads(self.process.stdout.readline())):
            pass
        return message

    def ask(self, method, /, **params):
        self.last_id += 1
        self.send(id=self.last_id, method=method, params=params)
        answer = self.receive()
        assert answer["id"] == self.last_id
        return answer

    def tool(self, name, /, **arguments):
        """An MCP tool's result, or the text of its error."""
        result = self.ask("tools/call", name=name, arguments=arguments)["result"]
        return result["content"][0]["text"] if result["isError"] else result["structuredContent"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        self.process.wait(60)
        self.process.stdout.close()
