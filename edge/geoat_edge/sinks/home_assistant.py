"""One Home Assistant device for a node, announced by MQTT discovery."""

import hashlib
import json
import re
import threading
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.labels import LABELS
from geoat_edge.core.messages import WINDOW_S, is_deaf
from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.mqtt.settings import PublishSettings
from geoat_edge.sinks.broker import BrokerSink
from geoat_edge.sinks.sink import Findings, Sink

# A node that is online but deaf must not go on showing its last tags.
STATE_EXPIRES_S = 6 * WINDOW_S


class HomeAssistant(Sink):
    """Entities read `geoat/NODE/state`, not the records, so that a backlog never shows as the present."""

    def __init__(self, settings: PublishSettings, faults: FaultRegister, broker: BrokerSink) -> None:
        self._settings, self._client = settings, broker.client
        self._id = f"geoat_{_identifier(settings.node)}"
        self._labels: Sequence[str] = ()
        self._ever_shown = set(LABELS)
        self._unit: str | None = None
        self._status = self._client.subscribe(f"{settings.home_assistant_prefix}/status", qos=0)

    def __enter__(self) -> "HomeAssistant":
        threading.Thread(target=self._follow_restarts, name="home-assistant", daemon=True).start()
        return self

    def take_labels(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._ever_shown.update(labels)
        self._announce()

    def take(self, findings: Findings) -> None:
        if not (record := findings.record) or is_deaf(record.flags):
            return
        level = record.level
        if level.unit != self._unit:
            self._unit = level.unit
            self._announce()
        tags = {tag.label: tag.score for tag in record.tags}
        state = {"tags": tags, "unit": level.unit, "LAeq": level.LAeq, "LAFmax": level.LAFmax}
        self._client.post(Outgoing(self._settings.topic("state"), _compact(state)))

    def _announce(self) -> None:
        topic = f"{self._settings.home_assistant_prefix}/device/{self._id}/config"
        self._client.post(Outgoing(topic, _compact(self._device()), retain=True))

    def _follow_restarts(self) -> None:
        while messages := self._status.receive():
            # A retained birth comes with each connection, and so does the announcement.
            if any(message.payload == b"online" and not message.retained for message in messages):
                self._client.repeat_retained()

    def _device(self) -> dict[str, Any]:
        entities = {_class_key(label): _class_sensor(label) for label in self._labels}
        if self._unit:
            entities |= {name: _level_sensor(name, self._unit) for name in ("LAeq", "LAFmax")}
        entities |= self._health_sensors()
        components = {key: entity | {"uniq_id": f"{self._id}_{key}"} for key, entity in entities.items()}
        # A bare platform removes the entity of a class that is now withheld, or that the model has lost.
        for label in sorted(self._ever_shown.difference(self._labels)):
            components[_class_key(label)] = {"p": "binary_sensor"}
        return {
            "device": {"identifiers": [self._id], "name": self._settings.node, "model": "geoat node"},
            "origin": {"name": "geoat", "sw_version": version("geoat")},
            "availability_topic": self._settings.topic("status"),
            "state_topic": self._settings.topic("state"),
            "components": components,
        }

    def _health_sensors(self) -> dict[str, dict[str, Any]]:
        topic = self._settings.topic("health")

        def sensor(name: str, value: str, **more: Any) -> dict[str, Any]:
            diagnostic = {"p": "sensor", "name": name, "stat_t": topic, "ent_cat": "diagnostic"}
            return diagnostic | {"val_tpl": f"{{{{ {value} }}}}"} | more

        return {
            "problem": sensor(
                "Problem",
                "'ON' if value_json.faults else 'OFF'",
                p="binary_sensor",
                dev_cla="problem",
                json_attr_t=topic,
                json_attr_tpl="{{ {'faults': value_json.faults} | tojson }}",
            ),
            "queued": sensor("Queued messages", "value_json.delivery.queued", stat_cla="measurement"),
            "memory": sensor("Memory", "value_json.memory_mb", dev_cla="data_size", unit_of_meas="MB"),
            "temperature": sensor(
                "Temperature", "value_json.temperature_c", dev_cla="temperature", unit_of_meas="°C"
            ),
        }


def _class_sensor(label: str) -> dict[str, Any]:
    # Escapes keep a label from ending its string, or the template's braces.
    text = re.sub(r"[^\w /-]", lambda match: f"\\U{ord(match[0]):08x}", label)
    return {
        "p": "binary_sensor",
        "name": label,
        "dev_cla": "sound",
        "val_tpl": f"{{{{ 'ON' if '{text}' in value_json.tags else 'OFF' }}}}",
        "exp_aft": STATE_EXPIRES_S,
    }


def _level_sensor(name: str, unit: str) -> dict[str, Any]:
    calibrated = {"dev_cla": "sound_pressure", "unit_of_meas": "dBA"}
    return {
        "p": "sensor",
        "name": name,
        "val_tpl": f"{{{{ value_json.{name} }}}}",
        "stat_cla": "measurement",
        "exp_aft": STATE_EXPIRES_S,
        **(calibrated if unit == "dB SPL" else {"unit_of_meas": unit}),
    }


def _class_key(label: str) -> str:
    return f"class_{_identifier(label)}"


def _identifier(name: str) -> str:
    """Only the characters that discovery allows, and still different for different names."""
    plain = re.sub(r"[^A-Za-z0-9-]", "_", name)
    return name if plain == name else f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _compact(document: dict[str, Any]) -> bytes:
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode()
