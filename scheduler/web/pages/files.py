"""A job's output, and the files in its sandbox. The schedd has them opened as the job's user."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from ....shared.client import RefusedError
from ....shared.client.browsing import state_of
from ....shared.client.schedd import ForeignFileError
from ....shared.client.web_schedd import BadTokenError
from ....shared.errors import KunturError
from ....shared.transfer.listing import MAX_NAMES, NAMES_PER_PAGE, read_listing
from ...output.job_text import as_text
from ..guards import CutShortError
from ..jobs import row
from ..visits import Visit
from .acting import notice

_STREAMS: dict[str, Literal["stdout", "stderr"]] = {"stdout": "stdout", "stderr": "stderr"}
_TAIL_BYTES = 2**15
_VIEW_BYTES = 2**17
_PIECE_BYTES = 2**20
# No browser runs anything in these. Every other file goes as bytes, whatever its name.
_PICTURES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".gif": "image/gif"}


class _File(NamedTuple):
    """A stream of the visited job, or else a name in its sandbox."""

    visit: Visit
    stream: Literal["stdout", "stderr"] | None
    path: str

    @classmethod
    def named_in(cls, visit: Visit) -> "_File":
        return cls(visit, _STREAMS.get(visit.choice("stream", _STREAMS)), visit.text("path"))

    @property
    def name(self) -> str:
        return (
            f"{self.visit.job_id}.{self.stream}" if self.stream else posixpath.basename(self.path)
        )

    @property
    def picture_type(self) -> str | None:
        return _PICTURES.get(posixpath.splitext(self.name)[1].lower())

    def size(self) -> int:
        return self.read(None, 0)[0]

    def read(self, offset: int | None, limit: int) -> tuple[int, bytes]:
        schedd, job = self.visit.schedd, self.visit.job_id
        if self.stream and not _is_running(self.visit):
            anyway = bool(self.visit.text("anyway"))
            return schedd.kept_file(job, self.stream, offset, limit, anyway=anyway)
        if not _is_running(self.visit) and self.visit.owns(self.visit.job):
            raise HTTPException(404, f"Job {job} is not running, so it has no sandbox.")
        return schedd.peek(job, self.stream or "file", self.path, offset, limit)


def output(visit: Visit) -> Response:
    """The end of a stream."""
    file = _File.named_in(visit)
    begin, data, problem, is_foreign = 0, b"", "", False
    if visit.owns(visit.job) and not visit.job.integer("NumJobStarts"):
        problem = "The job has not started."  # a file of that name would be an earlier job's
    else:
        try:
            begin, data = file.read(None, _TAIL_BYTES)
        except RefusedError as error:
            problem, is_foreign = str(error), isinstance(error, ForeignFileError)
    whole_lines = (data.partition(b"\n")[2] or data) if begin else data
    return visit.show(
        "parts/output.html",
        stream=file.stream,
        text=as_text(whole_lines),
        size=begin + len(data),
        is_cut=begin > 0,
        problem=problem,
        is_foreign=is_foreign,
        is_running=_is_running(visit),
    )


def folder(visit: Visit) -> Response:
    path, skip = visit.text("path").rstrip("/"), visit.number("skip")
    listing = None
    if _is_running(visit) or not visit.owns(visit.job):
        with _refusals_explained(visit):
            listing = read_listing(visit.schedd.peek(visit.job_id, "folder", path, skip, 0)[1])
    return visit.show(
        "files.html",
        job=row(visit.job),
        notice=notice(visit),
        path=path,
        listing=listing,
        is_cut=listing and listing.total >= MAX_NAMES,
        paging=(skip, NAMES_PER_PAGE, listing.total if listing else 0),
    )


def view(visit: Visit) -> Response:
    file = _File.named_in(visit)
    with _refusals_explained(visit):
        size = file.size()
        begin, data = file.read(visit.number("skip"), _VIEW_BYTES)
    return visit.show(
        "view.html",
        job=row(visit.job),
        notice=notice(visit),
        file=file,
        size=size,
        text=None if b"\0" in data else as_text(data),
        paging=(begin, _VIEW_BYTES, size),
    )


def download(visit: Visit) -> Response:
    """As large as the file is now, a piece at a time."""
    file = _File.named_in(visit)
    with _refusals_explained(visit):
        size = file.size()
    headers = {
        "Content-Length": str(size),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, errors='replace')}",
        "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    }
    kind = file.picture_type or "application/octet-stream"
    return StreamingResponse(_pieces(file, size), headers=headers, media_type=kind)


@contextmanager
def _refusals_explained(visit: Visit) -> Iterator[None]:
    status = 404 if visit.owns(visit.job) else 403
    try:
        yield
    except BadTokenError:
        raise
    except RefusedError as error:
        raise HTTPException(status, str(error)) from None


def _pieces(file: _File, size: int) -> Iterator[bytes]:
    sent = 0
    while sent < size:
        try:
            with file.visit.schedd:  # a slow reader holds no connection, and outlasts no token
                _, data = file.read(sent, min(_PIECE_BYTES, size - sent))
        except KunturError as error:
            raise CutShortError(str(error)) from None
        if not data:
            raise CutShortError(f"{file.name} became shorter")
        data = data[: size - sent]
        sent += len(data)
        yield data


def _is_running(visit: Visit) -> bool:
    return state_of(visit.job) in ("running", "suspended")
