"""Makes HTTP requests to stores, and says of each failure whether it may pass."""

import base64
import errno
import re
import socket
import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from typing import Any, Self
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import urllib3
from urllib3 import BaseHTTPResponse, exceptions

from ..errors import KunturError
from ..job.urls import without_secrets

REDIRECTED = " from "

_TIMEOUT_SECONDS = 60
_CONNECTIONS = 4
_READING = ("GET", "HEAD")
_PASSING_STATUSES = (408, 423, 429, 500, 502, 503, 504)
_PASSING_NUMBERS = (errno.EIO, errno.ESTALE, errno.ENETUNREACH, errno.EHOSTUNREACH)
_LED_TO_A_PAGE = "the server redirected to a page, such as its login"
_NAME_OF_DATA = re.compile(r".+\.(?!x?html?$)\w+", re.IGNORECASE)
_SIGNING = re.compile(
    r"(?i)(?<=[?&])(x-(amz|goog)-[\w-]+|signature|expires|policy|sig|sk?[te]|token|jwt|authz)=[^&]*"
)
_S3_CODE = re.compile(rb"<Code>(\w{1,64})</Code>")


class StoreError(KunturError):
    """A request to a store has failed. The message holds no secret."""

    def __init__(self, number: int, reason: str, *, may_pass: bool = False) -> None:
        super().__init__(without_secrets(reason))
        self.number = number  # an errno, or an HTTP status
        self.may_pass = may_pass

    @classmethod
    def of_answer(cls, status: int, reason: str, body: bytes) -> Self:
        """Of the body only S3's code is told, since the rest may repeat the signature."""
        code = found[1].decode() if (found := _S3_CODE.search(body)) else ""
        may_pass = status in _PASSING_STATUSES or code == "RequestTimeout"
        return cls(
            status, f"HTTP status {status} {reason}{code and f' ({code})'}", may_pass=may_pass
        )

    @classmethod
    def caused_by(cls, error: BaseException) -> Self:
        is_broken = isinstance(error, exceptions.ProtocolError)
        while inner := _inner(error):
            error = inner
        if isinstance(error, TimeoutError | exceptions.TimeoutError):
            return cls(errno.ETIMEDOUT, "the server does not answer", may_pass=True)
        if isinstance(error, socket.gaierror):
            return cls(
                errno.EHOSTUNREACH, f"its host is not found: {error.strerror}", may_pass=True
            )
        if is_broken or isinstance(error, exceptions.ProtocolError | ssl.SSLEOFError):
            return cls(errno.ECONNRESET, "the connection broke before the end", may_pass=True)
        if isinstance(error, ssl.SSLError):
            return cls(errno.EPROTO, f"TLS failed: {error.strerror or error}")
        if isinstance(error, OSError):
            number = error.errno or errno.EIO
            may_pass = isinstance(error, ConnectionError) or number in _PASSING_NUMBERS
            return cls(number, f"(errno {number}) {error.strerror or error}", may_pass=may_pass)
        return cls(errno.EINVAL, str(error))


def _inner(error: BaseException) -> BaseException | None:
    """What urllib3 has wrapped in one of its own errors."""
    if not isinstance(error, exceptions.HTTPError):
        return None
    causes = [getattr(error, "reason", None), error.__cause__, *error.args]
    return next((cause for cause in causes if isinstance(cause, BaseException)), None)


@contextmanager
def as_store_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, exceptions.HTTPError) as error:
        raise StoreError.caused_by(error) from None


class _WriteRedirects(urllib3.Retry):
    """Follows a write only to a file of the same name. A login page would answer with success."""

    def increment(
        self,
        method: str | None = None,
        url: str | None = None,
        response: BaseHTTPResponse | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Self:
        if (
            response
            and (place := response.get_redirect_location())
            # A 303 turns any request into a GET.
            and (response.status == 303 or _file_name(place) != _file_name(url or ""))
        ):
            response.close()
            raise StoreError(response.status, _LED_TO_A_PAGE)
        return super().increment(method, url, response, *args, **kwargs)


def _file_name(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def _redirects(answer: BaseHTTPResponse) -> list[str]:
    history = answer.retries.history if answer.retries else ()
    return [step.redirect_location for step in history if step.redirect_location]


def _is_page_instead(answer: BaseHTTPResponse, method: str, url: str) -> bool:
    """Whether a redirect has led to a web page, where a file was asked for or sent."""
    is_page = answer.headers.get("Content-Type", "").lower().startswith("text/html")
    if not (is_page and (places := _redirects(answer))):
        return False
    if method not in _READING:
        return answer.status == 200  # a store that sends a page says 201
    name = _file_name(url)
    return _file_name(places[-1]) != name and bool(_NAME_OF_DATA.fullmatch(name))


def _only_redirects(method: str) -> urllib3.Retry:
    kind = urllib3.Retry if method in _READING else _WriteRedirects
    return kind(None, connect=0, read=False, other=0, redirect=10, respect_retry_after_header=False)


class WebClient:
    """Keeps connections to web servers, through the proxies that the environment names."""

    def __init__(self, authorities: str = "") -> None:
        """`authorities` is PEM text. They are trusted besides the system's."""
        self._authorities = authorities
        self._pools: dict[str | None, urllib3.PoolManager] = {}

    @contextmanager
    def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: Iterable[bytes] | None = None,
    ) -> Iterator[BaseHTTPResponse]:
        """The answer, if it is a success or 304. `body` is read again after a redirect."""
        with as_store_errors():
            parts = urlsplit(url)
            plain = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
            answer = self._pool(plain).urlopen(
                method,
                plain,
                headers={**_authorization(url, "Authorization"), **(headers or {})},
                body=body,
                preload_content=False,
                decode_content=False,
                retries=_only_redirects(method),
                timeout=_TIMEOUT_SECONDS,
            )
            try:
                if answer.status >= 300 and not (answer.status == 304 and method in _READING):
                    raise StoreError.of_answer(
                        answer.status, answer.reason or "", answer.read(4096)
                    )
                if _is_page_instead(answer, method, plain):
                    raise StoreError(errno.EPROTO, _LED_TO_A_PAGE)
                yield answer
            finally:
                answer.close()  # a connection whose answer was read to its end is back in the pool

    def _pool(self, url: str) -> urllib3.PoolManager:
        parts, proxies = urlsplit(url), getproxies_environment()
        proxy = None if proxy_bypass_environment(parts.netloc) else proxies.get(parts.scheme)
        if proxy not in self._pools:
            self._pools[proxy] = self._new_pool(proxy)
        return self._pools[proxy]

    def _new_pool(self, proxy: str | None) -> urllib3.PoolManager:
        context = None
        if self._authorities:
            context = ssl.create_default_context()
            context.load_verify_locations(
                cadata=self._authorities.encode("ascii", "ignore").decode()
            )
        if proxy is None:
            return urllib3.PoolManager(maxsize=_CONNECTIONS, ssl_context=context)
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        login = _authorization(proxy, "Proxy-Authorization")
        return urllib3.ProxyManager(
            proxy, proxy_headers=login, maxsize=_CONNECTIONS, ssl_context=context
        )


def _authorization(url: str, header: str) -> dict[str, str]:
    parts = urlsplit(url)
    if not parts.username:
        return {}
    login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
    return {header: f"Basic {login.decode()}"}


def strong_etag(answer: BaseHTTPResponse) -> str:
    """The answer's ETag and its `source`, unless it is a weak one, which other bytes may share."""
    etag = answer.headers.get("ETag", "").strip()
    return "" if not etag or etag.startswith("W/") else etag + source(answer)


def source(answer: BaseHTTPResponse) -> str:
    """An ending for a validator that came after redirects, since other files may have the same.

    What signs an address is left out, as it is new each time.
    """
    places = " ".join(_SIGNING.sub("", place) for place in _redirects(answer))
    return places and f"{REDIRECTED}{sha256(places.encode()).hexdigest()[:16]}"
