"""Puts the parts' endpoints and pages behind the guard and the users' rights."""

import importlib.util
import sqlite3
from pathlib import Path
from urllib.parse import urlencode

import jinja2
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from geoat_edge.core.errors import GeoatError, InputError, UsageError
from geoat_hub.access.sessions import Sessions
from geoat_hub.access.users import LOCAL_USER, Right, User
from geoat_hub.hub import Hub
from geoat_hub.parts import Page
from geoat_hub.web.calls import Call, Endpoint, Refusal
from geoat_hub.web.guard import Guard
from geoat_hub.web.signing_in import NOBODY, user_of

_HERE = Path(__file__).parent
_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(_HERE / "templates"), autoescape=True)
_RIGHTS = {"view": "signing in", "admin": "an administrator", "listen": "a user who may listen to clips"}


def make_app(hub: Hub) -> ASGIApp:
    routes = [
        *(_api_route(hub, endpoint) for part in hub.parts for endpoint in part.endpoints),
        *(_page_route(hub, page) for part in hub.parts for page in part.pages),
        Route("/login", lambda request: _render(hub, request, "login.html", "Sign in", NOBODY)),
        *(_file_route(path, file) for path, file in _files().items()),
    ]
    failures = (GeoatError, HTTPException, OSError, sqlite3.OperationalError)
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys(failures, _failure))
    app.state.sessions = Sessions(hub.users)
    # On loopback, compressing takes longer than sending.
    return Guard(app if hub.settings.local_only else GZipMiddleware(app, compresslevel=4), hub.settings)


def menu(hub: Hub, user: User) -> list[dict[str, str]]:
    pages = [page for part in hub.parts for page in part.pages]
    return [
        {"title": page.title, "path": page.path} for page in pages if page.title and page.right in user.rights
    ]


def _api_route(hub: Hub, endpoint: Endpoint) -> Route:
    def answer(call: Call) -> Response:
        result = endpoint.answer(call)
        if isinstance(result, Response):
            return result
        return Response(to_json(result, inf_nan_mode="null"), media_type="application/json")

    async def respond(request: Request) -> Response:
        user = await run_in_threadpool(user_of, hub, request)
        _require(user, endpoint.right)
        body = bytearray()
        async for piece in request.stream():
            body += piece
            if len(body) > endpoint.largest_body:
                raise Refusal(413, f"the request is larger than {endpoint.largest_body:,} bytes")
        return await run_in_threadpool(answer, Call(hub, user, request, bytes(body)))

    return Route(f"/api/v1{endpoint.path}", respond, methods=[endpoint.method])


def _page_route(hub: Hub, page: Page) -> Route:
    def respond(request: Request) -> Response:
        if (user := user_of(hub, request)) is NOBODY:
            here = f"{page.path}?{request.url.query}".removesuffix("?")
            return RedirectResponse(f"/login?{urlencode({'next': here})}", 303)
        _require(user, page.right)
        return _render(hub, request, page.template, page.title, user)

    return Route(page.path, respond)


def _render(hub: Hub, request: Request, template: str, title: str | None, user: User) -> Response:
    shown = None if user is NOBODY else user
    context = {"menu": menu(hub, user), "path": request.url.path, "title": title, "user": shown}
    return HTMLResponse(_TEMPLATES.get_template(template).render(context, open=user is LOCAL_USER))


def _require(user: User, right: Right | None) -> None:
    if right and right not in user.rights:
        raise (
            Refusal(401, "sign in first") if user is NOBODY else Refusal(403, f"this takes {_RIGHTS[right]}")
        )


def _files() -> dict[str, Path]:
    """Every file that is served, by its address. No address is ever turned into a path."""
    static, shared = _HERE / "static", _package_folder("geoat_edge") / "report"
    return {
        **{f"/static/{file.relative_to(static)}": file for file in static.rglob("*.*")},
        **{f"/shared/{file.name}": file for file in shared.rglob("*") if file.suffix in (".js", ".css")},
        "/shared/plotly.min.js": _package_folder("plotly") / "package_data" / "plotly.min.js",
    }


def _package_folder(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    assert spec and spec.origin
    return Path(spec.origin).parent


def _file_route(path: str, file: Path) -> Route:
    def respond(request: Request) -> Response:
        response = FileResponse(file, stat_result=file.stat(), headers={"cache-control": "no-cache"})
        if request.headers.get("if-none-match") == response.headers["etag"]:
            return Response(status_code=304, headers={"cache-control": "no-cache"})
        return response

    return Route(path, respond)


def _failure(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, Refusal):
        return JSONResponse({"error": str(error)}, error.status)
    return JSONResponse({"error": str(error)}, 400 if isinstance(error, UsageError | InputError) else 503)
