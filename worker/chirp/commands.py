"""Carries out the requests of one Chirp connection, as HTCondor's clients send them."""

import asyncio
import errno
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from hmac import compare_digest
from itertools import count

from ...shared.chirp import wire
from ...shared.classad import ClassAdSyntaxError, parse
from ...shared.errors import os_error
from ...shared.transfer.limits import CHUNK_BYTES
from .relay import ChirpRelay

_COOKIE_SECONDS = 30
_MAX_OPEN_FILES = 64
_MAX_DIGITS = 18
_MODE, _SIZE = wire.STAT_FIELDS.index("mode"), wire.STAT_FIELDS.index("size")


class _BrokenStreamError(Exception):
    """The two ends no longer agree where the next request or reply begins."""


@dataclass
class _RemoteFile:
    """A file that the job has opened. Nothing is held open for it on the submit host."""

    path: str
    flags: str
    position: int = 0


class ChirpConversation:
    """One connection of a job: its cookie, and then one request after another."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, relay: ChirpRelay
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._relay = relay
        self._files: dict[int, _RemoteFile] = {}
        self._last_error = ""

    async def run(self, cookie: str) -> None:
        """Return when the job hangs up, or the conversation cannot go on."""
        try:
            async with asyncio.timeout(_COOKIE_SECONDS):
                given = wire.request_line(await self._request())
            is_known = compare_digest(given, wire.request_line(["cookie", cookie]))
            await self._reply(0 if is_known else wire.NOT_AUTHENTICATED)
            while is_known:
                await self._answer(await self._request())
                await asyncio.sleep(0)  # requests that have piled up must not keep the event loop
        except (OSError, EOFError, asyncio.LimitOverrunError, _BrokenStreamError):
            return

    async def _request(self) -> list[str]:
        line = b""
        while len(line := line + await self._reader.readuntil()) <= wire.MAX_LINE_BYTES:
            if wire.is_whole(line):
                return wire.request_words(line)
        await self._reply(wire.error_code(errno.E2BIG))
        raise _BrokenStreamError

    async def _answer(self, words: list[str]) -> None:
        try:
            await self._carry_out(words)
        except OSError as error:
            self._last_error = error.strerror or str(error)
            await self._reply(wire.error_code(error.errno))

    async def _carry_out(self, words: list[str]) -> None:
        match words:
            case ["get_job_attr", name]:
                await self._reply_text(await self._relay.job("get", name))
            case ["get_job_attr_delayed", name]:
                waiting = (await self._relay.delayed_values()).get(name)
                await self._reply_text(waiting or await self._relay.job("get", name))
            case ["whoami", *_]:
                await self._reply_text("CONDOR")  # as HTCondor answers
            case [wire.LAST_ERROR]:
                await self._reply_text(self._last_error)
            case ["getdir" | "getlongdir" as verb, path]:
                listing = await self._relay.file("list" if verb == "getdir" else "long_list", path)
                await self._reply(len(listing.data), listing.data)
            case ["stat" | "lstat" as verb, path]:
                found = await self._relay.file("stat" if verb == "stat" else "lstat", path)
                await self._reply(0, wire.request_line(found.status))
            case ["getfile", path]:
                await self._send(path, 0, 10**_MAX_DIGITS)
            case ["putfile", path, mode, size]:
                await self._put(path, _number(mode), _number(size))
            case ["open", path, flags, mode]:
                await self._open(path, flags, _number(mode))
            case ["read", descriptor, length]:
                file = self._file(descriptor, "r")
                file.position += await self._send(file.path, file.position, _number(length))
            case ["pread", descriptor, length, offset]:
                await self._send(self._file(descriptor, "r").path, _number(offset), _number(length))
            case ["write", descriptor, length]:
                await self._write(descriptor, _number(length), None)
            case ["pwrite", descriptor, length, offset]:
                await self._write(descriptor, _number(length), _number(offset))
            case ["swrite", _, length, *_]:
                await self._receive(_number(length), None)
                raise _unsupported("swrite")
            case _:
                await self._change(words)
                await self._reply(0)

    async def _change(self, words: list[str]) -> None:
        """Carry out a request whose only reply is that it has succeeded."""
        relay = self._relay
        match words:
            case ["set_job_attr", name, text]:
                await relay.set_now(name, _checked(name, text))
            case ["set_job_attr_delayed", name, text]:
                await relay.set_later(name, _checked(name, text))
            case ["ulog", *rest]:
                await relay.job("ulog", text=" ".join(rest))
            case ["unlink", path]:
                await relay.file("remove", path)
            case ["rename", path, new]:
                await relay.file("rename", path, text=new)
            case ["mkdir", path, mode]:
                await relay.file("mkdir", path, mode=_number(mode))
            case ["rmdir", path]:
                await relay.file("rmdir", path)
            case ["chmod", path, mode]:
                await relay.file("chmod", path, mode=_number(mode))
            case ["utime", path, accessed, modified]:
                await relay.file("utime", path, offset=_number(accessed), size=_number(modified))
            case ["access", path, wanted]:
                owners_bits = (await relay.file("stat", path)).status[_MODE] >> 6
                if _number(wanted) & ~owners_bits & 0o7:
                    raise os_error(errno.EACCES)
            case ["fsync", descriptor]:  # each write has been flushed
                self._file(descriptor)
            case ["close", descriptor]:
                self._file(descriptor)
                del self._files[int(descriptor)]
            case _:
                raise _unsupported(" ".join(words)[:100])

    async def _open(self, path: str, flags: str, mode: int) -> None:
        if len(self._files) >= _MAX_OPEN_FILES:
            raise os_error(errno.EMFILE)
        async with self._relay.uploads[path]:
            found = await self._relay.file("open", path, text=flags, mode=mode)
        descriptor = next(number for number in count(3) if number not in self._files)
        self._files[descriptor] = _RemoteFile(path, flags)
        await self._reply(descriptor, wire.request_line(found.status))

    def _file(self, descriptor: str, flag: str = "") -> _RemoteFile:
        file = self._files.get(_number(descriptor))
        if file is None or flag not in file.flags:
            raise os_error(errno.EBADF)
        return file

    async def _send(self, path: str, start: int, length: int) -> int:
        """Reply with part of a file, and return its size."""
        first = piece = await self._relay.file("read", path, offset=start, size=length)
        sent, total = len(first.data), min(length, first.status[_SIZE] - start)
        total = max(total, sent) if sent == CHUNK_BYTES else sent
        await self._reply(total, first.data)
        while sent < total:
            try:
                piece = await self._relay.file("read", path, offset=start + sent, size=total - sent)
            except OSError as error:
                raise _BrokenStreamError from error
            if piece.text != first.text or not piece.data:  # the file has changed
                raise _BrokenStreamError
            self._writer.write(piece.data)
            await self._writer.drain()
            sent += len(piece.data)
        return total

    async def _put(self, path: str, mode: int, size: int) -> None:
        async with self._relay.uploads[path]:
            upload = self._relay.file
            await upload("upload", path, size=size)
            await self._reply(0)
            await self._receive(size, lambda at, data: upload("upload", path, data, offset=at))
            await self._relay.file("put", path, size=size, mode=mode)
        await self._reply(size)

    async def _write(self, descriptor: str, size: int, offset: int | None) -> None:
        async def write(at: int, data: bytes) -> None:
            file = self._file(descriptor, "w")
            start = file.position if offset is None else offset + at
            await self._relay.file(
                "append" if "a" in file.flags else "write", file.path, data, offset=start
            )
            if offset is None:
                file.position += len(data)

        await self._receive(size, write)
        await self._reply(size)

    async def _receive(
        self, size: int, take: Callable[[int, bytes], Awaitable[object]] | None
    ) -> None:
        """Give `take` each piece of a request's data. After a failure the rest is still read."""
        failure = None
        for offset in range(0, size, CHUNK_BYTES):
            data = await self._reader.readexactly(min(CHUNK_BYTES, size - offset))
            try:
                await (take(offset, data) if take and not failure else asyncio.sleep(0))
            except OSError as error:
                failure = error
        if failure:
            raise failure

    async def _reply(self, number: int, data: bytes = b"") -> None:
        self._writer.write(b"%d\n%s" % (number, data))
        await self._writer.drain()

    async def _reply_text(self, text: str) -> None:
        await self._reply(len(data := os.fsencode(text)), data)


def _checked(name: str, text: str) -> str:
    try:
        parse(text)
    except ClassAdSyntaxError as error:
        hint = "A string needs double quotes, which a shell keeps in: '\"some text\"'"
        raise OSError(errno.EINVAL, f"{name} is not a valid expression: {error}. {hint}") from None
    return text


def _number(word: str) -> int:
    if not (word.isascii() and word.isdecimal() and len(word) <= _MAX_DIGITS):
        raise OSError(errno.EINVAL, f"Expected a number, not {word[:100]}")
    return int(word)


def _unsupported(request: str) -> OSError:
    return OSError(errno.ENOSYS, f"Kuntur does not support the request: {request}")
