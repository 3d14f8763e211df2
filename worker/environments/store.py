"""The environments that a machine keeps, each fetched and unpacked once for its owner.

    environments/NAME/root       the environment, which belongs to the startd's account
    environments/NAME/complete   its `_Record`, written last

A job of another account cannot write to one. Where jobs run as the startd does, one that has been
changed is unpacked again under a new name, and the old one goes with its last job.
"""

import asyncio
import errno
import os
import secrets
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec
import structlog
from blake3 import blake3

from ...shared.agent.process.folders import remove_tree
from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.config.settings.startd import RESERVED_DISK
from ...shared.config.settings.transfer import PYTHON_ENVIRONMENT_CACHE_MB
from ...shared.environments.archive import unpack
from ...shared.job import python_environment as names
from ...shared.job.status import HoldCode
from ...shared.protocol import transfer
from ...shared.system.accounts import fetch_account, own_account
from ...shared.system.blocking import in_own_thread, start_thread
from ...shared.transfer.chunks import is_intact, write_at
from ...shared.transfer.concurrency import KeyedLocks, map_concurrently, run_to_completion
from ...shared.transfer.errors import DAMAGED, TransferError
from ...shared.transfer.limits import CHUNK_BYTES
from ..probes.pythons import installed_pythons
from ..staging.shadow_link import ShadowClient, hold_on_error
from .guards import ChangeWatch, admit_only, fingerprint, make_read_only

_MAX_KEPT = 50  # each may take one of the account's few inotify descriptors

_Key = tuple[str, str, str, str]  # schedd, owner, archive, and the machine's Python for it

log = structlog.get_logger()


class _Record(msgspec.Struct):
    """What a restarted startd needs to know of a whole environment."""

    key: _Key
    megabytes: int
    fingerprint: str
    boot: str  # nothing is flushed, so after a crash of the machine nothing is trusted


@dataclass(eq=False)
class _Unpacked:
    """One folder of the store. Without a record it is not whole, or is spoiled."""

    folder: Path
    megabytes: int = 0
    record: _Record | None = None
    jobs: dict[str, int | None] = field(default_factory=dict)  # by key; another account's uid
    used: float = 0.0
    is_checked: bool = False  # since the startd began
    is_writable: bool = False  # by its jobs, as they run under the startd's account
    watch: ChangeWatch | None = None

    @property
    def root(self) -> Path:
        return self.folder / "root"

    def admit_jobs(self) -> None:
        admit_only(self.folder, (uid for uid in self.jobs.values() if uid is not None))

    def begin_watch(self) -> None:
        """This call blocks. If it fails, every job has to wait for `is_intact`."""
        if self.is_writable and self.watch is None:
            with suppress(OSError):
                self.watch = ChangeWatch(self.root)

    def is_intact(self) -> bool:
        """This call blocks."""
        self.begin_watch()
        with suppress(OSError):
            return self.record is not None and fingerprint(self.root) == self.record.fingerprint
        return False


class EnvironmentStore:
    """Gives jobs their environments, and removes unused ones when room is needed."""

    def __init__(self, folder: Path, config: Config, promised: Callable[[], int]) -> None:
        """`promised` gives the bytes of the disk's free space that jobs may yet fill."""
        self._folder = folder
        self._promised = promised
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        self._turns = KeyedLocks()
        self._removals: list[asyncio.Future[None]] = []
        self._kept = [self._load(path) for path in folder.glob("*")]
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._limit_mb = config[PYTHON_ENVIRONMENT_CACHE_MB]
        self._reserved_mb = config[RESERVED_DISK]
        self._pythons = installed_pythons()

    def adopt(self, job_key: str, root: str) -> None:
        """Note a job that an earlier startd began. Its sandbox has the job's account as owner."""
        with suppress(OSError):
            uid = os.lstat(job_key).st_uid
            for each in self._kept:
                if str(each.root) == root:
                    each.jobs[job_key] = None if uid == os.geteuid() else uid

    def finish_adopting(self) -> None:
        """Shut out the accounts whose jobs are gone, and remove what is half made."""
        for each in self._kept:
            with suppress(OSError):  # without ACLs, nobody was let in
                each.admit_jobs()
        self.shrink_to_fit()

    async def provide(
        self, job_key: str, job: ClassAd, schedd: str, user: str, shadow: ShadowClient
    ) -> str:
        """The path of the job's environment, until `release`. Raises StagingError."""
        with hold_on_error(HoldCode.TRANSFER_INPUT_ERROR):
            account = None if user == own_account() else await fetch_account(user)
            if (version := job.string(names.PYTHON)) and version not in self._pythons:
                raise OSError(f"the machine has no Python {version[:20]}")
            key = (
                schedd,
                job.string("Owner"),
                job.string(names.ARCHIVE),
                self._pythons.get(version, ""),
            )
            async with self._turns[key]:
                unpacked = next((u for u in self._kept if u.record and u.record.key == key), None)
                if unpacked:
                    unpacked.jobs[job_key] = None
                    unpacked.is_writable |= account is None
                if not (unpacked and await self._is_usable(unpacked)):
                    self.release(job_key)
                    folder = self._folder / secrets.token_hex(6)
                    unpacked = _Unpacked(folder, jobs={job_key: None}, is_writable=account is None)
                    await self._fetch(unpacked, key, job, shadow)
            if account:
                unpacked.jobs[job_key] = account.pw_uid
                unpacked.admit_jobs()
            return str(unpacked.root)

    def release(self, job_key: str) -> None:
        for each in [each for each in self._kept if job_key in each.jobs]:
            each.used = time.time()
            if each.jobs.pop(job_key) is not None:
                with suppress(OSError):
                    each.admit_jobs()
            if each.record is None and not each.jobs:
                self._remove(each)

    def shrink_to_fit(self, needed_mb: int = 0) -> None:
        """Remove unused ones, least recently used first, while the limit or the disk says so."""
        try:
            spare_mb = (shutil.disk_usage(self._folder).free - self._promised()) // 2**20
        except OSError:
            return
        room = self._limit_mb - sum(each.megabytes for each in self._kept)
        lacking = needed_mb - min(room, spare_mb - self._reserved_mb)
        for each in sorted(self._kept, key=lambda each: (each.record is not None, each.used)):
            if not each.jobs and (lacking > 0 or len(self._kept) > _MAX_KEPT or not each.record):
                lacking -= each.megabytes
                self._remove(each)

    def _load(self, folder: Path) -> _Unpacked:
        with suppress(OSError, msgspec.DecodeError):
            record = msgspec.json.decode((folder / "complete").read_bytes(), type=_Record)
            if record.boot == self._boot:
                return _Unpacked(folder, record.megabytes, record, used=folder.stat().st_ctime)
        return _Unpacked(folder)

    async def _is_usable(self, unpacked: _Unpacked) -> bool:
        if unpacked.is_checked and unpacked.watch:
            is_intact = not unpacked.watch.has_seen_change()
        elif unpacked.is_checked and not unpacked.is_writable:
            is_intact = True
        else:
            is_intact = await run_to_completion(in_own_thread(unpacked.is_intact))
            unpacked.is_checked = True
        if not is_intact:
            log.warning("environment_changed", folder=str(unpacked.folder))
            unpacked.record = None
        return is_intact

    async def _fetch(
        self, unpacked: _Unpacked, key: _Key, job: ClassAd, shadow: ShadowClient
    ) -> None:
        """If this fails, `release` removes what there is of it."""
        megabytes, size = job.integer(names.UNPACKED_MB), job.integer(names.ARCHIVE_BYTES)
        if not (0 < megabytes <= self._limit_mb and 0 < size <= 2 * megabytes * 2**20):
            problem = (
                f"the Python environment is over PYTHON_ENVIRONMENT_CACHE_MB ({self._limit_mb})"
            )
            raise TransferError(errno.EFBIG, problem)
        self._folder.mkdir(exist_ok=True)
        self._folder.chmod(0o711)
        self.shrink_to_fit(megabytes + size // 2**20)
        unpacked.megabytes = megabytes
        self._kept.append(unpacked)
        if self._removals:
            await asyncio.wait(self._removals)
        unpacked.folder.mkdir(0o700)
        await _download(shadow, unpacked.folder / "archive", size)
        stop = threading.Event()
        work = asyncio.wrap_future(start_thread(partial(self._unpack, unpacked, key, stop)))
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            stop.set()
            await asyncio.gather(work, return_exceptions=True)
            raise
        except ValueError as error:
            raise TransferError(DAMAGED, f"the Python environment is damaged: {error}") from None
        log.info("environment_unpacked", owner=key[1], schedd=key[0], megabytes=megabytes)

    def _unpack(self, unpacked: _Unpacked, key: _Key, stop: threading.Event) -> None:
        *_, digest, python = key
        archive = unpacked.folder / "archive"
        if blake3().update_mmap(archive).hexdigest() != digest:
            raise ValueError("what arrived is not what was submitted")
        unpack(archive, unpacked.root, unpacked.megabytes, python, stop)
        archive.unlink()
        if not stop.is_set():
            make_read_only(unpacked.root)
            unpacked.begin_watch()
            record = _Record(key, unpacked.megabytes, fingerprint(unpacked.root), self._boot)
            (unpacked.folder / "complete").write_bytes(msgspec.json.encode(record))
            (unpacked.folder / "complete").chmod(0o600)
            unpacked.record, unpacked.is_checked = record, True

    def _remove(self, unpacked: _Unpacked) -> None:
        def remove() -> None:
            if unpacked.watch:
                unpacked.watch.close()
            with suppress(OSError):
                (unpacked.folder / "complete").unlink()
            with suppress(OSError):  # the next startd tries again
                remove_tree(str(unpacked.folder))

        self._kept.remove(unpacked)
        self._removals.append(removal := asyncio.wrap_future(start_thread(remove)))
        removal.add_done_callback(self._removals.remove)


async def _download(shadow: ShadowClient, path: Path, size: int) -> None:
    async def fetch(offset: int) -> None:
        async with shadow.reserve(CHUNK_BYTES):
            answer = await shadow.ask(transfer.InputChunk, transfer.ReadEnvironment, offset)
            while not (isinstance(answer, transfer.InputChunk) and is_intact(answer.chunk)):
                answer = await shadow.ask(transfer.InputChunk, transfer.ReadEnvironment, offset)
            write = partial(write_at, file.fileno(), offset, answer.chunk.data[:CHUNK_BYTES])
            await run_to_completion(in_own_thread(write))

    with await in_own_thread(lambda: path.open("xb")) as file:
        await map_concurrently(range(0, size, CHUNK_BYTES), fetch)
