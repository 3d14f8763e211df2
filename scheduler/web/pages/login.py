"""Logging in, which turns a token into the key that a browser keeps, and logging out."""

from http import HTTPStatus

from starlette.responses import Response

from ....shared.client.web_schedd import BadTokenError, WebSchedd
from ....shared.protocol.client.web import LogOut
from ..guards import is_from_elsewhere
from ..page_request import PageRequest


def log_in(request: PageRequest) -> Response:
    """Log in with a token from the form or from a printed link."""
    token, back = request.text("token").rpartition("token=")[2].strip(), request.local_path("back")
    if not token:
        return request.show("login.html", problem="", back=back)
    try:
        with WebSchedd(token, request.schedd.config) as schedd:
            user = schedd.info().user
    except BadTokenError as error:
        return request.show("login.html", 401, problem=str(error), back=back)
    if is_from_elsewhere(request.http.headers, request.site):
        # Another site must not log its visitors in as somebody else.
        return request.show("login.html", problem="", back=back, offered=token, user=user)
    return request.show("login.html", problem="", back=back, key=request.keys.seal(token))


def check(_request: PageRequest) -> Response:
    """Open pages ask for this, to learn when their login has ended."""
    return Response(status_code=HTTPStatus.NO_CONTENT)


def log_out(request: PageRequest) -> Response:
    request.schedd.call(LogOut())
    raise BadTokenError("")
