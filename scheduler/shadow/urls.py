"""Gives a machine the final URLs of its job's outputs, and signs the job's S3 requests.

Every URL comes from the stored job. The owner's key is read for each request, and stays here.
"""

import errno
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...shared.classad import ClassAd
from ...shared.job import urls
from ...shared.job.checkpoints import CheckpointName
from ...shared.job.output_names import own_tag
from ...shared.protocol.transfer import OutputFile, ResolvedUrls, UrlRequest
from ...shared.storage.s3 import S3Access, S3Error
from ...shared.system.blocking import in_own_thread
from ...shared.transfer.destinations import Destinations
from ...shared.transfer.errors import TransferError
from .inputs import InputServer


@dataclass(eq=False)
class UrlServer:
    """Answers one attempt's `ResolveUrls`."""

    _job: ClassAd
    _attempt: int
    _inputs: InputServer
    _claim: Callable[[list[str]], set[str]]  # returns those that other jobs of the cluster have

    async def resolve(self, requests: Sequence[UrlRequest]) -> ResolvedUrls:
        found = [self._url_of(request) for request in requests]
        # Jobs whose URLs differ only in a hidden query do not clash.
        claims = {
            index: f"{url} {request.query_digest}"
            for index, (url, request) in enumerate(zip(found, requests, strict=True))
            if request.kind not in ("input", "checkpoint")
        }
        taken = self._claim([*claims.values()])
        for index in (index for index, claim in claims.items() if claim in taken):
            found[index] = urls.tagged(found[index], own_tag(self._job))
        signed = [url for url in found if urls.scheme_of(url) in urls.S3_SCHEMES]
        if not signed:
            return ResolvedUrls(found, [""] * len(found))
        try:
            files = {
                path: await self._inputs.read_setting(path) for path in urls.s3_files(self._job)
            }
            access = S3Access.of(self._job, files.__getitem__)
            addresses = await in_own_thread(lambda: access.addresses(found, requests))
        except (TransferError, S3Error) as error:
            raise TransferError(error.number, f"signing for {signed[0]}: {error}") from error
        return ResolvedUrls(found, addresses, access.authorities)

    def _url_of(self, request: UrlRequest) -> str:
        """Refuses what the job does not name, and to read an output or write an input."""
        kind, url = request.kind, None
        if kind == "input":
            url = self._input_urls.get(request.name) if request.step == "get" else None
        elif kind == "checkpoint":
            name = CheckpointName.parse(request.name)
            is_own = name and (name.attempt == self._attempt or request.step in ("get", "delete"))
            if is_own and self._job.string(urls.CHECKPOINT_DESTINATION):
                url = urls.checkpoint_url(self._job, request.name)
        elif request.step not in ("get", "delete") and self._destinations.is_expected(
            OutputFile(request.name, kind=kind)
        ):
            url = self._output_urls.of(kind, request.name)
        if url is None:
            reason = f"the job has no URL to {request.step} for {request.name[:200] or kind}"
            raise TransferError(errno.EACCES, reason)
        return url

    @cached_property
    def _input_urls(self) -> dict[str, str]:
        return {entry.name: entry.source for entry in urls.url_inputs(self._job)}

    @cached_property
    def _output_urls(self) -> urls.OutputUrls:
        return urls.OutputUrls(self._job)

    @cached_property
    def _destinations(self) -> Destinations:
        return Destinations(self._job)
