"""Makes the key of a result: a digest of a job's definition and of all its inputs."""

import json
from collections.abc import Sequence

from blake3 import blake3

from ....shared.classad import ClassAd
from ....shared.errors import KunturError
from ....shared.job import reuse_rules, urls
from ....shared.protocol.transfer import InputFile
from ..inputs import InputServer

_FORMAT = 1

Entry = tuple[int, str, str]  # an input's mode, digest and link


class UnknownInputsError(KunturError):
    """What a job gets cannot be known just now. The message says why."""


async def entries_of(inputs: InputServer, files: Sequence[InputFile]) -> dict[str, Entry]:
    """Describe listed inputs by their content. Each large one is given its `digest`."""
    for file in files:
        if not (file.folder or file.content or file.digest):
            file.digest = await inputs.digest_of(file)
            if not file.digest:
                raise UnknownInputsError(f"its input {file.name} was changing")
    return {file.name: _entry(file) for file in files}  # a page has at most 2 MiB to hash


def _entry(file: InputFile) -> Entry:
    digest = blake3(file.content.data).digest() if file.content else file.digest
    return file.mode, digest.hex(), file.link


async def all_entries(inputs: InputServer) -> dict[str, Entry]:
    page = first = await inputs.page(0)
    entries = await entries_of(inputs, page.files)
    while page.more and page.listing == first.listing:
        page = await inputs.page(len(entries))
        entries |= await entries_of(inputs, page.files)
    return entries


def key_of(job: ClassAd, entries: dict[str, Entry], validators: Sequence[str]) -> bytes:
    """It may take long, so call it in a thread."""
    sources = [[url.name, urls.revealed(url.source, job)] for url in urls.url_inputs(job)]
    stores = [job.string(urls.ENDPOINT), job.string(urls.REGION)] if sources else []
    parts = [_FORMAT, reuse_rules.definition(job), entries, sources, stores, validators]
    return blake3(json.dumps(parts, sort_keys=True).encode()).digest()
