"""Serves an attempt its owner's proxy and token. They are read in place, and never stored."""

import asyncio
import errno
import time
from collections.abc import Callable
from zlib import crc32

from ...shared.agent.types import FileContent
from ...shared.classad import ClassAd
from ...shared.job import credentials
from ...shared.job.credential_contents import MAX_BYTES, UnusableCredentialError, check_credential
from ...shared.protocol.shadow import ProxySent
from ...shared.protocol.transfer import (
    Chunk,
    CredentialFile,
    ReadCredential,
    TransferReply,
    TryAgain,
)
from ...shared.transfer.errors import TransferError
from ...shared.transfer.user_files import UserFiles

# Many tools rewrite the file in place, so one that has changed since then may be half written.
_SETTLE_SECONDS = 0.5


async def serve_credential(
    job: ClassAd, files: UserFiles, request: ReadCredential, tell: Callable[[ProxySent], object]
) -> TransferReply:
    """`files` are those of the job's owner, and `tell` sends to the schedd."""
    named = {kind.name: (kind, path) for kind, path in credentials.sources(job).items()}
    if request.name not in named:
        raise TransferError(errno.EACCES, "the submit host has no such credential for this job")
    kind, path = named[request.name]
    content = await _read(files, path)
    if content.version == request.version:
        return CredentialFile(content.version)
    if abs(time.time() - content.ctime_ns / 1e9) < _SETTLE_SECONDS:
        await asyncio.sleep(_SETTLE_SECONDS)
        if (await _read(files, path)).version != content.version:
            return TryAgain()
    if content.data is None and content.info.size <= MAX_BYTES:  # it changed as it was read
        return TryAgain()
    data = bytes(MAX_BYTES + 1) if content.data is None else content.data
    try:
        attributes = await asyncio.to_thread(check_credential, kind, data, time.time())
    except UnusableCredentialError as error:
        raise TransferError(errno.EINVAL, f"cannot use the {kind.name} {path}: {error}") from None
    if expiration := attributes.get(credentials.EXPIRATION):
        tell(ProxySent(request.attempt, int(expiration)))
    return CredentialFile(content.version, Chunk(0, data, crc32(data)))


async def _read(files: UserFiles, path: str) -> FileContent:
    [content] = await files.read_each([path])
    if isinstance(content, OSError):
        raise TransferError.reading(path, content)
    return content
