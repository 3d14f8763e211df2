"""Moves files between the scratch folder and URLs, and tries again while a failure may pass.

The shadow chooses the outputs' final names and signs S3 requests, anew for each try. No byte of a
file passes through it.
"""

import asyncio
import errno
import os
import stat
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from html import escape
from itertools import count
from typing import Self

from ...shared.agent.open_files import set_mode
from ...shared.agent.types import StatRequest
from ...shared.classad import ClassAd
from ...shared.errors import KunturError
from ...shared.job import job_files, urls
from ...shared.job.job_files import ListedFile, is_plain_name
from ...shared.protocol.transfer import (
    BATCH_URLS,
    ResolvedUrls,
    ResolveUrls,
    UrlKind,
    UrlRequest,
    UrlStep,
)
from ...shared.storage.plugin_ads import Fields
from ...shared.storage.s3 import S3Access, S3Error
from ...shared.transfer.concurrency import batches, run_to_completion
from ...shared.transfer.errors import TransferError
from ...shared.transfer.user_files import FileOperation, UserFiles
from .plugins import BUILT_IN, PluginResult, Plugins
from .shadow_link import ShadowClient
from .url_cache import UrlCache

Resolver = Callable[[list[UrlRequest]], Awaitable[ResolvedUrls]]

PART_BYTES = 64 * 2**20  # a larger S3 object goes in parts, which are repeated one by one
_MAX_PARTS = 10_000
_RETRY_SECONDS = 30
_LONGEST_RETRY_SECONDS = 3600
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 60
_UNEXPLAINED_TRIES = 3  # for a plug-in that does not say whether its failure may pass
_TIDYING_SECONDS = 20
MISSING = (errno.ENOENT, 404)


@dataclass(eq=False)
class UrlFile:
    """A file and its URL, with what is to be done and, afterwards, the result."""

    kind: UrlKind
    name: str
    url: str  # with its secrets hidden. The shadow may give an output another.
    path: str
    size: int = 0
    step: UrlStep = "get"
    upload: str = ""
    part: int = 0
    details: Fields = field(default_factory=dict)  # for the built-in plug-in
    result: PluginResult = field(default_factory=lambda: PluginResult(ClassAd()))

    def at(self, step: UrlStep) -> Self:
        return replace(self, step=step)

    @property
    def failure(self) -> TransferError | None:
        if not self.result.error:
            return None
        doing = "fetching" if self.step == "get" else f"sending {self.name or self.kind} to"
        reason = f"{doing} {self.shown}: {self.result.error}"
        if self.result.error.startswith("TLS") and urls.scheme_of(self.url) == "s3":
            reason += ". See aws_ca_bundle, or aws_endpoint_url for a server without TLS"
        return TransferError(self.result.number, reason)

    @property
    def shown(self) -> str:
        return urls.without_secrets(self.url)


def through(shadow: ShadowClient) -> Resolver:
    async def resolve(requests: list[UrlRequest]) -> ResolvedUrls:
        async with shadow.reserve(0):
            while True:
                answer = await shadow.ask(ResolvedUrls, ResolveUrls, requests)
                if isinstance(answer, ResolvedUrls):
                    return answer

    return resolve


def as_owner(job: ClassAd) -> Resolver:
    """For inputs alone, in a program that the job's owner runs on the submit host."""

    async def resolve(requests: list[UrlRequest]) -> ResolvedUrls:
        sources = {entry.name: entry.source for entry in urls.url_inputs(job)}
        found = [sources[request.name] for request in requests]
        try:
            access = S3Access.of(job)
            return ResolvedUrls(found, access.addresses(found, requests), access.authorities)
        except (OSError, S3Error) as error:
            raise TransferError(errno.EINVAL, f"signing for {found[0]}: {error}") from error

    return resolve


class UrlTransfer:
    """One attempt's transfers to and from URLs. Every method may be cancelled."""

    def __init__(self, files: UserFiles, plugins: Plugins, job: ClassAd, resolve: Resolver) -> None:
        self.plugins = plugins
        self._files = files
        self._job = job
        self._resolve = resolve

    async def fetch_inputs(
        self, entries: Sequence[ListedFile], scratch: str, mtime: int, cache: UrlCache | None = None
    ) -> dict[str, int]:
        """Download the inputs and give them the time `mtime`. Returns each file's size."""
        files = [
            UrlFile("input", e.name, e.source, f"{scratch}/{e.name}")
            for e in dict.fromkeys(entries)
        ]
        for file in files:
            if not is_plain_name(file.name):
                raise TransferError(errno.EINVAL, f"the URL {file.shown} ends in no file name")
        cached = [
            f for f in files if cache and self._is_built_in(f) and urls.scheme_of(f.url) != "file"
        ]
        if cache and cached:
            await self._fetch_through(cache, cached, scratch)
        await self.download(sorted(set(files).difference(cached), key=lambda file: file.name))
        sizes: dict[str, int] = {}
        for batch in batches(files):
            sizes |= await self._finish_inputs(batch, mtime)
        return sizes

    async def download(self, files: Sequence[UrlFile]) -> None:
        """Raises TransferError for the first that fails for good."""
        await self._move(files, self._patience(0), stops_at_failure=True)
        _raise_first(files)

    async def upload(self, files: Sequence[UrlFile], run_seconds: float = 0) -> None:
        """Each file gets its `failure`. Waiting for as long as the job ran beats a second run."""
        patience = self._patience(run_seconds)
        large = {f: None for f in files if f.size > PART_BYTES and self._is_s3(f)}
        for file in files:
            file.step = "put"
        await self._move([file for file in files if file not in large], patience)
        for file in large:
            await self._upload_in_parts(file, patience)

    async def known_absent(self, files: Sequence[UrlFile]) -> list[UrlFile]:
        """Those whose URL is sure to name nothing yet. Other plug-ins cannot be asked."""
        looks = {file: file.at("head") for file in files if self._is_built_in(file)}
        await self._move([*looks.values()], 0)
        return [file for file, look in looks.items() if look.result.number in MISSING]

    async def tidy(self, file: UrlFile) -> None:
        """Do a step that removes something, if that can be done at once."""
        if self._is_built_in(file):
            with suppress(KunturError, OSError):
                await asyncio.wait_for(self._move([file], 0), _TIDYING_SECONDS)

    def _patience(self, run_seconds: float) -> float:
        usual = max(_RETRY_SECONDS, min(int(run_seconds), _LONGEST_RETRY_SECONDS))
        return self._job.integer(urls.RETRY_TIME, usual)

    def _is_built_in(self, file: UrlFile) -> bool:
        return self.plugins.program_for(file.url) == BUILT_IN

    def _is_s3(self, file: UrlFile) -> bool:
        return urls.scheme_of(file.url) in urls.S3_SCHEMES and self._is_built_in(file)

    async def _fetch_through(self, cache: UrlCache, files: list[UrlFile], scratch: str) -> None:
        async with cache.sharing([file.url for file in files]):
            copies = {file: copy for file in files if (copy := await cache.find(file.url))}
            for file, copy in copies.items():
                file.details = {"Validator": copy.validator}
            await self.download(files)
            lost = []
            for file, copy in copies.items():
                is_current = file.result.ad.boolean("Unchanged")
                if is_current and not await cache.copy_out(copy, file.name, scratch):
                    file.details = {}
                    lost.append(file)
            await self.download(lost)
            for file in files:
                if not file.result.ad.boolean("Unchanged"):
                    await cache.keep(file.url, file.result.ad, file.name, scratch)

    async def _finish_inputs(self, files: Sequence[UrlFile], mtime: int) -> dict[str, int]:
        executable = job_files.executable(self._job)
        found = await self._files.agent.stat_each([StatRequest(f.path, None, False) for f in files])
        sizes = {}
        for file, info in zip(files, found, strict=True):
            if isinstance(info, OSError):
                raise TransferError(errno.ENOENT, f"fetching {file.shown}: no file has arrived")
            runs = info.mode & stat.S_IXUSR or (executable and executable.name == file.name)

            def finish(descriptor: int, mode: int = 0o755 if runs else 0o644) -> None:
                set_mode(descriptor, mode)
                os.utime(descriptor, (mtime, mtime))

            if info.kind == "file":  # a plug-in may also make a folder, or a link
                await self._files.use(FileOperation(file.path, finish))
                sizes[file.name] = info.size
        return sizes

    async def _upload_in_parts(self, file: UrlFile, patience: float) -> None:
        """The object appears only at the last step, so an earlier one stays whole until then."""
        steps, has_ended = [begin := file.at("begin")], False
        await self._move(steps, patience)
        file.url, file.upload = begin.url, begin.result.ad.string("UploadId")
        try:
            if not begin.failure:
                await self._move(steps := _parts_of(file), patience, stops_at_failure=True)
            if not any(step.failure for step in steps):
                listing = f"{self.plugins.folder}/parts.xml"
                await self._files.agent.make_folders(self.plugins.folder, 0o700)
                await self._files.agent.write_file(listing, _list_of_parts(steps), 0o600)
                await self._move(steps := [replace(file, step="complete", path=listing)], patience)
                has_ended = not steps[0].failure
        finally:
            if file.upload and not has_ended:  # or the store would keep the parts, and charge
                await run_to_completion(self.tidy(file.at("abort")))
        file.result = next((step for step in steps if step.failure), steps[0]).result

    async def _move(
        self, files: Sequence[UrlFile], patience: float, *, stops_at_failure: bool = False
    ) -> None:
        """Try until `patience` seconds have passed in which nothing got through."""
        waiting, deadline, pause = list(files), 0.0, _FIRST_PAUSE_SECONDS
        for tries in count(1):
            await self._try_all(waiting)
            failed = [file for file in waiting if file.result.error]
            if tries == 1 or len(failed) < len(waiting):
                deadline, pause = time.monotonic() + patience, _FIRST_PAUSE_SECONDS
            waiting = [file for file in failed if _may_pass(file.result, tries)]
            left = deadline - time.monotonic()
            if not waiting or left <= 0 or (stops_at_failure and waiting != failed):
                break
            await asyncio.sleep(min(pause, left))
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
        if files:
            await self.plugins.clean_up()

    async def _try_all(self, files: Sequence[UrlFile]) -> None:
        by_program: dict[str, list[UrlFile]] = {}
        for file in files:
            by_program.setdefault(self.plugins.program_for(file.url), []).append(file)
        for program, served in by_program.items():
            for start in range(0, len(served), BATCH_URLS):
                batch = served[start : start + BATCH_URLS]
                await self._try(program, batch)
                if all(file.result.error and file.result.may_pass for file in batch):
                    for untried in served[start + BATCH_URLS :]:  # the store is down
                        untried.result = batch[0].result
                    break

    async def _try(self, program: str, files: Sequence[UrlFile]) -> None:
        addresses = {}
        asked = [
            file for file in files if file.kind not in ("input", "checkpoint") or self._is_s3(file)
        ]
        if asked:
            answer = await self._resolve(list(map(self._request, asked)))
            self.plugins.authorities = answer.authorities
            for file, url, address in zip(asked, answer.urls, answer.addresses, strict=True):
                file.url = url
                if self._is_s3(file):
                    addresses[file] = address
        requests = [
            {
                "LocalFileName": file.path,
                "Url": addresses.get(file) or urls.revealed(file.url, self._job),
                **({"Step": file.step, **file.details} if program == BUILT_IN else {}),
            }
            for file in files
        ]
        results = await self.plugins.run(program, requests, uploads=files[0].step == "put")
        for file, result in zip(files, results, strict=True):
            file.result = result

    def _request(self, file: UrlFile) -> UrlRequest:
        _, query = urls.split_query(urls.revealed(file.url, self._job))
        digest = blake2b(os.fsencode(query), digest_size=8).hexdigest() if query else ""
        return UrlRequest(file.kind, file.name, file.step, file.upload, file.part, digest)


def _may_pass(result: PluginResult, tries: int) -> bool:
    return tries < _UNEXPLAINED_TRIES if result.may_pass is None else result.may_pass


def _raise_first(files: Sequence[UrlFile]) -> None:
    """A lasting failure comes before one that was merely not tried again."""
    for file in sorted(files, key=lambda each: bool(each.result.may_pass)):
        if failure := file.failure:
            raise failure


def _parts_of(file: UrlFile) -> list[UrlFile]:
    length = max(PART_BYTES, -(-file.size // _MAX_PARTS))
    return [
        replace(
            file,
            step="part",
            part=number,
            details={"Offset": offset, "Length": min(length, file.size - offset)},
        )
        for number, offset in enumerate(range(0, file.size, length), 1)
    ]


def _list_of_parts(parts: Sequence[UrlFile]) -> bytes:
    listed = "".join(
        f"<Part><PartNumber>{each.part}</PartNumber>"
        f"<ETag>{escape(each.result.ad.string('ETag'), quote=False)}</ETag></Part>"
        for each in parts
    )
    return f"<CompleteMultipartUpload>{listed}</CompleteMultipartUpload>".encode()
