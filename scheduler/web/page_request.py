"""One request: who makes it, what it asks, and how its failures are told."""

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
from ...shared.client.requests import ScheddInfo
from ...shared.client.web_schedd import BadTokenError, WebSchedd
from ...shared.errors import KunturError
from ...shared.job.ids import JobId
from .address import Site
from .guards import Keys
from .rendering import render

_NUMBER = re.compile(r"[0-9]{1,18}")
_TOKEN = re.compile(r"[0-9a-f]+")
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")


class Visit:
    def __init__(self, request: Request, body: bytes = b"") -> None:
        self.request = request
        self.site: Site = request.app.state.site
        self.keys: Keys = request.app.state.keys
        self.who: ScheddInfo | None = None
        self.is_unborn = False  # said of `job`
        self._query = _fields(request.scope["query_string"])
        self._form = _fields(body)
        self.fields = self._query | self._form

    @property
    def key(self) -> str:
        """The login's. No browser sends it unasked, so no other site or port can get or use it."""
        header = self.request.headers.get("authorization", "")
        return header[7:] if header.startswith("Bearer ") else self._form.get("key", [""])[-1]

    @cached_property
    def token(self) -> str:
        """A script may send its token in place of a key."""
        return self.key if _TOKEN.fullmatch(self.key) else self.keys.token_in(self.key)

    @cached_property
    def schedd(self) -> WebSchedd:
        return WebSchedd(self.token, self.request.app.state.config)

    def text(self, name: str, default: str = "") -> str:
        return self.fields.get(name, [default])[-1]

    def number(self, name: str, default: int = 0) -> int:
        if not (text := self.text(name).strip()):
            return default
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
        return (path or self.request.url.path) + (f"?{query}" if query else "")

    def owns(self, job: ClassAd) -> bool:
        """Says only what to offer: the schedd decides."""
        return bool(self.who and (self.who.is_superuser or self.who.user == job.string("Owner")))

    @cached_property
    def job_id(self) -> JobId:
        return parse_job(self.request.path_params["job"], HTTPStatus.NOT_FOUND)

    @cached_property
    def job(self) -> ClassAd:
        if (found := self.schedd.find(self.job_id)) is not None:
            return found
        # max_idle or max_materialize may be keeping it out of the queue.
        if crowds := self.schedd.census(Selection(jobs=[self.job_id]), 0):
            self.is_unborn = crowds[0].standing.place == "unborn"
            return crowds[0].ad
        raise HTTPException(404, f"Job {self.job_id} is in neither the queue nor the history.")

    def show(self, template: str, status: int = 200, /, **values: object) -> Response:
        return HTMLResponse(render(template, visit=self, **values), status)

    def fail(self, status: int, message: str, heading: str = "") -> Response:
        heading = heading or HTTPStatus(status).phrase.capitalize()
        return self.show("error.html", status, heading=heading, message=message)


Page = Callable[[Visit], Response]


def parse_job(text: str, status: int = HTTPStatus.BAD_REQUEST) -> JobId:
    if not re.fullmatch(r"[0-9]{1,18}\.[0-9]{1,18}", text):
        raise HTTPException(status, f"“{text}” is not a job. A job is written like 12.3.")
    return JobId.parse(text)


def redirect(address: str) -> Response:
    return RedirectResponse(address, HTTPStatus.SEE_OTHER)


def endpoint(page: Page, *, is_public: bool = False) -> Callable[[Request], Awaitable[Response]]:
    async def answer(request: Request) -> Response:
        visit = Visit(request, await request.body() if request.method == "POST" else b"")
        return await run_in_threadpool(_answer, visit, page, is_public)

    return answer


def _answer(visit: Visit, page: Page, is_public: bool) -> Response:
    try:
        with visit.schedd:
            if not is_public:
                _admit(visit)
            return page(visit)
    except BadTokenError as error:
        back = visit.link() if visit.request.method == "GET" else "/"
        visit.who = None
        return visit.show("login.html", 401, problem=str(error), back=back, is_locked=True)
    except NoPoolError as error:
        return visit.fail(503, str(error), "The schedd does not answer")
    except KunturError as error:
        return visit.fail(502, str(error), "The schedd could not do that")
    except HTTPException as error:
        return visit.fail(error.status_code, error.detail)


def _admit(visit: Visit) -> None:
    if not visit.token:
        raise BadTokenError("The web server has restarted. Log in again." if visit.key else "")
    visit.who = visit.schedd.info()


def _fields(encoded: bytes) -> dict[str, list[str]]:
    """File names need not be UTF-8."""
    text = encoded.decode(errors="surrogateescape")
    return parse_qs(text, keep_blank_values=True, errors="surrogateescape")
