"""Gathers the state of every part into the health message."""

import hashlib
import json
import time
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime
from importlib.metadata import version
from typing import TYPE_CHECKING

from geoat_edge.alerts.tracker import AlertTracker
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.messages import WINDOW_S, Clock, Health, Privacy, Record
from geoat_edge.daemon.clock import utc_at
from geoat_edge.daemon.machine import memory_mb, temperature_c
from geoat_edge.maps.surroundings import Surroundings
from geoat_edge.model.live import LiveModel
from geoat_edge.model.tagger import Tagger
from geoat_edge.position.gps import Gps
from geoat_edge.settings import RunSettings
from geoat_edge.sources.source import LiveSource

if TYPE_CHECKING:
    from geoat_edge.fleet.follower import Follower
    from geoat_edge.sinks.broker import BrokerSink

VERSION = version("geoat")
# The digest leaves out what is one node's own, and what would let someone guess a position or password.
_NOT_DIGESTED = {
    "node",
    "position",
    "calibration_db",
    "device",
    "mqtt",
    "mqtt_user",
    "mqtt_client_id",
    "rules",
}
_NOT_DIGESTED |= {"state_dir", "mqtt_cert", "mqtt_key", "mqtt_password_file", "fleet_key"}


@dataclass(frozen=True)
class Parts:
    """What a running node is made of."""

    source: LiveSource
    gps: Gps | None
    surroundings: Surroundings
    model: LiveModel
    broker: "BrokerSink | None"
    faults: FaultRegister
    follower: "Follower | None" = None

    def utc(self, instant: float) -> tuple[datetime, Clock]:
        return utc_at(instant, self.gps.utc_offset() if self.gps else None)


@dataclass
class Vitals:
    settings: RunSettings
    parts: Parts
    tagger: Tagger
    alerts: AlertTracker
    started: float = field(default_factory=time.monotonic)
    windows: int = 0
    last_record: Record | None = None
    last_record_at: float | None = None
    latency_ms: float | None = None
    had_context: deque[bool] = field(default_factory=lambda: deque(maxlen=3600 // WINDOW_S))

    def count(self, record: Record, window_ended: float) -> None:
        self.windows += 1
        self.last_record, self.last_record_at = record, time.monotonic()
        self.latency_ms = round(max(0, self.last_record_at - window_ended) * 1000, 1)
        self.had_context.append(record.context != "none")

    def digest(self) -> str:
        """Defaults are left out, so that an upgrade that adds a key changes nothing."""
        settings = self.settings.model_dump(mode="json", exclude=_NOT_DIGESTED, exclude_defaults=True)
        settings["withhold"] = sorted(self.settings.withhold)
        rules = [rule.model_dump(exclude_defaults=True) for rule in self.alerts.rules]
        text = json.dumps([settings, rules], sort_keys=True, default=sorted)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def health(self) -> Health:
        parts, now = self.parts, time.monotonic()
        utc, clock = parts.utc(now)
        delivery = parts.broker.delivery() if parts.broker else None
        fix_age_s = parts.gps.fix_age_s() if parts.gps else None
        had_context, faults = list(self.had_context), parts.faults.active()
        return Health(
            node=self.settings.node,
            time=utc,
            clock=clock,
            version=VERSION,
            uptime_s=round(now - self.started, 1),
            faults=[fault.text for fault in faults],
            windows=self.windows,
            last_window_age_s=self.last_record_at and round(now - self.last_record_at, 1),
            latency_ms=self.latency_ms,
            model=self.tagger.id,
            backend=self.tagger.backend.name,
            audio_gaps=parts.source.gaps,
            dropped_windows=parts.source.dropped_windows,
            fix_age_s=fix_age_s and round(fix_age_s, 1),
            context=self.last_record.context if self.last_record else "none",
            map_coverage=round(sum(had_context) / len(had_context), 3) if had_context else None,
            unknown_tags=self.tagger.unknown_pairs,
            delivery=delivery,
            memory_mb=memory_mb(),
            temperature_c=temperature_c(),
            fault_details=faults,
            microphone=parts.source.input,
            calibration=parts.source.calibration,
            privacy=Privacy(withhold=list(self.settings.withhold), coarsen=self.settings.coarsen),
            config_digest=self.digest(),
            alerts=self.alerts.holding(),
            orders=parts.follower.status() if parts.follower else None,
            clips=self.settings.sampling,
        )
