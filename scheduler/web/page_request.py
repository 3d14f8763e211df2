"""A request for a page: who makes it, what it asks for, and how its failures are shown."""

import re
from collections.abc import Awaitable, Callable, Collection
from functools import cached_property
from http import HTTPStatus
from urllib.parse import parse_qs, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from ...shared.classad import ClassAd
from ...shared.client import NoPoolError, Selection
from ...shared.client.web_schedd import BadTokenError, WebSchedd
from ...shared.errors import KunturError
from ...shared.job.ids import JobId
from ...shared.protocol.client.pool import ScheddInfo
from .guards import TokenSealer, WebSite
from .rendering import render

_NUMBER = re.compile(r"[0-9]{1,18}")
_TOKEN = re.compile(r"[0-9a-f]+")
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")


class PageRequest:
    """What a page's function is given: the form's fields, the user's schedd, and the named job."""

    def __init__(self, http: Request, body: bytes = b"") -> None:
        self.http = http
        self.site: WebSite = http.app.state.site
        self.keys: TokenSealer = http.app.state.keys
        self.user_info: ScheddInfo | None = None
        self.is_unmaterialized = False  # said of `job`
        self._query = _fields(http.scope["query_string"])
        self._form = _fields(body)
        self.fields = self._query | self._form

    @property
    def key(self) -> str:
        """The login's key. No browser sends it unasked, so no other site or port can use it."""
        header = self.http.headers.get("authorization", "")
        return header[7:] if header.startswith("Bearer ") else self._form.get("key", [""])[-1]

    @cached_property
    def token(self) -> str:
        """The token behind the key. A script may send the token itself."""
        return self.key if _TOKEN.fullmatch(self.key) else self.keys.token_in(self.key)

    @cached_property
    def schedd(self) -> WebSchedd:
        return WebSchedd(self.token, self.http.app.state.config)

    def text(self, name: str, default: str = "") -> str:
        return self.fields.get(name, [default])[-1]

    def number(self, name: str) -> int:
        if not (text := self.text(name).strip()):
            return 0
        if not _NUMBER.fullmatch(text):
            raise HTTPException(400, f"“{name}” must be a whole number, not “{text}”.")
        return int(text)

    def choice(self, name: str, choices: Collection[str], default: str = "") -> str:
        if (text := self.text(name)) and text not in choices:
            raise HTTPException(400, f"“{name}” must be one of: {', '.join(choices)}.")
        return text or default

    def local_path(self, name: str) -> str:
        """Where a form says to go next, which is never another site."""
        return self.text(name) if _LOCAL_PATH.fullmatch(self.text(name)) else "/"

    def link(self, path: str = "", /, **changes: object) -> str:
        """This page's address with other parameters, None removing one; or another page's."""
        kept = {} if path else {k: v[-1] for k, v in self._query.items() if k != "acted"}
        fields = {name: value for name, value in (kept | changes).items() if value is not None}
        query = urlencode(fields, errors="surrogateescape")
        return (path or self.http.url.path) + (f"?{query}" if query else "")

    def owns(self, job: ClassAd) -> bool:
        """Whether to offer the owner's actions on a job. Only the schedd can allow them."""
        info = self.user_info
        return bool(info and (info.is_superuser or info.user == job.string("Owner")))

    @cached_property
    def job_id(self) -> JobId:
        return parse_job(self.http.path_params["job"], HTTPStatus.NOT_FOUND)

    @cached_property
    def job(self) -> ClassAd:
        if (found := self.schedd.find(self.job_id)) is not None:
            return found
        # max_idle or max_materialize may be keeping it out of the queue.
        if classes := self.schedd.classify(Selection(jobs=[self.job_id]), 0):
            self.is_unmaterialized = classes[0].status.place == "unborn"
            return classes[0].ad
        raise HTTPException(404, f"Job {self.job_id} is in neither the queue nor the history.")

    def show(self, template: str, status: int = 200, /, **values: object) -> Response:
        return HTMLResponse(render(template, request=self, **values), status)

    def fail(self, status: int, message: str, heading: str = "") -> Response:
        heading = heading or HTTPStatus(status).phrase.capitalize()
        return self.show("error.html", status, heading=heading, message=message)


Page = Callable[[PageRequest], Response]


def parse_job(text: str, status: int = HTTPStatus.BAD_REQUEST) -> JobId:
    if not re.fullmatch(r"[0-9]{1,18}\.[0-9]{1,18}", text):
        raise HTTPException(status, f"“{text}” is not a job. A job is written like 12.3.")
    return JobId.parse(text)


def redirect(address: str) -> Response:
    return RedirectResponse(address, HTTPStatus.SEE_OTHER)


def endpoint(page: Page, *, is_public: bool = False) -> Callable[[Request], Awaitable[Response]]:
    async def answer(http: Request) -> Response:
        request = PageRequest(http, await http.body() if http.method == "POST" else b"")
        return await run_in_threadpool(_answer, request, page, is_public)

    return answer


def _answer(request: PageRequest, page: Page, is_public: bool) -> Response:
    try:
        with request.schedd:
            if not is_public:
                _authenticate(request)
            return page(request)
    except BadTokenError as error:
        back = request.link() if request.http.method == "GET" else "/"
        request.user_info = None
        return request.show("login.html", 401, problem=str(error), back=back, is_locked=True)
    except NoPoolError as error:
        return request.fail(503, str(error), "The schedd does not answer")
    except KunturError as error:
        return request.fail(502, str(error), "The schedd could not do that")
    except HTTPException as error:
        return request.fail(error.status_code, error.detail)


def _authenticate(request: PageRequest) -> None:
    if not request.token:
        raise BadTokenError("The web server has restarted. Log in again." if request.key else "")
    request.user_info = request.schedd.info()


def _fields(encoded: bytes) -> dict[str, list[str]]:
    """Decode a query or a form. File names in it need not be UTF-8."""
    text = encoded.decode(errors="surrogateescape")
    return parse_qs(text, keep_blank_values=True, errors="surrogateescape")
