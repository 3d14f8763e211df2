"""The built-in transfer plug-in: `plugin -infile REQUESTS -outfile RESULTS [-upload]`.

It runs as the job's user, and serves file, http, https and Pelican URLs. S3 comes as signed web
addresses. Besides HTCondor's `Url` and `LocalFileName`, a request may have:

- `Step`, one of `UrlStep`;
- `Offset` and `Length`, for one part of a file;
- `Validator`, of a copy that the machine has. If that is current, the result says `Unchanged`.
"""

import errno
import os
import secrets
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from xml.etree import ElementTree

from blake3 import blake3
from urllib3 import BaseHTTPResponse

from ..agent.open_files import require_regular
from ..classad import ClassAd
from ..job import urls
from ..job.job_files import NULL, OWN_PREFIX
from . import plugin_ads
from .plugin_ads import Fields
from .web import REDIRECTED, StoreError, WebClient, as_store_errors, source, strong_etag

_AT_ONCE = 4
_PIECE_BYTES = 2**20
_ANSWER_BYTES = 2**16
_MODIFIED = "modified "  # opens a validator that is a time and a size, for want of an ETag
_OSDF = "pelican://osg-htc.org"

_unfinished: set[str] = set()  # temporary files, which go if this program is stopped


@dataclass
class FileRange:
    """The bytes of a file or of its part. It can be read again, as after a redirect."""

    path: str
    offset: int
    length: int

    @classmethod
    def of(cls, path: str, request: ClassAd | None = None) -> "FileRange":
        size, request = require_regular(os.stat(path)).st_size, request or ClassAd()
        return cls(path, request.integer("Offset"), request.integer("Length", size))

    def __iter__(self) -> Iterator[bytes]:
        with open(self.path, "rb", buffering=0) as file:
            file.seek(self.offset)
            left = self.length
            while left:
                if not (piece := file.read(min(left, _PIECE_BYTES))):
                    raise StoreError(
                        errno.EBUSY, "the file shrank while it was read", may_pass=True
                    )
                left -= len(piece)
                yield piece


def on_file_system(step: str, url: str, local: str) -> Fields:
    stored = urls.file_path(url)
    if step == "get":
        with open(local, "wb") as target:
            target.writelines(FileRange.of(stored))
    elif step == "put":
        _replace(os.path.realpath(stored), local)
    elif step == "head":
        os.stat(stored)
    else:
        os.unlink(stored)
    return {}


def _replace(final: str, local: str) -> None:
    """Copy under a temporary name, so that no half of a file ever has the final one."""
    if final == NULL:
        return
    with suppress(FileNotFoundError):
        require_regular(os.stat(final))
    folder, mode = os.path.dirname(final), os.stat(local).st_mode & 0o777
    os.makedirs(folder, exist_ok=True)
    _unfinished.add(temporary := f"{folder}/{OWN_PREFIX}{secrets.token_hex(8)}.part")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as target:
            target.writelines(FileRange.of(local))
            target.flush()
            os.fsync(target.fileno())
        os.rename(temporary, final)
    finally:
        Path(temporary).unlink(missing_ok=True)
    descriptor = os.open(folder, os.O_RDONLY) if os.access(folder, os.R_OK) else None
    if descriptor is not None:
        os.fsync(descriptor)
        os.close(descriptor)


def on_web(client: WebClient, step: str, url: str, request: ClassAd) -> Fields:
    local = request.string("LocalFileName")
    if step == "get":
        return _download(client, url, local, request.string("Validator"))
    body = FileRange.of(local, request) if step in ("put", "part", "complete") else None
    headers = (
        {"Content-Length": str(body.length), "Content-Type": "application/octet-stream"}
        if body
        else {}
    )
    with client.request(urls.METHODS[step], url, headers, body) as answer:
        text = answer.read(_ANSWER_BYTES)
    if step == "complete" and b"<Error>" in text:  # S3 sends its status before it knows
        raise StoreError.of_answer(500, "at the end of the upload", text)
    if step != "begin":
        return {"ETag": answer.headers.get("ETag", "")}
    with suppress(ElementTree.ParseError):
        if upload := ElementTree.fromstring(text).findtext("{*}UploadId"):
            return {"UploadId": upload}
    raise StoreError(errno.EPROTO, "the server does not take uploads in parts")


def _download(client: WebClient, url: str, local: str, known: str) -> Fields:
    # A time is compared here, since If-Modified-Since would miss a change to an older file.
    if known.startswith(_MODIFIED):
        with suppress(StoreError), client.request("HEAD", url) as answer:
            if _validator(answer) == known:
                return {"Unchanged": True}
    is_etag = known and not known.startswith(_MODIFIED) and REDIRECTED not in known
    condition = {"If-None-Match": known} if is_etag else {}
    with client.request("GET", url, condition) as answer:
        if condition and answer.status == 304 and source(answer):  # it speaks of another file
            return _download(client, url, local, "")
        if known and (_validator(answer) == known or (condition and answer.status == 304)):
            return {"Unchanged": True}
        if answer.status not in (200, 203, 204):
            raise StoreError(answer.status, f"HTTP status {answer.status}, and not the whole file")
        digest = blake3()
        with open(local, "wb") as target:
            for piece in answer.stream(_PIECE_BYTES, decode_content=False):
                target.write(piece)
                digest.update(piece)
        return {"Validator": _validator(answer), "Digest": digest.hexdigest()}


def _validator(answer: BaseHTTPResponse) -> str:
    """Empty unless it changes with the content. A time does so only once its second is over."""
    headers = answer.headers
    if "no-store" in headers.get("Cache-Control", ""):
        return ""
    if etag := strong_etag(answer):
        return etag
    with suppress(KeyError, ValueError, TypeError):
        modified = headers["Last-Modified"]
        age = parsedate_to_datetime(headers["Date"]) - parsedate_to_datetime(modified)
        if age.total_seconds() > 1:
            return f"{_MODIFIED}{modified} {headers['Content-Length']}{source(answer)}"
    return ""


def pelican_address(step: str, url: str) -> str:
    """The web address of a public object, at a cache that its federation chooses."""
    parts = urlsplit(url)
    if step != "get" or {"recursive", "pack"} & {
        each.partition("=")[0] for each in parts.query.split("&")
    }:
        problem = "without a plug-in for it, this scheme only reads single public files"
        raise StoreError(errno.EPROTONOSUPPORT, problem)
    if parts.scheme == "pelican":
        federation, path = f"pelican://{parts.netloc}", parts.path
    else:
        federation = os.environ.get("PELICAN_FEDERATION_DISCOVERYURL", _OSDF)
        path = "/" + f"{parts.netloc}{parts.path}".lstrip("/")
    try:
        from fsspec.asyn import sync

        files = _federation(federation.rpartition("://")[2])
    except ImportError:
        problem = "the machine lacks the `pelican` extra: pip install 'kuntur[pelican]'"
        raise StoreError(errno.EPROTONOSUPPORT, problem) from None
    try:
        address, _ = sync(files.loop, files.get_working_cache, path, timeout=60)
    except Exception as error:  # its errors have no base class of their own
        problem = f"its federation offers no cache for it: {type(error).__name__} {error}"
        raise StoreError(errno.EHOSTUNREACH, problem.strip(), may_pass=True) from None
    return str(urlsplit(address)._replace(query=parts.query).geturl())


@cache
def _federation(host: str) -> Any:
    from pelicanfs.core import PelicanFileSystem

    return PelicanFileSystem(f"pelican://{host}")


class BuiltInPlugin:
    """Carries out requests, several at a time."""

    def __init__(self, uploads: bool, authorities: str) -> None:
        self._usual_step = "put" if uploads else "get"
        self._client = WebClient(authorities)
        self._silent: dict[str, StoreError] = {}  # by server, so that not every file waits for it
        self._discovering = threading.Lock()

    def result(self, request: ClassAd) -> Fields:
        url = request.string("Url")
        server = "/".join(url.split("/")[:3])
        try:
            if server in self._silent:
                raise self._silent[server]
            with as_store_errors():
                return {"TransferUrl": url, "TransferSuccess": True, **self._do(url, request)}
        except StoreError as error:
            if error.number == errno.ETIMEDOUT:
                self._silent[server] = error
            return {
                "TransferUrl": url,
                "TransferSuccess": False,
                "TransferError": str(error),
                "TransferErrorCode": error.number,
                "TransferRetryable": error.may_pass,
            }

    def _do(self, url: str, request: ClassAd) -> Fields:
        step, scheme = request.string("Step", self._usual_step), urls.scheme_of(url)
        if scheme == "file":
            return on_file_system(step, url, request.string("LocalFileName"))
        if scheme in urls.PELICAN_SCHEMES:
            with self._discovering:
                url = pelican_address(step, url)
        elif scheme not in urls.WEB_SCHEMES:
            problem = f"the machine has no plug-in for {scheme}://"  # it may still be starting
            raise StoreError(errno.EPROTONOSUPPORT, problem, may_pass=True)
        return on_web(self._client, step, url, request)


def _stop(*_: object) -> None:
    for path in list(_unfinished):
        with suppress(OSError):
            os.unlink(path)
    os._exit(1)


def main(arguments: list[str]) -> int:
    signal.signal(signal.SIGTERM, _stop)
    infile, outfile = (Path(arguments[arguments.index(o) + 1]) for o in ("-infile", "-outfile"))
    requests = [plugin_ads.decode(line, "-infile")[0] for line in infile.read_bytes().splitlines()]
    authorities = os.environ.get(urls.AUTHORITIES_VARIABLE)
    plugin = BuiltInPlugin(
        "-upload" in arguments, Path(authorities).read_text() if authorities else ""
    )
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        results = list(threads.map(plugin.result, requests))
    outfile.write_bytes(plugin_ads.encode(results))
    return 0 if all(result["TransferSuccess"] for result in results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
