"""Inputs that are URLs, which the job's own user fetches on this machine."""

import errno
import json
import os
from collections.abc import Mapping, Sequence

from ...shared.transfer.access import Files, Use
from ...shared.transfer.chunks import read_chunk
from ...shared.transfer.errors import TransferError
from ...shared.transfer.job_files import OWN_PREFIX, Entry, is_plain_name
from .helpers import Helper

_NETWORK_VARIABLES = {"http_proxy", "https_proxy", "no_proxy", "ssl_cert_file", "ssl_cert_dir"}


async def fetch_urls(
    files: Files,
    fetcher: Helper,
    scratch: str,
    entries: Sequence[Entry],
    *,
    executable: Entry | None,
    mtime: int,
    environment: Mapping[str, str],
) -> dict[str, int]:
    """Returns each file's size."""
    for entry in entries:
        if not is_plain_name(entry.name):
            raise TransferError(errno.EINVAL, f"the URL {entry.source} ends in no file name")
    downloads = [[*entry, 0o755 if entry == executable else 0o644] for entry in entries]
    # In a file, since URLs may hold secrets and command lines are public.
    orders, outcome = (f"{scratch}/{OWN_PREFIX}{name}" for name in ("urls", "fetched"))
    await files.agent.write_file(orders, json.dumps(downloads).encode(), 0o600)
    env = {name: text for name, text in environment.items() if name.lower() in _NETWORK_VARIABLES}
    try:
        await fetcher.start(orders, str(mtime), env=env, stdout=outcome)
        ended = await fetcher.wait()
    finally:
        fetcher.stop()
    if ended.code != 0:
        raise OSError(errno.EIO, "the process that fetches URLs has died")
    result = json.loads(await files.use(Use(outcome, _content)))
    for path in (orders, outcome):
        await files.agent.unlink(path)
    if "failure" in result:
        raise TransferError(*result["failure"])
    sizes: dict[str, int] = result["sizes"]
    return sizes


def _content(descriptor: int) -> bytes:
    return read_chunk(descriptor, 0, os.fstat(descriptor).st_size).data
