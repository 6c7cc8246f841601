"""`doctor`'s test of the broker."""

import time

from geoat_edge.core.errors import GeoatError, ServiceError
from geoat_edge.mqtt.client_ids import node_id, spare_id
from geoat_edge.mqtt.connection import CONNECT_TIMEOUT_S, Connection, Outgoing, Unwelcome
from geoat_edge.mqtt.settings import PublishSettings


def check_broker(settings: PublishSettings) -> str:
    """Connect as the daemon does, publish an empty message on `geoat/NODE/check`, and say how it went.

    Beside a running daemon it takes another client id and will, so as not to evict it or call it offline.
    """
    probe, own_id = Outgoing(settings.topic("check"), b"", retain=True), node_id(settings)
    client_id = spare_id(settings, own_id, own_id)
    will = Outgoing(settings.topic("status"), b"offline", retain=True) if client_id == own_id else probe
    try:
        connection = Connection(settings, client_id, will, persistent=False)
    except GeoatError as error:
        if isinstance(error, Unwelcome) and client_id != own_id:
            raise SecondClientRefused(
                f"{error}. If it admits only {own_id}, stop the node to test that"
            ) from None
        raise ServiceError(str(error)) from None
    try:
        connection.publish(probe)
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
    retains = "" if connection.retains else ", and retains no messages"
    return f"{connection.broker} accepts this node as {client_id}{retains}"


class SecondClientRefused(ServiceError):
    """The running daemon holds its own id, and the broker refused another, which may be its policy."""
