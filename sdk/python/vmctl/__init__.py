"""Run code in vmctl's microVM sandboxes. Each call is one method of `vmctl rpc`."""

from ._async import AsyncClient, AsyncProcess, AsyncSandbox
from ._connection import VmctlError
from ._sync import Client, Process, Sandbox
from ._types import Chunk, Entry, Exit, Result, Share

__all__ = [
    "AsyncClient",
    "AsyncProcess",
    "AsyncSandbox",
    "Chunk",
    "Client",
    "Entry",
    "Exit",
    "Process",
    "Result",
    "Sandbox",
    "Share",
    "VmctlError",
]
