"""Who is asking."""

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from geoat_hub.access.sessions import SESSION_S, Sessions, TooManyGuesses
from geoat_hub.access.users import LOCAL_USER, LONGEST_PASSWORD, User
from geoat_hub.hub import Hub
from geoat_hub.web.calls import Call, Endpoint, Refusal

NOBODY = User("", ())
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")


class _Credentials(BaseModel):
    name: str = Field(max_length=200)
    password: str = Field(max_length=LONGEST_PASSWORD)


def user_of(hub: Hub, request: Request) -> User:
    """Without users the hub is open, but only to this machine: not to whoever a proxy lets in."""
    if hub.users.any():
        return _sessions(request).user(request.cookies.get(_cookie(request), "")) or NOBODY
    # By default nginx sends none of the headers, but it speaks HTTP/1.0.
    proxied = request.scope["http_version"] == "1.0" or any(
        name in request.headers for name in _PROXY_HEADERS
    )
    if hub.settings.local_only and not proxied:
        return LOCAL_USER
    raise Refusal(403, "the hub has no user yet; add one with `geoat-hub user add NAME --admin`")


def _sign_in(call: Call) -> Response:
    given, request = call.json(_Credentials), call.request
    try:
        token = _sessions(request).sign_in(
            given.name, given.password, request.client[0] if request.client else ""
        )
    except TooManyGuesses as error:
        raise Refusal(429, str(error)) from None
    if token is None:
        raise Refusal(401, "the name or the password is wrong")
    response = JSONResponse({"user": vars(_sessions(request).user(token) or NOBODY)})
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(_cookie(request), token, SESSION_S, httponly=True, samesite="lax", secure=secure)
    return response


def _sign_out(call: Call) -> Response:
    _sessions(call.request).sign_out(call.request.cookies.get(_cookie(call.request), ""))
    response = JSONResponse({"user": None})
    response.delete_cookie(_cookie(call.request))
    return response


def _sessions(request: Request) -> Sessions:
    return request.app.state.sessions


def _cookie(request: Request) -> str:
    """A browser shares cookies among a host's ports, where two hubs may run."""
    return f"geoat-hub-{request.scope['server'][1]}"


ENDPOINTS = [Endpoint("POST", "/session", _sign_in, None), Endpoint("DELETE", "/session", _sign_out, None)]
