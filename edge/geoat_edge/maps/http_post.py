"""An HTTP request over a link that may die at any moment, to a server that may think for minutes."""

import gzip
import http.client
import socket
import urllib.error
import urllib.request
import zlib
from importlib.metadata import version
from typing import Any
from urllib.parse import urlencode

from geoat_edge.maps.overpass_client import Declined, Unreachable

MAX_REPLY_BYTES = 64_000_000
CONNECT_TIMEOUT_S = 10.0
# Probes end a connection after 20 s without a sign of life, while a slow server's kernel answers them.
_KEEPALIVE = {"TCP_KEEPIDLE": 8, "TCP_KEEPINTVL": 4, "TCP_KEEPCNT": 3}


class _Handler(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    """urllib has one timeout for everything. Here it covers connecting alone."""

    def do_open(
        self, http_class: Any, req: urllib.request.Request, **options: Any
    ) -> http.client.HTTPResponse:
        class Connection(http_class):
            def connect(self) -> None:
                super().connect()
                self.sock.settimeout(None)
                self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                for name, value in _KEEPALIVE.items():
                    if hasattr(socket, name):  # macOS lacks the first
                        self.sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

        return super().do_open(Connection, req, **options)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow them without the form, and the server's complaint would hide the cause."""

    def redirect_request(self, *_: Any) -> None:
        return None


def post(url: str, form: dict[str, str]) -> bytes:
    """The reply's body, or Declined or Unreachable. The caller sets the deadline for the whole request."""
    headers = {"User-Agent": f"geoat/{version('geoat')} (sound sensor node)", "Accept-Encoding": "gzip"}
    request = urllib.request.Request(url, urlencode(form).encode(), headers)
    try:
        with urllib.request.build_opener(_Handler, _NoRedirects).open(
            request, None, CONNECT_TIMEOUT_S
        ) as response:
            is_packed = response.headers.get("Content-Encoding") == "gzip"
            reply = (gzip.open(response) if is_packed else response).read(MAX_REPLY_BYTES + 1)  # noqa: SIM115
    except urllib.error.HTTPError as error:
        retry_after = error.headers.get("Retry-After", "")
        raise Declined(
            f"it answered {error.code} {http.client.responses.get(error.code, '')}".strip(),
            int(retry_after) if retry_after.isdecimal() else 0,
            error.code in (429, 502, 503, 504),
        ) from None
    except (OSError, EOFError, UnicodeError, zlib.error, http.client.HTTPException) as error:
        raise Unreachable(str(getattr(error, "reason", error))) from None
    if len(reply) > MAX_REPLY_BYTES:
        raise Declined(f"its reply is over {MAX_REPLY_BYTES // 10**6} MB")
    if response.length:
        raise Unreachable("its reply was cut short")
    return reply
