"""`doctor`'s test of the broker."""

import secrets
import time

from geoat_edge.core.errors import GeoatError, ServiceError
from geoat_edge.mqtt.connection import CONNECT_TIMEOUT_S, Connection, Outgoing
from geoat_edge.mqtt.settings import PublishSettings


def check_broker(settings: PublishSettings) -> None:
    """Sign in and publish an empty message on `geoat/NODE/check`, without disturbing a running daemon."""
    try:
        connection = Connection(settings, f"geoat-{settings.node}-doctor-{secrets.token_hex(4)}", None, False)
    except GeoatError as error:
        raise ServiceError(str(error)) from None
    try:
        connection.publish(Outgoing(settings.topic("check"), b""))
        deadline = time.monotonic() + CONNECT_TIMEOUT_S
        while not (answers := connection.exchange(deadline - time.monotonic()).answers):
            if time.monotonic() > deadline:
                raise ServiceError(f"{connection.broker} acknowledges no message; see its log and its load")
    finally:
        connection.close()
    if (verdict := answers[0][1]).is_failure:
        raise ServiceError(
            f"{connection.broker} refuses messages ({verdict}); allow {settings.topic('#')} in its ACL"
        )
