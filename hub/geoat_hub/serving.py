"""`serve`: the web server, the collector and the parts' chores, in one process."""

import contextlib
import fcntl
import gc
import logging
import signal
import socket
import sqlite3
import ssl
import threading
from collections.abc import Callable, Iterator
from functools import partial

import duckdb
import uvicorn

from geoat_edge.core.errors import GeoatError, ServiceError, UsageError
from geoat_edge.core.service import notify
from geoat_hub.collector.collecting import collector
from geoat_hub.hub import Hub, Stopping
from geoat_hub.notifications.sending import enrol, targets
from geoat_hub.parts import Chore
from geoat_hub.settings import Address, ServeSettings
from geoat_hub.web.app import make_app

log = logging.getLogger(__name__)

_STOP_LIMIT_S = 20
_PAUSE_AFTER_FAILURE_S = 5


def serve(settings: ServeSettings) -> None:
    targets(settings.notify)
    hub = Hub(settings, create=True)
    if not (settings.local_only or hub.users.any()):
        raise UsageError(
            "others could reach the hub, so it needs a password first: "
            f"run `geoat-hub user add NAME --admin --data {hub.folder}`"
        )
    with _sole_server(hub), _listener(settings.listen) as listener:
        hub.remember_settings()
        enrol(hub)
        hub.streets()
        server = _web_server(hub)
        work: dict[str, Callable[[], None]] = {"the web server": partial(server.run, [listener])}
        work |= {"the collector": collector(hub)} if settings.mqtt else {}
        work |= {chore.name: partial(_repeat, hub, chore) for part in hub.parts for chore in part.chores}
        threads = [threading.Thread(target=run, name=name, daemon=True) for name, run in work.items()]
        received: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda number, _: received.append(number))
        # A batch is thousands of short-lived objects; to search them for cycles that often is wasted time.
        gc.freeze()
        gc.set_threshold(50_000)
        for thread in threads:
            thread.start()
        _announce(hub, listener.getsockname()[1])
        while not received and not (ended := [thread.name for thread in threads if not thread.is_alive()]):
            notify("WATCHDOG=1")
            hub.stopping.wait(0.2)
        notify("STOPPING=1")
        signal.alarm(_STOP_LIMIT_S)  # nothing is lost by ending at any point
        server.should_exit = True
        hub.stopping.set()
        for thread in threads:
            thread.join()
        if not received:
            raise ServiceError(f"{ended[0]} failed")
        hub.store.empty_inbox()
        signal.alarm(0)


def _announce(hub: Hub, port: int) -> None:
    settings = hub.settings
    own = f"http{'s' if settings.tls_cert else ''}://{Address(settings.listen.host, port)}"
    log.info("the hub is at %s/, with its data in %s", settings.public_url or own, hub.folder)
    if not settings.mqtt:
        log.info("without --mqtt it collects nothing, and shows what has been imported")
    if not settings.timezone:
        log.warning("times are in UTC; for local time, Lden and Lnight, give --timezone")
    if not (settings.listen.loopback or settings.tls_cert or (settings.public_url or "").startswith("https")):
        log.warning("passwords cross the network unencrypted; give --tls-cert, or use a proxy with TLS")
    notify("READY=1")


def _repeat(hub: Hub, chore: Chore) -> None:
    code = f"hub.{chore.name.replace(' ', '_')}"
    while not hub.stopping.is_set():
        pause_s = chore.every_s
        try:
            chore.work(hub)
            hub.faults.set(code, None)
        except Stopping:
            return
        except duckdb.FatalException:  # no query works after one, so the hub ends, to be started again
            raise
        except Exception as error:
            expected = isinstance(error, GeoatError | OSError | sqlite3.OperationalError)
            if not expected and all(fault.code != code for fault in hub.faults.active()):
                log.exception("%s failed", chore.name)
            hub.faults.set(code, f"{chore.name} failed: {error}")
            pause_s = max(pause_s, _PAUSE_AFTER_FAILURE_S)
        hub.stopping.wait(pause_s)


def _web_server(hub: Hub) -> uvicorn.Server:
    settings = hub.settings
    config = uvicorn.Config(
        make_app(hub),
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="none",
        limit_concurrency=500,
        timeout_graceful_shutdown=3,
        forwarded_allow_ips=",".join(settings.proxy) or "127.0.0.1,::1",
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        ssl_keyfile_password="none",  # or OpenSSL would prompt for that of an encrypted key
    )
    try:
        config.load()
    except OSError as error:
        files = " and ".join(str(path) for path in (settings.tls_cert, settings.tls_key) if path)
        wrong_content = "expected a PEM certificate and its own unencrypted key"
        reason = wrong_content if isinstance(error, ssl.SSLError) else error.strerror
        raise UsageError(f"cannot serve TLS with {files}: {reason}") from None
    return uvicorn.Server(config)


def _listener(address: Address) -> socket.socket:
    try:
        listener = socket.create_server(
            address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET
        )
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise ServiceError(f"cannot listen on {address}: {reason}; choose another --listen") from None
    # Connections inherit it. Without it, each answer waits 40 ms for a delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextlib.contextmanager
def _sole_server(hub: Hub) -> Iterator[None]:
    with (hub.folder / "locks" / "serving").open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ServiceError(f"another `geoat-hub serve` is running on {hub.folder}") from None
        yield
