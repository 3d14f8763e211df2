"""From a token to the key that a browser keeps, and back out."""

from http import HTTPStatus

from starlette.responses import Response

from ....shared.client.web_schedd import BadTokenError, WebSchedd
from ..guards import is_from_elsewhere
from ..visits import Visit


def log_in(visit: Visit) -> Response:
    """By the form, or by a printed link."""
    token, back = visit.text("token").rpartition("token=")[2].strip(), visit.local_path("back")
    if not token:
        return visit.show("login.html", problem="", back=back)
    try:
        with WebSchedd(token, visit.schedd.config) as schedd:
            user = schedd.info().user
    except BadTokenError as error:
        return visit.show("login.html", 401, problem=str(error), back=back)
    if is_from_elsewhere(visit.request.headers, visit.site):
        # Another site must not log its visitors in as somebody else.
        return visit.show("login.html", problem="", back=back, offered=token, user=user)
    return visit.show("login.html", problem="", back=back, key=visit.keys.seal(token))


def check(_visit: Visit) -> Response:
    """Open pages ask for this, to learn when their login has ended."""
    return Response(status_code=HTTPStatus.NO_CONTENT)


def log_out(visit: Visit) -> Response:
    visit.schedd.log_out()
    raise BadTokenError("")
