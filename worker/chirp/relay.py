"""Passes one job's Chirp requests to its shadow, and sends its delayed updates."""

import asyncio
import errno
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, TypeVar
from zlib import crc32

from ...shared.chirp import delayed
from ...shared.errors import KunturError
from ...shared.protocol import transfer
from ...shared.protocol.transfer import ChirpFile, ChirpFileAction, ChirpJob, ChirpReply
from ...shared.transfer.concurrency import KeyedLocks
from ...shared.transfer.limits import CHUNK_BYTES
from ...shared.transfer.user_files import FileOperation, UserFiles
from ..staging.shadow_link import ShadowClient, ShadowFileError

Result = TypeVar("Result")

_DELAY_SECONDS = 5
_RETRY_SECONDS = 0.25


class ChirpRelay:
    """Sends one request at a time, and waits out outages. A refusal is an OSError."""

    def __init__(self, shadow: ShadowClient, files: UserFiles, scratch: str) -> None:
        self.uploads = KeyedLocks()  # by path, since each has one temporary file
        self._shadow = shadow
        self._files = files
        self._scratch = scratch
        self._asking = asyncio.Lock()
        self._updating = asyncio.Lock()
        self._sent: dict[str, str] = {}  # of the delayed attributes

    async def job(
        self, action: Literal["get", "set", "set_delayed", "ulog"], name: str = "", text: str = ""
    ) -> str:
        return (await self._ask(partial(ChirpJob, action=action, name=name, text=text), 0)).text

    async def file(
        self, action: ChirpFileAction, path: str, data: bytes = b"", **fields: Any
    ) -> ChirpReply:
        request = partial(ChirpFile, action=action, path=path, data=data, crc=crc32(data), **fields)
        size = min(fields["size"], CHUNK_BYTES) if action == "read" else len(data)
        return await self._ask(request, size)

    async def set_now(self, name: str, text: str) -> None:
        async with self._updating:
            await self.job("set", name, text)
            if delayed.is_delayed_name(name):  # or an older value would follow this one
                await self._in_scratch(partial(delayed.discard, name=name))
                self._sent.pop(name, None)

    async def set_later(self, name: str, text: str) -> None:
        await self._in_scratch(partial(delayed.store, name=name, text=text))

    async def delayed_values(self) -> dict[str, str]:
        return await self._in_scratch(delayed.load)

    async def send_delayed(self) -> None:
        async with self._updating:
            with suppress(OSError):
                values = await self.delayed_values()
                self._sent = {name: self._sent[name] for name in values.keys() & self._sent.keys()}
                for name, text in values.items():
                    if self._sent.get(name) != text:
                        with suppress(OSError):  # the schedd tells of it in the event log
                            await self.job("set_delayed", name, text)
                        self._sent[name] = text

    async def keep_sending_delayed(self) -> None:
        while True:
            await self.send_delayed()
            await asyncio.sleep(_DELAY_SECONDS)

    async def _in_scratch(self, work: Callable[[int], Result]) -> Result:
        return await self._files.use(FileOperation(self._scratch, work, os.O_DIRECTORY))

    async def _ask(self, request: Callable[..., transfer.TransferRequest], size: int) -> ChirpReply:
        async with self._asking:
            while True:
                try:
                    async with self._shadow.reserve(size):
                        reply = await self._shadow.ask(ChirpReply, request)
                except ShadowFileError as error:
                    raise OSError(error.number, str(error)) from None
                except KunturError as error:
                    raise OSError(errno.EACCES, str(error)) from None
                if isinstance(reply, ChirpReply) and crc32(reply.data) == reply.crc:
                    break
                await asyncio.sleep(_RETRY_SECONDS)
        if reply.errno:
            raise OSError(reply.errno, reply.text)
        return reply
