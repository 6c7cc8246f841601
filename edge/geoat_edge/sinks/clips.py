"""The one sink that is given sound. A node has it only if its own config sets `clips_a_day`."""

import contextlib
import logging
import queue
import threading

from typing_extensions import Self

from geoat_edge.clips.sampler import Sampler
from geoat_edge.clips.sealing import TOPIC
from geoat_edge.core.faults import FaultRegister
from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.settings import RunSettings
from geoat_edge.sinks.broker import BrokerSink
from geoat_edge.sinks.sink import Findings, Sink, Sound

log = logging.getLogger(__name__)

WAITING_WINDOWS = 6
LAST_SAVE_S = 1.0  # of the 5 s that a stop may take


class ClipSink(Sink):
    """Works on a thread of its own, so that neither the encoder nor a slow card holds up a record."""

    wants_sound = True

    def __init__(self, settings: RunSettings, faults: FaultRegister, broker: BrokerSink) -> None:
        topic, self._planned = settings.topic(TOPIC), settings.planned_clips
        self._sampler = Sampler(settings, faults, lambda clip: broker.outbox.put([Outgoing(topic, clip)]))
        self._waiting: queue.Queue[tuple[Sound, Findings] | None] = queue.Queue(WAITING_WINDOWS)
        self._thread = threading.Thread(target=self._work, name="clips", daemon=True)

    def __enter__(self) -> Self:
        log.info("up to %d clips of sound a day go to the hub, encrypted", self._planned)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(queue.Full):
            self._waiting.put_nowait(None)
            self._thread.join(LAST_SAVE_S)

    def take_sound(self, sound: Sound, findings: Findings) -> None:
        with contextlib.suppress(queue.Full):
            self._waiting.put_nowait((sound, findings))

    def _work(self) -> None:
        while heard := self._waiting.get():
            self._sampler.hear(*heard)
        self._sampler.save()
