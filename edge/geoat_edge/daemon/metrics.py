"""Health as Prometheus metrics."""

import contextlib
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.messages import Health


class _HealthCollector(Collector):
    def __init__(self, health: Callable[[], Health]) -> None:
        self._health = health

    def collect(self) -> Iterator[Metric]:
        health = self._health()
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
def serve_metrics(host: str, port: int, health: Callable[[], Health]) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(_HealthCollector(health))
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
