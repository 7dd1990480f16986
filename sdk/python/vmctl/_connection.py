"""The `vmctl rpc` process, under both the blocking and the asyncio client."""

import contextlib
import itertools
import json
import logging
import queue
import subprocess
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from typing import Any

from ._types import EventHandler, encode

PROTOCOL = 1
EXIT_PATIENCE_SECONDS = 30


class VmctlError(Exception):
    """`kind` is failed, invalid, not-found, exists, busy, timeout, closed or refused."""

    def __init__(self, message: str, kind: str) -> None:
        super().__init__(message, kind)
        self.message = message
        self.kind = kind

    def __str__(self) -> str:
        return self.message


class Connection:
    def __init__(
        self, command: Sequence[str], pool: int | None, on_event: EventHandler | None
    ) -> None:
        argv = [*command, "rpc", *([] if pool is None else [f"--pool={pool}"])]
        try:
            self._process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except OSError as error:
            message = f"cannot run {argv[0]}: {error.strerror}; install vmctl, or pass command="
            raise VmctlError(message, "failed") from error
        self._on_event = on_event
        self._ids = itertools.count(1)
        self._lock = threading.Lock()
        self._waiting: dict[int, Future[Any]] = {}
        self._is_closed = False
        self._unsent: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        for work in (self._send_all, self._receive_all):
            threading.Thread(target=work, name="vmctl", daemon=True).start()

    def request(self, method: str, params: Mapping[str, Any]) -> Future[Any]:
        """Never waits. Cancelling the future cancels the call."""
        number = next(self._ids)
        line = _line(id=number, method=method, params=encode(params))
        future: Future[Any] = Future()
        with self._lock:
            if self._is_closed:
                raise VmctlError("the connection to vmctl has ended", "closed")
            self._waiting[number] = future
        self._unsent.put(line)
        future.add_done_callback(lambda done: self._cancel(number) if done.cancelled() else None)
        return future

    def close(self) -> None:
        """Returns once the sandboxes are gone."""
        self._unsent.put(_line(method="shutdown"))
        self._unsent.put(None)
        try:
            self._process.wait(EXIT_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _cancel(self, number: int) -> None:
        self._unsent.put(_line(method="cancel", params={"request": number}))

    def _send_all(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
            while line := self._unsent.get():
                pipe.write(line)
                pipe.flush()

    def _receive_all(self) -> None:
        assert self._process.stdout
        reason = "vmctl has exited; its standard error may say why"
        with self._process.stdout as pipe:
            for line in pipe:
                try:
                    self._deliver(json.loads(line))
                except (ValueError, AttributeError, KeyError):
                    reason = f"expected an answer from vmctl rpc, but got {line[:200]!r}"
                    break
        with self._lock:
            self._is_closed = True
            abandoned, self._waiting = self._waiting, {}
        for future in abandoned.values():
            with contextlib.suppress(InvalidStateError):
                future.set_exception(VmctlError(reason, "closed"))

    def _deliver(self, message: Any) -> None:
        if message.get("method") == "event":
            try:
                if self._on_event:
                    self._on_event(message["params"])
            except Exception:
                logging.getLogger("vmctl").exception("on_event failed")
            return
        # An error with no id, as for a message that was too long, ends the connection.
        with self._lock:
            future = self._waiting.pop(message["id"])
        with contextlib.suppress(InvalidStateError):
            if error := message.get("error"):
                kind = error.get("data", {}).get("kind", "invalid")
                future.set_exception(VmctlError(error["message"], kind))
            else:
                future.set_result(message["result"])


def _line(**members: Any) -> bytes:
    message = {"jsonrpc": "2.0", **members}
    return json.dumps(message, ensure_ascii=False, allow_nan=False).encode() + b"\n"
