"""The pages of a job's output and sandbox. The schedd opens the files as the job's user."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from ....shared.client import RefusedError
from ....shared.client.schedd import ForeignFileError
from ....shared.client.text import terminal_text
from ....shared.client.web_schedd import BadTokenError
from ....shared.errors import KunturError
from ....shared.job.job_files import in_output_folder
from ....shared.protocol.client.web import state_of
from ....shared.transfer.peek import MAX_NAMES, NAMES_PER_PAGE, read_listing
from ..guards import CutShortError
from ..page_request import PageRequest
from .job import show_job_page

_STREAMS: dict[str, Literal["stdout", "stderr"]] = {"stdout": "stdout", "stderr": "stderr"}
_TAIL_BYTES = 2**15
_VIEW_BYTES = 2**17
_PIECE_BYTES = 2**20
# No browser runs anything in these. Every other file goes as bytes, whatever its name.
_PICTURES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".gif": "image/gif"}


class _JobFile(NamedTuple):
    """The stdout or stderr of the request's job, or else a file in its sandbox."""

    request: PageRequest
    stream: Literal["stdout", "stderr"] | None
    path: str

    @classmethod
    def named_in(cls, request: PageRequest) -> "_JobFile":
        return cls(request, _STREAMS.get(request.choice("stream", _STREAMS)), request.text("path"))

    @property
    def name(self) -> str:
        return (
            f"{self.request.job_id}.{self.stream}" if self.stream else posixpath.basename(self.path)
        )

    @property
    def picture_type(self) -> str | None:
        return _PICTURES.get(posixpath.splitext(self.name)[1].lower())

    def size(self) -> int:
        return self.read(None, 0)[0]

    def read(self, offset: int | None, limit: int) -> tuple[int, bytes]:
        schedd, job = self.request.schedd, self.request.job_id
        if self.stream and not _is_running(self.request):
            anyway = bool(self.request.text("anyway"))
            return schedd.read_file(job, self.stream, offset, limit, anyway=anyway)
        if not _is_running(self.request) and self.request.owns(self.request.job):
            raise HTTPException(404, f"Job {job} is not running, so it has no sandbox.")
        return schedd.peek(job, self.stream or "file", self.path, offset, limit)


def output(request: PageRequest) -> Response:
    """Show the end of stdout or stderr."""
    file = _JobFile.named_in(request)
    begin, data, problem, is_foreign = 0, b"", "", False
    if request.owns(request.job) and not request.job.integer("NumJobStarts"):
        problem = "The job has not started."  # a file of that name would be an earlier job's
    else:
        try:
            begin, data = file.read(None, _TAIL_BYTES)
        except RefusedError as error:
            problem, is_foreign = str(error), isinstance(error, ForeignFileError)
    whole_lines = (data.partition(b"\n")[2] or data) if begin else data
    return request.show(
        "parts/output.html",
        stream=file.stream,
        text=terminal_text(whole_lines),
        size=begin + len(data),
        is_cut=begin > 0,
        problem=problem,
        is_foreign=is_foreign,
        is_running=_is_running(request),
    )


def folder(request: PageRequest) -> Response:
    path, skip = request.text("path").rstrip("/"), request.number("skip")
    listing = None
    if _is_running(request) or not request.owns(request.job):
        with _refusals_explained(request):
            listing = read_listing(request.schedd.peek(request.job_id, "folder", path, skip, 0)[1])
    return show_job_page(
        request,
        "files.html",
        path=path,
        output_folder=in_output_folder(request.job, ""),
        listing=listing,
        is_cut=listing and listing.total >= MAX_NAMES,
        paging=(skip, NAMES_PER_PAGE, listing.total if listing else 0),
    )


def view(request: PageRequest) -> Response:
    file = _JobFile.named_in(request)
    with _refusals_explained(request):
        size = file.size()
        begin, data = file.read(request.number("skip"), _VIEW_BYTES)
    return show_job_page(
        request,
        "view.html",
        file=file,
        size=size,
        text=None if b"\0" in data else terminal_text(data),
        paging=(begin, _VIEW_BYTES, size),
    )


def download(request: PageRequest) -> Response:
    """Send a file up to the size that it has now, a piece at a time."""
    file = _JobFile.named_in(request)
    with _refusals_explained(request):
        size = file.size()
    headers = {
        "Content-Length": str(size),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, errors='replace')}",
        "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    }
    kind = file.picture_type or "application/octet-stream"
    return StreamingResponse(_pieces(file, size), headers=headers, media_type=kind)


@contextmanager
def _refusals_explained(request: PageRequest) -> Iterator[None]:
    status = 404 if request.owns(request.job) else 403
    try:
        yield
    except BadTokenError:
        raise
    except RefusedError as error:
        raise HTTPException(status, str(error)) from None


def _pieces(file: _JobFile, size: int) -> Iterator[bytes]:
    sent = 0
    while sent < size:
        try:
            with file.request.schedd:  # a slow reader holds no connection, and outlasts no token
                _, data = file.read(sent, min(_PIECE_BYTES, size - sent))
        except KunturError as error:
            raise CutShortError(str(error)) from None
        if not data:
            raise CutShortError(f"{file.name} became shorter")
        data = data[: size - sent]
        sent += len(data)
        yield data


def _is_running(request: PageRequest) -> bool:
    return state_of(request.job) in ("running", "suspended")
