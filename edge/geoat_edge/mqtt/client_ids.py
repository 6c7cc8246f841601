"""Client ids. A broker evicts a client when another connects under its id, but policies often pin the id."""

import errno
import hashlib
import secrets
import socket

from geoat_edge.mqtt.credentials import chosen_broker
from geoat_edge.mqtt.settings import BrokerSettings, PublishSettings


def node_id(settings: PublishSettings) -> str:
    """Steady, so that a new connection replaces a dead one, whose will would otherwise fire later."""
    return settings.mqtt_client_id or f"geoat-{settings.node}"


def spare_id(settings: BrokerSettings, wanted: str | None, stem: str) -> str:
    """The id that is wanted, unless there is none or a process on this machine is using it."""
    if wanted and (free := claim(settings, wanted)):
        free.close()
        return wanted
    return f"{wanted or stem}-{secrets.token_hex(4)}"


def claim(settings: BrokerSettings, client_id: str) -> socket.socket | None:
    """Marks the id as in use until the result is closed. None if it is already.

    A name in Linux's abstract namespace needs no disk, is seen by every user, and ends with its process.
    """
    name = hashlib.sha256(f"{chosen_broker(settings).port}/{client_id}".encode()).hexdigest()
    mark = socket.socket(socket.AF_UNIX)
    try:
        mark.bind(f"\0geoat-mqtt-{name}")
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            mark.close()
            return None
    return mark
