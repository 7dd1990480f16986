"""What calls take and return, and how that is written in JSON."""

import base64
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

Path = str | os.PathLike[str]
Command = str | Sequence[Path]
"""A script for the guest's shell, or a program and its arguments."""
EventHandler = Callable[[dict[str, Any]], None]


class Share(TypedDict):
    path: Path
    writable: NotRequired[bool]


class MachineOptions(TypedDict, total=False):
    image: str
    cpus: int
    memory: str


class SandboxOptions(MachineOptions, total=False):
    network: Literal["none", "registries", "public"]
    allow: Sequence[str]
    deny: Sequence[str]
    env: Mapping[str, str]
    shares: Sequence[Share]


class SpawnOptions(TypedDict, total=False):
    cwd: Path
    env: Mapping[str, str]
    root: bool
    timeout: float


class ExecOptions(SpawnOptions, total=False):
    input: str | bytes
    limit: int
    detach: bool


class ReadOptions(TypedDict, total=False):
    root: bool
    offset: int
    length: int


class WriteOptions(TypedDict, total=False):
    root: bool
    append: bool
    mode: int


@dataclass(frozen=True)
class Exit:
    status: int
    timed_out: bool
    notices: list[str]
    """What vmctl has to say about the command, such as the hosts that it was refused."""

    @staticmethod
    def from_json(end: Any) -> "Exit":
        return Exit(end["status"], end["timed_out"], end["notices"])


@dataclass(frozen=True)
class Result(Exit):
    stdout_bytes: bytes
    stderr_bytes: bytes
    truncated: bool

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    @staticmethod
    def from_json(end: Any) -> "Result":
        outputs = decode_data(end["stdout"]), decode_data(end["stderr"])
        return Result(end["status"], end["timed_out"], end["notices"], *outputs, end["truncated"])


@dataclass(frozen=True)
class Chunk:
    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass(frozen=True)
class Entry:
    name: str
    type: Literal["file", "folder", "link", "other"]
    size: int

    @staticmethod
    def from_json(entry: Any) -> "Entry":
        return Entry(os.fsdecode(decode_data(entry["name"])), entry["type"], entry["size"])


def decode_data(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else base64.b64decode(value["base64"])


def encode(value: Any) -> Any:
    """Turns bytes, paths and names that are not UTF-8 into what the protocol has for them."""
    if isinstance(value, os.PathLike):
        return encode(os.fspath(value))
    if isinstance(value, bytes | bytearray):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            return encode(os.fsencode(value))
        return value
    if isinstance(value, Mapping):
        return {name: encode(member) for name, member in value.items()}
    if isinstance(value, Sequence):
        return [encode(entry) for entry in value]
    return value


def command_params(command: Command) -> dict[str, Any]:
    return {"command" if isinstance(command, str) else "argv": command}
