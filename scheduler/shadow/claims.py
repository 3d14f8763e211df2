"""Which job of a cluster was the first to return each path.

One file for each cluster, of fixed records: a hash of the path, and the job that has it. A file
outlasts its cluster, since a rerun of one job must not replace another job's result either.
"""

import asyncio
import contextlib
import os
import struct
import time
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path

import structlog

_RECORD = struct.Struct("<QQ")
_CLUSTERS_IN_MEMORY = 128
_DAY_SECONDS = 86400
_KEPT_SECONDS = 90 * _DAY_SECONDS

log = structlog.get_logger()


class Claims:
    """The paths that the jobs of each cluster have returned."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = folder
        self._of_cluster = lru_cache(_CLUSTERS_IN_MEMORY)(self._load)

    def claim(self, cluster: str, job: int, paths: Iterable[str]) -> set[str]:
        """Give the job the paths that are free, all in one step. Returns those of other jobs."""
        owners, taken, records = self._of_cluster(cluster), set(), []
        for path in paths:
            digest = blake2b(os.fsencode(os.path.normpath(path)), digest_size=8).digest()
            if (key := int.from_bytes(digest)) not in owners:
                owners[key] = job
                records.append(_RECORD.pack(key, job))
            elif owners[key] != job:
                taken.add(path)
        if records:
            self._store(cluster, b"".join(records))
        return taken

    async def expire(self) -> None:
        while True:
            await asyncio.to_thread(self._remove_older, time.time() - _KEPT_SECONDS)
            await asyncio.sleep(_DAY_SECONDS)

    def _load(self, cluster: str) -> dict[int, int]:
        try:
            content = (self._folder / cluster).read_bytes()
        except FileNotFoundError:
            return {}
        return dict(_RECORD.iter_unpack(content[: len(content) - len(content) % _RECORD.size]))

    def _store(self, cluster: str, records: bytes) -> None:
        try:
            descriptor = os.open(f"{self._folder}/{cluster}", os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                end = os.lseek(descriptor, 0, os.SEEK_END)
                os.pwrite(descriptor, records, end - end % _RECORD.size)  # over a torn record
            finally:
                os.close(descriptor)
        except OSError as error:  # they still count while this shadow remembers them
            log.warning("claims_not_stored", cluster=cluster, error=str(error))

    def _remove_older(self, limit: float) -> None:
        for path in self._folder.glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if path.stat().st_mtime < limit:
                    path.unlink()
