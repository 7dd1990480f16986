"""The blocking client. Its objects may be used from several threads."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Self, Unpack

from . import _types as t
from ._connection import PROTOCOL, Connection, VmctlError


class Client:
    """Starts `vmctl rpc`. `command` comes before "rpc", as in ["ssh", "HOST", "vmctl"].

    `on_event` is called on a thread of the client's, and must not wait for a call.
    """

    def __init__(
        self,
        command: Sequence[str] = ("vmctl",),
        *,
        pool: int | None = None,
        on_event: t.EventHandler | None = None,
    ) -> None:
        self._connection = Connection(command, pool, on_event)
        try:
            self.call("hello", protocol=PROTOCOL)
        except BaseException:
            self.close()
            raise

    def call(self, method: str, /, **params: Any) -> Any:
        """Any method of the protocol."""
        future = self._connection.request(method, params)
        try:
            return future.result()
        finally:
            future.cancel()

    def sandbox(self, **options: Unpack[t.SandboxOptions]) -> "Sandbox":
        return Sandbox(self, self.call("sandbox.create", **options)["id"])

    def keep_ready(self, size: int, **options: Unpack[t.MachineOptions]) -> None:
        """Keeps that many VMs started, and returns once they are."""
        self.call("pool.keep", size=size, **options)

    def close(self) -> None:
        """Removes every sandbox."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Sandbox:
    def __init__(self, client: Client, id: str) -> None:
        self.client = client
        self.id = id

    def call(self, method: str, /, **params: Any) -> Any:
        """Any method of the protocol that takes a VM."""
        return self.client.call(method, vm=self.id, **params)

    def exec(self, command: t.Command, **options: Unpack[t.ExecOptions]) -> t.Result:
        return t.Result.from_json(self.call("exec", **t.command_params(command), **options))

    def spawn(self, command: t.Command, **options: Unpack[t.SpawnOptions]) -> "Process":
        started = self.call("process.start", **t.command_params(command), **options)
        return Process(self.client, started["process"])

    def read_file(self, path: t.Path, **options: Unpack[t.ReadOptions]) -> bytes:
        return t.decode_data(self.call("file.read", path=path, **options)["data"])

    def write_file(
        self, path: t.Path, data: str | bytes, **options: Unpack[t.WriteOptions]
    ) -> None:
        self.call("file.write", path=path, data=data, **options)

    def list_files(self, path: t.Path = ".", *, root: bool = False) -> list[t.Entry]:
        return [t.Entry.from_json(entry) for entry in self.call("file.list", path=path, root=root)]

    def snapshot(self, name: str) -> None:
        self.call("snapshot.save", name=name)

    def restore(self, name: str) -> None:
        self.call("snapshot.restore", name=name)

    def fork(self) -> "Sandbox":
        return Sandbox(self.client, self.call("sandbox.fork")["id"])

    def stop(self) -> None:
        """Stops the sandbox and deletes it, unless it is gone already."""
        try:
            self.call("sandbox.remove")
        except VmctlError as error:
            if error.kind not in ("not-found", "closed"):
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Process:
    """Iterate over it for its output, which waits in the guest until then."""

    def __init__(self, client: Client, number: int) -> None:
        self._client = client
        self._number = number
        self._exit: t.Exit | None = None

    def _call(self, method: str, /, **params: Any) -> Any:
        return self._client.call(method, process=self._number, **params)

    def __iter__(self) -> Iterator[t.Chunk]:
        while not self._exit:
            read = self._call("process.read")
            if "exit" in read:
                self._exit = t.Exit.from_json(read["exit"])
            else:
                yield t.Chunk(read["stream"], t.decode_data(read["data"]))

    def wait(self) -> t.Exit:
        """Drops the output that has not been read."""
        for _ in self:
            pass
        assert self._exit
        return self._exit

    def write(self, data: str | bytes) -> None:
        self._call("process.write", data=data)

    def end_input(self) -> None:
        self._call("process.write", end=True)

    def signal(self, name: str = "TERM") -> None:
        self._call("process.signal", signal=name)

    def close(self) -> None:
        """Hangs up on the command if it is still running."""
        with contextlib.suppress(VmctlError):
            self._call("process.close")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
