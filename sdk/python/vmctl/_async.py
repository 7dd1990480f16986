"""The asyncio client: the calls of _sync.py as coroutines. Cancelling one cancels it in vmctl."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any, Self, Unpack

from . import _types as t
from ._connection import PROTOCOL, Connection, VmctlError


class AsyncClient:
    """Make it inside a running event loop, from which `on_event` is then called."""

    def __init__(
        self,
        command: Sequence[str] = ("vmctl",),
        *,
        pool: int | None = None,
        on_event: t.EventHandler | None = None,
    ) -> None:
        loop = asyncio.get_running_loop()

        def pass_to_loop(event: dict[str, Any]) -> None:
            if on_event:
                loop.call_soon_threadsafe(on_event, event)

        self._connection = Connection(command, pool, pass_to_loop)
        self._hello = self._connection.request("hello", {"protocol": PROTOCOL})

    async def call(self, method: str, /, **params: Any) -> Any:
        if not self._hello.done():
            await asyncio.shield(asyncio.wrap_future(self._hello))
        self._hello.result()
        return await asyncio.wrap_future(self._connection.request(method, params))

    async def sandbox(self, **options: Unpack[t.SandboxOptions]) -> "AsyncSandbox":
        return AsyncSandbox(self, (await self.call("sandbox.create", **options))["id"])

    async def keep_ready(self, size: int, **options: Unpack[t.MachineOptions]) -> None:
        await self.call("pool.keep", size=size, **options)

    async def close(self) -> None:
        await asyncio.to_thread(self._connection.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncSandbox:
    def __init__(self, client: AsyncClient, id: str) -> None:
        self.client = client
        self.id = id

    async def call(self, method: str, /, **params: Any) -> Any:
        return await self.client.call(method, vm=self.id, **params)

    async def exec(self, command: t.Command, **options: Unpack[t.ExecOptions]) -> t.Result:
        return t.Result.from_json(await self.call("exec", **t.command_params(command), **options))

    async def spawn(self, command: t.Command, **options: Unpack[t.SpawnOptions]) -> "AsyncProcess":
        started = await self.call("process.start", **t.command_params(command), **options)
        return AsyncProcess(self.client, started["process"])

    async def read_file(self, path: t.Path, **options: Unpack[t.ReadOptions]) -> bytes:
        return t.decode_data((await self.call("file.read", path=path, **options))["data"])

    async def write_file(
        self, path: t.Path, data: str | bytes, **options: Unpack[t.WriteOptions]
    ) -> None:
        await self.call("file.write", path=path, data=data, **options)

    async def list_files(self, path: t.Path = ".", *, root: bool = False) -> list[t.Entry]:
        entries = await self.call("file.list", path=path, root=root)
        return [t.Entry.from_json(entry) for entry in entries]

    async def snapshot(self, name: str) -> None:
        await self.call("snapshot.save", name=name)

    async def restore(self, name: str) -> None:
        await self.call("snapshot.restore", name=name)

    async def fork(self) -> "AsyncSandbox":
        return AsyncSandbox(self.client, (await self.call("sandbox.fork"))["id"])

    async def stop(self) -> None:
        try:
            await self.call("sandbox.remove")
        except VmctlError as error:
            if error.kind not in ("not-found", "closed"):
                raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()


class AsyncProcess:
    def __init__(self, client: AsyncClient, number: int) -> None:
        self._client = client
        self._number = number
        self._exit: t.Exit | None = None

    async def _call(self, method: str, /, **params: Any) -> Any:
        return await self._client.call(method, process=self._number, **params)

    async def __aiter__(self) -> AsyncIterator[t.Chunk]:
        while not self._exit:
            read = await self._call("process.read")
            if "exit" in read:
                self._exit = t.Exit.from_json(read["exit"])
            else:
                yield t.Chunk(read["stream"], t.decode_data(read["data"]))

    async def wait(self) -> t.Exit:
        async for _ in self:
            pass
        assert self._exit
        return self._exit

    async def write(self, data: str | bytes) -> None:
        await self._call("process.write", data=data)

    async def end_input(self) -> None:
        await self._call("process.write", end=True)

    async def signal(self, name: str = "TERM") -> None:
        await self._call("process.signal", signal=name)

    async def close(self) -> None:
        with contextlib.suppress(VmctlError):
            await self._call("process.close")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
