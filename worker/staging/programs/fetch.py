"""`fetch.py LIST MTIME` downloads each [url, name, mode] in the JSON file LIST.

It prints the sizes of the files, or the first failure, as JSON.
"""

import base64
import errno
import json
import os
import shutil
import sys
import time
from http.client import HTTPException
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

_SCHEMES = ("http", "https", "file")
_TIMEOUT_SECONDS = 60
_RETRY_SECONDS = (0.5, 2)
_FAILURES = (OSError, HTTPException, ValueError)


def download(url: str, name: str) -> None:
    with urlopen(_request(url), timeout=_TIMEOUT_SECONDS) as source, open(name, "wb") as target:
        shutil.copyfileobj(source, target, 2**20)
        if getattr(source, "length", None):  # what Content-Length still promises
            raise ConnectionResetError(errno.ECONNRESET, "The server stopped early")


def download_with_retries(url: str, name: str) -> None:
    for pause in _RETRY_SECONDS:
        try:
            return download(url, name)
        except _FAILURES as error:
            if not _is_transient(error):
                raise
        time.sleep(pause)
    return download(url, name)


def _request(url: str) -> Request:
    parts = urlsplit(url)
    if parts.scheme not in _SCHEMES:
        raise OSError(errno.EPROTONOSUPPORT, f"Only {', '.join(_SCHEMES)} URLs are supported")
    request = Request(parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl())
    if parts.username:
        secret = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
        request.add_unredirected_header("Authorization", f"Basic {secret.decode()}")
    return request


def _cause(error: BaseException) -> BaseException:
    reason = error.reason if isinstance(error, URLError) else None
    return reason if isinstance(reason, BaseException) else error


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, HTTPError):
        return error.code >= 500 or error.code == 429
    return isinstance(_cause(error), ConnectionError | TimeoutError | HTTPException)


def _failure(url: str, error: BaseException) -> tuple[int, str]:
    # Anyone can read a hold reason, so it leaves out the password and the query.
    scheme, _, rest = url.partition("?")[0].partition("://")
    host, slash, path = rest.partition("/")
    doing = f"fetching {scheme}://{host.rpartition('@')[2]}{slash}{path}"
    if isinstance(error, HTTPError):
        return error.code, f"{doing}: HTTP status {error.code} {error.reason}"
    cause = _cause(error)
    number = getattr(cause, "errno", None) or errno.EIO
    return number, f"{doing}: (errno {number}) {getattr(cause, 'strerror', None) or cause}"


def fetch_all(downloads: list[tuple[str, str, int]], mtime: int) -> dict[str, object]:
    sizes = {}
    for url, name, mode in downloads:
        try:
            download_with_retries(url, name)
            os.chmod(name, mode)
            os.utime(name, (mtime, mtime))
            sizes[name] = os.path.getsize(name)
        except _FAILURES as error:
            return {"failure": _failure(url, error)}
    return {"sizes": sizes}


if __name__ == "__main__":
    with open(sys.argv[1]) as listed:
        json.dump(fetch_all(json.load(listed), int(sys.argv[2])), sys.stdout)
