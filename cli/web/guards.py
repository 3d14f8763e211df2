"""What every request must pass, and what every response carries."""

import logging

from cryptography.fernet import Fernet, InvalidToken
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .address import Site

MAX_FORM_BYTES = 2**16

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "strict-origin",  # a login link holds a token
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}

log = logging.getLogger("kuntur.web")


class CutShortError(Exception):
    """A response that has begun cannot be finished. The browser must see it fail."""


class Keys:
    """Turns a token into the key that a browser keeps, which only this process can turn back.

    A tab that is left open sends its key to whoever has the port next. By then it is worthless.
    """

    def __init__(self) -> None:
        self._cipher = Fernet(Fernet.generate_key())

    def seal(self, token: str) -> str:
        return self._cipher.encrypt(token.encode()).decode()

    def token_in(self, key: str) -> str:
        """Empty if the key is not of this process."""
        try:
            return self._cipher.decrypt(key).decode()
        except (InvalidToken, ValueError):
            return ""


class Guard:
    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._app = app
        self._site = site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                # Style sheets and scripts are kept, and checked; users' data is never kept.
                is_static = scope["path"].startswith("/static/")
                headers["Cache-Control"] = "no-cache" if is_static else "no-store"
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            await (self._refusal(scope) or self._app)(scope, receive, send_with_headers)
        except CutShortError as error:
            log.warning("A download was cut short: %r", str(error))

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if not self._site.answers_to(headers.get("host", "")):
            return PlainTextResponse(
                "This server does not answer to that name. Its operator can set WEB_URL.\n", 400
            )
        if scope["method"] in ("GET", "HEAD"):
            return None
        if is_from_elsewhere(headers, self._site):
            return PlainTextResponse("Requests from other sites are refused.\n", 403)
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or int(length) > MAX_FORM_BYTES:
            return PlainTextResponse(f"A form has at most {MAX_FORM_BYTES} bytes.\n", 413)
        return None


def is_from_elsewhere(headers: Headers, site: Site) -> bool:
    """Whether the browser says that another origin's page, even of this host, made the request."""
    host = headers.get("host", "")
    own = (site.url, f"{'https' if site.is_secure else 'http'}://{host}")
    return (
        headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
        or headers.get("origin", site.url) not in own
    )
