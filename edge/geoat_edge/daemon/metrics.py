"""Health, the latest levels and counts of tags and alerts, as Prometheus metrics."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.messages import Health, Level, is_deaf
from geoat_edge.sinks.sink import Findings, Sink

_LEVELS = ("LAeq", "LCeq", "LZeq", "LAFmax", "LCpeak", "LA10", "LA90")
_LEVEL_LASTS_S = 30


class Metrics(Sink, Collector):
    """The server's thread reads while the node writes, so a table's keys change only by replacing it."""

    def __init__(self) -> None:
        self._level: Level | None = None
        self._tags: dict[str, int] = {}
        self._alerts: dict[str, int] = {}

    def take_labels(self, labels: Sequence[str]) -> None:
        self._tags = {label: self._tags.get(label, 0) for label in labels}

    def take_rules(self, names: Sequence[str]) -> None:
        self._alerts = {name: self._alerts.get(name, 0) for name in names}

    def take(self, findings: Findings) -> None:
        if record := findings.record:
            self._level = None if is_deaf(record.flags) else record.level
            for tag in record.tags:
                self._tags[tag.label] += 1
        for alert in findings.alerts:
            if alert.state == "start" and alert.rule in self._alerts:
                self._alerts[alert.rule] += 1

    def collect(self) -> Iterator[Metric]:
        health, level = self._health(), self._level
        yield from self._of_health(health)
        levels = GaugeMetricFamily("geoat_level_db", "Of the last window.", labels=["metric", "unit"])
        if level and (health.last_window_age_s or 0) < _LEVEL_LASTS_S:
            for name in _LEVELS:
                levels.add_metric([name, level.unit], getattr(level, name))
        yield levels
        tables: list[tuple[Any, str, str, str, Mapping[str, int]]] = [
            (CounterMetricFamily, "tags", "Windows with this tag.", "label", self._tags),
            (CounterMetricFamily, "alerts", "Alerts that this rule raised.", "rule", self._alerts),
            (
                GaugeMetricFamily,
                "alert",
                "1 while it holds.",
                "rule",
                {n: n in health.alerts for n in self._alerts},
            ),
            (
                GaugeMetricFamily,
                "fault",
                "1 while it lasts.",
                "code",
                {f.code: 1 for f in health.fault_details},
            ),
        ]
        for kind, name, text, label, table in tables:
            family = kind(f"geoat_{name}", text, labels=[label])
            for key, value in table.items():
                family.add_metric([key], value)
            yield family

    def _of_health(self, health: Health) -> Iterator[Metric]:
        delivery = health.delivery
        names = health.model_dump(include={"node", "version", "model", "backend", "clock", "context"})
        yield InfoMetricFamily("geoat", "What the node runs.", value=names)
        counters = [
            ("windows", "Windows tagged.", health.windows),
            ("audio_gaps", "Times that audio was lost.", health.audio_gaps),
            ("dropped_windows", "Windows that the model was too slow for.", health.dropped_windows),
        ]
        gauges = [
            ("faults", "Things that are wrong now.", len(health.faults)),
            ("uptime_seconds", "Age of the process.", health.uptime_s),
            ("last_window_age_seconds", "Time since the last record.", health.last_window_age_s),
            (
                "latency_seconds",
                "From a window's end to its record.",
                health.latency_ms and health.latency_ms / 1e3,
            ),
            ("fix_age_seconds", "Age of the last GPS fix.", health.fix_age_s),
            ("map_coverage_ratio", "Share of the last hour's windows with a context.", health.map_coverage),
            ("unknown_tags", "Tags in the square that the model lacks.", health.unknown_tags),
            ("memory_bytes", "Resident memory.", health.memory_mb * 1e6),
            ("temperature_celsius", "The hottest thermal zone.", health.temperature_c),
        ]
        if delivery:
            counters.append(("outbox_dropped", "Messages dropped from the outbox.", delivery.dropped))
            gauges += [
                ("broker_connected", "1 while connected to the broker.", delivery.connected),
                ("outbox_queued", "Messages not yet acknowledged.", delivery.queued),
                ("outbox_refused", "Queued messages that the broker refuses.", delivery.refused),
                ("outbox_durable", "0 while messages wait in memory.", delivery.durable),
            ]
        for family, rows in ((CounterMetricFamily, counters), (GaugeMetricFamily, gauges)):
            yield from (
                family(f"geoat_{name}", text, value) for name, text, value in rows if value is not None
            )

    @contextlib.contextmanager
    def serve(self, host: str, port: int, health: Callable[[], Health]) -> Iterator[None]:
        self._health = health
        registry = CollectorRegistry()
        registry.register(self)
        try:
            server, _ = start_http_server(port, host, registry)
        except (OSError, UnicodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "that is not a host name"
            raise ServiceError(f"--metrics: cannot listen on {host}:{port}: {reason}") from None
        with server:
            try:
                yield
            finally:
                server.shutdown()
