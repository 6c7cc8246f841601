"""A node's level as a Smart Data Models `NoiseLevelObserved` entity, in NGSI's key-values form."""

import json
from datetime import timedelta
from urllib.parse import quote

from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.messages import format_time, is_deaf
from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.mqtt.settings import PublishSettings
from geoat_edge.sinks.broker import BrokerSink
from geoat_edge.sinks.sink import Findings, Sink


class Fiware(Sink):
    """A context broker keeps only an entity's latest values, so these never wait in the outbox."""

    def __init__(self, settings: PublishSettings, faults: FaultRegister, broker: BrokerSink) -> None:
        self._topic = settings.fiware_topic.replace("NODE", settings.node)
        self._faults, self._client = faults, broker.client

    def take(self, findings: Findings) -> None:
        if not (record := findings.record) or is_deaf(record.flags):
            return None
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
        self._faults.set("fiware.paused", None)
        self._client.post(Outgoing(self._topic, json.dumps(entity, separators=(",", ":")).encode()))

    def _pause(self, until: str) -> None:
        self._faults.set("fiware.paused", f"no FIWARE observations until {until}")
