"""From a token to a cookie, and back out."""

from starlette.responses import Response

from ....shared.client.web_schedd import BadTokenError, WebSchedd
from ....shared.config.settings import web as settings
from ..guards import is_from_elsewhere
from ..visits import Visit, redirect


def log_in(visit: Visit) -> Response:
    """By the form, or by a printed link."""
    token, back = visit.text("token").rpartition("token=")[2].strip(), visit.local_path("back")
    if not token:
        return visit.show("login.html", problem="", back=back)
    config = visit.schedd.config
    try:
        with WebSchedd(token, config) as schedd:
            user = schedd.info().user
    except BadTokenError as error:
        return visit.show("login.html", 401, problem=str(error), back=back)
    if is_from_elsewhere(visit.request.headers, visit.site):
        # Another site must not log its visitors in as somebody else.
        return visit.show("login.html", problem="", back=back, offered=token, user=user)
    response = redirect(back)
    response.set_cookie(
        visit.cookie_name,
        token,
        max_age=config[settings.WEB_TOKEN_LIFETIME],
        secure=visit.site.is_secure,
        httponly=True,
        samesite="lax",
    )
    return response


def log_out(visit: Visit) -> Response:
    visit.schedd.log_out()
    response = redirect("/login")
    response.delete_cookie(visit.cookie_name, secure=visit.site.is_secure, httponly=True)
    return response
