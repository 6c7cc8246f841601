"""A node's level as a Smart Data Models `NoiseLevelObserved` entity, in NGSI's key-values form."""

import json
import logging
from collections.abc import Callable
from datetime import timedelta
from urllib.parse import quote

from geoat_edge.core.messages import Record, format_time
from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.mqtt.settings import PublishSettings

log = logging.getLogger(__name__)


class Fiware:
    """A context broker keeps only an entity's latest values, so these never wait in the outbox."""

    def __init__(self, settings: PublishSettings, post: Callable[[Outgoing], None]) -> None:
        self._topic, self._post = settings.fiware_topic.replace("NODE", settings.node), post
        self.faults: list[str] = []

    def show(self, record: Record) -> None:
        # The entity has no field for a unit: its readers take every level for sound pressure.
        if record.level.unit != "dB SPL":
            return self._pause("the microphone is calibrated; run `geoat-edge calibrate`")
        if record.position is None or record.start is None:
            return self._pause("the node knows its position")
        start, end = map(format_time, (record.start, record.start + timedelta(seconds=record.duration_s)))
        entity = {
            "id": f"urn:ngsi-ld:NoiseLevelObserved:{quote(record.node)}",
            "type": "NoiseLevelObserved",
            "dateObserved": f"{start}/{end}",
            "dateObservedFrom": start,
            "dateObservedTo": end,
            "location": {"type": "Point", "coordinates": [record.position.lon, record.position.lat]},
            "LAeq": record.level.LAeq,
            "LAmax": record.level.LAFmax,
        }
        self.faults = []
        self._post(Outgoing(self._topic, json.dumps(entity, separators=(",", ":")).encode()))

    def _pause(self, until: str) -> None:
        if [fault := f"no FIWARE observations until {until}"] != self.faults:
            log.warning("%s", fault)
        self.faults = [fault]
