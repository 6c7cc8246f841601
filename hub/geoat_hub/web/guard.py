"""Keeps other sites from reading or acting through a user's browser."""

import ipaddress
import socket
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from geoat_hub.settings import ServeSettings, is_loopback

_HEADERS = {
    "content-security-policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; media-src 'self' blob:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
# The types that another site's form can send without asking first.
_FORM_TYPES = ("application/x-www-form-urlencoded", "multipart/form-data", "text/plain")


class Guard:
    def __init__(self, app: ASGIApp, settings: ServeSettings) -> None:
        self._app, self._settings = app, settings
        self._names = {urlsplit(settings.public_url or "").hostname, settings.listen.host} - {None}
        if not settings.listen.loopback:
            self._names |= {name := socket.gethostname().lower(), f"{name}.local"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        objection = self._objection(scope) if scope["type"] == "http" else None
        app = JSONResponse({"error": objection}, 403) if objection else self._app
        await app(scope, receive, send_guarded)

    def _objection(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not self._is_ours(host):
            return "the hub does not go by this name; give it to `geoat-hub serve` with --public-url"
        reading = scope["method"] in ("GET", "HEAD")
        # A link from a mail or a chat may open a page, which changes nothing and holds no records.
        if reading and headers.get("sec-fetch-mode") == "navigate" and not scope["path"].startswith("/api/"):
            return None
        own_origins = (None, f"{scope['scheme']}://{host}", self._settings.public_url)
        if headers.get("origin") not in own_origins or headers.get("sec-fetch-site") in (
            "cross-site",
            "same-site",
        ):
            return "requests from other sites are refused; behind a proxy, give --public-url"
        content_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        if not reading and (content_type in _FORM_TYPES or (scope["method"] == "POST" and not content_type)):
            return "send Content-Type: application/json"
        return None

    def _is_ours(self, host: str) -> bool:
        """Another site can point its own name at this machine, but a number is nobody's name."""
        try:
            name = (urlsplit(f"//{host}").hostname or "").removesuffix(".")
            return name in self._names or is_loopback(name) or bool(ipaddress.ip_address(name))
        except ValueError:
            return False
