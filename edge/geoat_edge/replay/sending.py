"""Publishing a replay's records and events, and waiting until the broker has them all."""

import contextlib
from collections.abc import Callable, Iterator

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.messages import Record
from geoat_edge.events import EventTracker
from geoat_edge.model.bundle import Manifest
from geoat_edge.pipeline import as_published
from geoat_edge.privacy import shown_labels
from geoat_edge.settings import ReplaySettings

BROKER_PATIENCE_S = 15


@contextlib.contextmanager
def send_to_broker(settings: ReplaySettings, manifest: Manifest) -> Iterator[Callable[[Record], object]]:
    if not settings.mqtt:
        yield lambda record: None
        return
    from geoat_edge.sinks.broker import Publisher

    events = EventTracker(manifest.thresholds)
    with Publisher(settings, shown_labels(manifest.labels, settings.withhold), live=False) as publisher:
        yield lambda record: publisher.send(
            as_published(record, settings), *events.add(record, record.scores or {})
        )
        publisher.send(*events.close())
        if queued := publisher.drain(BROKER_PATIENCE_S):
            delivery = publisher.delivery()
            fate = "go out with the next replay --mqtt" if delivery.durable else "could not be saved"
            cause = "; ".join(delivery.faults) or "the broker does not acknowledge them"
            raise ServiceError(f"{queued} messages are still queued, and {fate}: {cause}")
