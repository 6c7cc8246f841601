"""Starts the daemon's parts, runs it until it is told to stop, and stops them."""

import contextlib

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.daemon.health import Parts
from geoat_edge.daemon.node import Node
from geoat_edge.daemon.service import StopSignal, ThreadWatch, is_service, notify, sole_daemon
from geoat_edge.maps.background import BackgroundSurroundings
from geoat_edge.model.live import LiveModel
from geoat_edge.position.gps import Gps
from geoat_edge.privacy import check_withheld, shown_labels
from geoat_edge.settings import RunSettings
from geoat_edge.sinks.broker import Publisher
from geoat_edge.sources.microphone import Microphone


def run(settings: RunSettings) -> None:
    threads = ThreadWatch()
    with sole_daemon(settings), contextlib.ExitStack() as stack:
        parts = _start_parts(settings, stack)
        node = Node(settings, parts)
        if settings.metrics:
            from geoat_edge.daemon.metrics import serve_metrics

            stack.enter_context(serve_metrics(*settings.metrics, node.vitals.health))
        stop = StopSignal()
        notify("READY=1")
        while not (stop.received or threads.failed):
            node.step()
        notify("STOPPING=1")
        node.finish()
        if threads.failed:  # the node would look well without it, and a restart brings it back
            raise ServiceError(f"the {threads.failed} thread failed")


def _start_parts(settings: RunSettings, stack: contextlib.ExitStack) -> Parts:
    faults = FaultRegister()
    surroundings = stack.enter_context(BackgroundSurroundings(settings, faults, unattended=is_service()))
    gps = None if settings.position else stack.enter_context(Gps(settings, faults))
    model = stack.enter_context(LiveModel(settings, faults))
    labels = model.tagger().bundle.manifest.labels
    check_withheld(labels, settings.withhold)
    publisher = None
    if settings.mqtt:
        publisher = stack.enter_context(
            Publisher(settings, shown_labels(labels, settings.withhold), live=True)
        )
    microphone = stack.enter_context(Microphone(settings.device))
    return Parts(microphone, gps, surroundings, model, publisher, faults)
