"""One Home Assistant device for a node, announced by MQTT discovery."""

import hashlib
import json
import re
import threading
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.labels import BUILT_IN_LABELS
from geoat_edge.core.messages import WINDOW_S, Alert, Record, is_deaf
from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.mqtt.settings import PublishSettings
from geoat_edge.sinks.broker import BrokerSink
from geoat_edge.sinks.sink import Findings, Sink

# A node that is online but deaf must not go on showing its last tags.
STATE_EXPIRES_S = 6 * WINDOW_S


class HomeAssistant(Sink):
    """Classes and levels read `geoat/NODE/state`, so that a backlog never shows as the present.

    Rules and sound events read what comes through the outbox, so that an outage only delays them.
    """

    def __init__(self, settings: PublishSettings, faults: FaultRegister, broker: BrokerSink) -> None:
        self._settings, self._client, self._outbox = settings, broker.client, broker.outbox
        self._id = f"geoat_{_identifier(settings.node)}"
        self._labels: Sequence[str] = ()
        self._ever_shown = set(BUILT_IN_LABELS)
        self._rules: Sequence[str] = ()
        self._rules_ever_shown: set[str] = set()
        self._units: set[str] = set()
        self._status = self._client.subscribe(f"{settings.home_assistant_prefix}/status", qos=0)

    def __enter__(self) -> "HomeAssistant":
        threading.Thread(target=self._follow_restarts, name="home-assistant", daemon=True).start()
        return self

    def take_labels(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._ever_shown.update(labels)
        self._announce()

    def take_rules(self, names: Sequence[str]) -> None:
        before, self._rules = self._rules, names
        self._rules_ever_shown.update(names)
        if list(names) != list(before):
            self._announce()
        for name in set(names).symmetric_difference(before):
            state = b'{"state":"end"}' if name in names else b""
            self._client.post(Outgoing(self._rule_topic(name), state, retain=True))

    def take(self, findings: Findings) -> None:
        for alert in findings.alerts:
            self._show_alert(alert)
        if findings.record and not is_deaf(findings.record.flags):
            self._show_record(findings.record)

    def _show_alert(self, alert: Alert) -> None:
        message = Outgoing(self._rule_topic(alert.rule), alert.model_dump_json().encode())
        self._outbox.put([message])
        if alert.rule in self._rules:  # retained, for a Home Assistant that starts later
            self._client.post(message._replace(retain=True))
        else:  # left open by a crash, and the rule has gone since: the broker still retains its start
            self._client.post(Outgoing(message.topic, b"", retain=True))
            self._rules_ever_shown.add(alert.rule)
            self._announce()

    def _show_record(self, record: Record) -> None:
        level, tags = record.level, {tag.label: tag.score for tag in record.tags}
        if level.unit not in self._units:
            self._units.add(level.unit)
            self._announce()
        state: dict[str, Any] = {"tags": tags, "unit": level.unit, "LAeq": level.LAeq, "LAFmax": level.LAFmax}
        if at := record.position:
            state["position"] = {"latitude": at.lat, "longitude": at.lon, "gps_accuracy": at.accuracy_m or 0}
        self._client.post(Outgoing(self._settings.topic("state"), _compact(state)))

    def _rule_topic(self, name: str) -> str:
        return self._settings.topic(f"rules/{_identifier(name)}")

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
        entities |= {_rule_key(name): _rule_sensor(name, self._rule_topic(name)) for name in self._rules}
        for unit in sorted(self._units):
            entities |= dict(_level_sensor(name, unit) for name in ("LAeq", "LAFmax"))
        entities |= {"position": self._tracker(), "sound_event": self._sound_event()} | self._health_sensors()
        components = {key: entity | {"uniq_id": f"{self._id}_{key}"} for key, entity in entities.items()}
        # A bare platform removes the entity of a class that is now withheld, or that the model has lost.
        for label in sorted(self._ever_shown.difference(self._labels)):
            components[_class_key(label)] = {"p": "binary_sensor"}
        for name in sorted(self._rules_ever_shown.difference(self._rules)):
            components[_rule_key(name)] = {"p": "binary_sensor"}
        return {
            "device": {"identifiers": [self._id], "name": self._settings.node, "model": "geoat node"},
            "origin": {"name": "geoat", "sw_version": version("geoat")},
            "availability_topic": self._settings.topic("status"),
            "state_topic": self._settings.topic("state"),
            "components": components,
        }

    def _tracker(self) -> dict[str, Any]:
        return {
            "p": "device_tracker",
            "name": "Position",
            "val_tpl": "None",  # any other state would stand for a zone, instead of the coordinates
            "json_attr_t": self._settings.topic("state"),
            "json_attr_tpl": "{{ value_json.get('position', {}) | tojson }}",
        }

    def _sound_event(self) -> dict[str, Any]:
        fields = ", ".join(
            f"'{name}': value_json.{name}" for name in ("start", "end", "peak_score", "LAFmax", "unit")
        )
        event = f"{{'event_type': value_json.label, {fields}}} | tojson"
        return {
            "p": "event",
            "name": "Sound event",
            "stat_t": self._settings.topic("events"),
            "evt_typ": list(self._labels),
            "val_tpl": f"{{{{ '' if 'file' in value_json else {event} }}}}",  # a replay's did not happen now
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


def _rule_sensor(name: str, topic: str) -> dict[str, Any]:
    return {
        "p": "binary_sensor",
        "name": f"Alert: {name}",
        "stat_t": topic,
        "val_tpl": "{{ 'ON' if value and value_json.state == 'start' else 'OFF' }}",
        "json_attr_t": topic,
        "json_attr_tpl": "{{ value or '{}' }}",
    }


def _level_sensor(name: str, unit: str) -> tuple[str, dict[str, Any]]:
    """Each unit has its own entity, since long-term statistics stop when an entity's unit changes."""
    sensor = {
        "p": "sensor",
        "val_tpl": f"{{{{ value_json.{name} if value_json.unit == '{unit}' else None }}}}",
        "stat_cla": "measurement",
        "exp_aft": STATE_EXPIRES_S,
    }
    if unit == "dB SPL":
        return name, sensor | {"name": name, "dev_cla": "sound_pressure", "unit_of_meas": "dBA"}
    return f"{name}_{unit}", sensor | {"name": f"{name} ({unit})", "unit_of_meas": unit}


def _rule_key(name: str) -> str:
    return f"rule_{_identifier(name)}"


def _class_key(label: str) -> str:
    return f"class_{_identifier(label)}"


def _identifier(name: str) -> str:
    """Only the characters that discovery allows, and still different for different names."""
    plain = re.sub(r"[^A-Za-z0-9-]", "_", name)
    return name if plain == name else f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _compact(document: dict[str, Any]) -> bytes:
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode()
