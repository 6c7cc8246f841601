"""What each node last said."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase

from pydantic import ValidationError

from geoat_edge.core.errors import first_problem
from geoat_edge.core.messages import Health, LevelUnit, Message, Record, Tag, Time
from geoat_edge.mqtt.connection import Incoming

# A node without records sends health each minute.
SILENT_AFTER_S = 150
# How far a window's start may be ahead of the time in a health message that was made before it.
CLOCK_SLACK_S = 60


class Row(Message):
    node: str
    last_seen: Time | None
    LAeq: float | None
    unit: LevelUnit | None
    tags: list[Tag]
    faults: list[str]
    version: str | None
    model: str | None


@dataclass
class _Node:
    last_seen: datetime | None = None
    offline: bool = False
    record: Record | None = None
    health: Health | None = None
    unreadable: dict[str, str] = field(default_factory=dict)

    def hear(self, topic: str, message: Incoming, now: datetime) -> None:
        if topic == "status":
            self.offline = message.payload != b"online"
        elif topic == "health":
            self._hear_health(Health.model_validate_json(message.payload), message.retained, now)
        else:
            self._hear_record(Record.model_validate_json(message.payload))
        if not (message.retained or (topic == "status" and self.offline)):
            self.last_seen = now

    def _hear_health(self, health: Health, retained: bool, now: datetime) -> None:
        self.health = health
        if retained:
            self.last_seen = max(filter(None, (self.last_seen, min(health.time, now))))
        # After the node's clock has stepped back, the record would outrank all that follow.
        elif self.record and _rank(self.record)[1] > health.time.timestamp() + CLOCK_SLACK_S:
            self.record = None

    def _hear_record(self, record: Record) -> None:
        if self.record is None or _rank(record) >= _rank(self.record):
            self.record = record

    def faults(self, now: datetime) -> list[str]:
        silent = self.last_seen and (now - self.last_seen).total_seconds() > SILENT_AFTER_S
        return [
            *(["offline"] if self.offline else ["silent"] if silent else []),
            *(self.health.faults if self.health else []),
            *self.unreadable.values(),
        ]


def _rank(record: Record) -> tuple[bool, float]:
    """Neither a backlog nor a replay displaces the latest live record."""
    return record.file is None, record.start.timestamp() if record.start else 0


class Fleet:
    """Safe to fill on one thread and read on another."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._nodes: dict[str, _Node] = {}
        self._lock = threading.Lock()

    def hear(self, message: Incoming, now: datetime) -> None:
        _, name, topic = message.topic.split("/")
        if not any(fnmatchcase(name, pattern) for pattern in self._patterns):
            return
        with self._lock:
            if not message.payload:  # how an operator clears a retired node's retained messages
                self._nodes.pop(name, None)
                return
            node = self._nodes.setdefault(name, _Node())
            try:
                node.hear(topic, message, now)
                node.unreadable.pop(topic, None)
            except ValidationError as error:
                node.unreadable[topic] = f"unreadable {topic} message ({first_problem(error)})"

    def rows(self, now: datetime) -> list[Row]:
        """Nodes with faults come first, since a large fleet does not fit on the screen."""
        with self._lock:
            rows = [
                Row(
                    node=name,
                    last_seen=node.last_seen,
                    LAeq=node.record.level.LAeq if node.record else None,
                    unit=node.record.level.unit if node.record else None,
                    tags=node.record.tags if node.record else [],
                    faults=node.faults(now),
                    version=node.health.version if node.health else None,
                    model=source.model if (source := node.health or node.record) else None,
                )
                for name, node in self._nodes.items()
            ]
        return sorted(rows, key=lambda row: (not row.faults, row.node))
