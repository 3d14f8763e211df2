"""Part of a running job's file or folder, for `condor_tail` and the web pages."""

from functools import partial

from ...shared.protocol.orders import Peek
from ...shared.protocol.reports import Peeked
from ...shared.transfer.access import Files, Use
from ...shared.transfer.chunks import read_chunk, regular_file
from ...shared.transfer.job_files import NULL
from ...shared.transfer.limits import CHUNK_BYTES
from ...shared.transfer.listing import list_folder
from .layout import Layout


async def peek(files: Files, layout: Layout, order: Peek) -> Peeked:
    read = partial(_read, order)
    if order.source == "file" or order.source == "folder":
        use = Use(order.name, read, beneath=layout.folder)
    else:
        use = Use(layout.stream(order.source), read)
    name = order.name or order.source
    if not use.beneath and use.path == NULL:
        return Peeked(order.request)
    if "\0" in use.path or (use.beneath and (use.path[:1] == "/" or ".." in use.path.split("/"))):
        return Peeked(order.request, error=f"{name} is not beneath the job's working folder")
    try:
        return await files.use(use)
    except OSError as error:
        return Peeked(order.request, error=f"cannot read {name}: {error.strerror or error}")


def _read(order: Peek, descriptor: int) -> Peeked:
    if order.source == "folder":
        return Peeked(order.request, data=list_folder(descriptor, order.offset or 0))
    size = regular_file(descriptor).st_size
    limit = max(order.limit, 0)
    offset = max(0, size - limit if order.offset is None else min(order.offset, size))
    return Peeked(
        order.request, offset, read_chunk(descriptor, offset, min(limit, CHUNK_BYTES)).data
    )
