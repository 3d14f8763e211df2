"""The pages' addresses, and the server that answers at them."""

import socket

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from ...shared.config import Config
from .guards import RequestGuard, Tls, TokenSealer, WebSite
from .page_request import Page, PageRequest, endpoint
from .pages import actions, dag, files, job, lists, login, pool, results

_SHUTDOWN_SECONDS = 2

# Those under /parts are slow or change often, so a page fetches them by itself.
PAGES: dict[str, Page] = {
    "/": pool.overview,
    "/machines": pool.machines,
    "/queue": lists.queue,
    "/history": lists.history,
    "/results": results.page,
    "/results.csv": results.download,
    "/find": lists.find,
    "/node": dag.node,
    "/jobs/{job}": job.summary,
    "/jobs/{job}/attributes": job.attributes,
    "/jobs/{job}/graph": dag.graph,
    "/jobs/{job}/files": files.folder,
    "/jobs/{job}/view": files.view,
    "/jobs/{job}/download": files.download,
    "/parts/login": login.check,
    "/parts/shares": pool.shares,
    "/parts/flocked": pool.flocked,
    "/parts/results": results.first_rows,
    "/parts/why": job.why,
    "/parts/timeline/{job}": job.timeline,
    "/parts/output/{job}": files.output,
}


def application(config: Config, site: WebSite) -> ASGIApp:
    app = Starlette(
        routes=[
            *(Route(path, endpoint(page)) for path, page in PAGES.items()),
            Route("/jobs/{job}/download", endpoint(files.download), methods=["POST"]),
            Route("/results.csv", endpoint(results.download), methods=["POST"]),
            Route("/act", endpoint(actions.act), methods=["POST"]),
            Route("/logout", endpoint(login.log_out), methods=["POST"]),
            Route("/login", endpoint(login.log_in, is_public=True), methods=["GET", "POST"]),
            Mount("/static", StaticFiles(packages=[(__package__, "static")])),
        ],
        exception_handlers={HTTPException: _no_such_page, Exception: _internal_error},
    )
    app.state.config, app.state.site, app.state.keys = config, site, TokenSealer()
    return RequestGuard(app, site)


def serve(config: Config, listeners: list[socket.socket], site: WebSite, tls: Tls | None) -> None:
    settings = uvicorn.Config(
        application(config, site),
        ssl_certfile=tls.certificate if tls else None,
        ssl_keyfile=tls.key if tls else None,
        access_log=False,  # login links hold tokens
        log_level="warning",
        server_header=False,
        proxy_headers=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    uvicorn.Server(settings).run(listeners)


def _no_such_page(http: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return PageRequest(http).fail(error.status_code, "There is no such page.")


def _internal_error(http: Request, _error: Exception) -> Response:
    return PageRequest(http).fail(500, "The web server failed at this page. Its log says why.")
