"""Part of a running job's file or folder, for `condor_tail` and the web pages."""

from functools import partial

from ...shared.protocol.orders import Peek
from ...shared.protocol.reports import Peeked
from ...shared.transfer.access import Files, Use
from ...shared.transfer.job_files import NULL
from ...shared.transfer.peeking import read_peek
from .layout import Layout


async def peek(files: Files, layout: Layout, order: Peek) -> Peeked:
    read = partial(read_peek, order.source, order.offset, order.limit)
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
        return Peeked(order.request, *await files.use(use))
    except OSError as error:
        return Peeked(order.request, error=f"cannot read {name}: {error.strerror or error}")
