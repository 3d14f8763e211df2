"""Keeps URL inputs in the machine's cache, with the validators that their servers gave.

The content is an ordinary entry. A small one, found by the URL, has its digest and validator.
"""

import asyncio
import os
from collections import OrderedDict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import NamedTuple

import msgspec
from blake3 import blake3

from ...shared.classad import ClassAd
from ...shared.job import urls
from ...shared.protocol.transfer import InputFile
from ...shared.transfer.limits import SMALL_FILE_BYTES
from ...shared.transfer.user_files import UserFiles
from .cache import MAX_ENTRIES, CacheKey, DigestMismatchError, InputCache, JobInputCache

# After so long, a job stops waiting for another's download, which may be stuck on another file.
_SHARING_SECONDS = 120


class CachedUrl(NamedTuple):
    """What a URL named when it was last downloaded."""

    validator: str
    digest: bytes
    size: int


class _Downloads:
    """A machine's first downloads that are under way, and the URLs that it could not cache."""

    def __init__(self) -> None:
        self.under_way: dict[CacheKey, asyncio.Future[None]] = {}
        self.not_cached = OrderedDict[CacheKey, None]()


@cache
def _downloads_of(_: InputCache) -> _Downloads:
    return _Downloads()


class UrlCache:
    """One job's use of the cache for its URLs. The server is still asked, for every job."""

    def __init__(self, cache: JobInputCache, files: UserFiles, job: ClassAd) -> None:
        self._cache = cache
        self._index = cache.machine_cache.index
        self._downloads = _downloads_of(cache.machine_cache)
        self._files = files
        self._job = job

    @asynccontextmanager
    async def sharing(self, wanted: Sequence[str]) -> AsyncIterator[None]:
        """Around a download, so that jobs which start together wait for the first one's."""
        self._cache.machine_cache.shrink_to_fit()
        under_way, not_cached = self._downloads.under_way, self._downloads.not_cached
        keys = {self._key(url) for url in wanted if self._index.room}
        if others := {under_way[key] for key in keys if key in under_way}:
            await asyncio.wait(others, timeout=_SHARING_SECONDS)
        own = [k for k in keys if not (k in under_way or k in not_cached or self._index.use(k))]
        ended = asyncio.get_running_loop().create_future()
        under_way |= dict.fromkeys(own, ended)
        try:
            yield
        finally:
            ended.set_result(None)
            for key in own:
                del under_way[key]

    async def find(self, url: str) -> CachedUrl | None:
        try:
            copy = msgspec.msgpack.decode(await self._cache.recall(self._key(url)), type=CachedUrl)
        except msgspec.DecodeError:
            return None
        return copy if self._index.use(self._cache.key_for(copy.digest)) else None

    async def copy_out(self, copy: CachedUrl, name: str, scratch: str) -> bool:
        """False if the entry has gone since, or is damaged."""

        async def give_up() -> None:
            raise DigestMismatchError

        try:
            await self._cache.provide(_as_input(copy, name), scratch, give_up)
        except DigestMismatchError:
            return False
        return True

    async def keep(self, url: str, result: ClassAd, name: str, scratch: str) -> None:
        """Keep what has just been downloaded, if the plug-in's result has a validator."""
        with suppress(OSError, ValueError, DigestMismatchError):
            size = (await self._files.stat(f"{scratch}/{name}")).size
            copy = CachedUrl(
                result.short_string("Validator"), bytes.fromhex(result.string("Digest")), size
            )
            if (
                copy.validator
                and len(copy.digest) == 32
                and SMALL_FILE_BYTES < size <= self._index.room
            ):
                if not self._index.use(self._cache.key_for(copy.digest)):
                    await self._cache.provide(
                        _as_input(copy, name), scratch, lambda: asyncio.sleep(0)
                    )
                await self._cache.remember(self._key(url), msgspec.msgpack.encode(copy))
                return
        self._downloads.not_cached[self._key(url)] = None
        if len(self._downloads.not_cached) > MAX_ENTRIES:
            self._downloads.not_cached.popitem(last=False)

    def _key(self, url: str) -> CacheKey:
        parts = [urls.revealed(url, self._job), self._job.string(urls.ENDPOINT)]
        name = os.fsencode("\0".join(parts))
        return self._cache.key_for(blake3(name, derive_key_context="kuntur url").digest())


def _as_input(copy: CachedUrl, name: str) -> InputFile:
    return InputFile(name, 0o644, size=copy.size, digest=copy.digest)
