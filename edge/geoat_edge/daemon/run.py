"""Starts the daemon's parts, runs it until it is told to stop, and stops them."""

import contextlib
import sys

from geoat_edge.alerts.rules import read_rules
from geoat_edge.core.errors import ServiceError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.heap import keep_freed_memory
from geoat_edge.core.service import StopSignal, ThreadWatch, is_service, notify, sole_daemon
from geoat_edge.daemon.health import Parts
from geoat_edge.daemon.node import Node
from geoat_edge.maps.background import BackgroundSurroundings
from geoat_edge.model.live import LiveModel
from geoat_edge.pipeline import shown_thresholds
from geoat_edge.position.gps import Gps
from geoat_edge.settings import RunSettings
from geoat_edge.sinks.sink import Sink
from geoat_edge.sinks.terminal import AlertLog, RecordPrinter
from geoat_edge.sources.live import open_source


def run(settings: RunSettings) -> None:
    keep_freed_memory()
    threads = ThreadWatch()
    with sole_daemon(settings), contextlib.ExitStack() as stack:
        node = _start(settings, stack)
        stop = StopSignal()
        notify("READY=1")
        while not (stop.received or threads.failed):
            node.step()
        notify("STOPPING=1")
        node.finish()
        if threads.failed:  # the node would look well without it, and a restart brings it back
            raise ServiceError(f"the {threads.failed} thread failed")


def _start(settings: RunSettings, stack: contextlib.ExitStack) -> Node:
    faults, enter = FaultRegister(), stack.enter_context
    surroundings = enter(BackgroundSurroundings(settings, faults, unattended=is_service()))
    gps = None if settings.position else enter(Gps(settings, faults))
    model = enter(LiveModel(settings, faults))
    labels = shown_thresholds(model.tagger().bundle.manifest, settings)
    if not is_service():  # nobody would read its error, so a service goes on tagging, with a fault
        read_rules(settings, labels)
    sinks: list[Sink] = []
    broker = follower = None
    if settings.mqtt:
        from geoat_edge.sinks.broker import BrokerSink
        from geoat_edge.sinks.live import broker_sinks

        broker = enter(BrokerSink(settings, faults))
        sinks += [broker, *map(enter, broker_sinks(settings, faults, broker))]
    if broker and settings.fleet_key:
        from geoat_edge.fleet.follower import Follower

        follower = enter(Follower(settings, faults, broker.client, surroundings, unattended=is_service()))
    source = enter(open_source(settings, faults))
    if sys.stdout.isatty():
        from geoat_edge.sinks.meter import LevelMeter

        sinks.append(enter(LevelMeter(source)))
    elif not broker:
        sinks.append(RecordPrinter())
    sinks.append(AlertLog())
    if settings.metrics:
        from geoat_edge.daemon.metrics import Metrics

        sinks.append(metrics := Metrics())
    node = Node(settings, Parts(source, gps, surroundings, model, broker, faults, follower), sinks)
    if settings.metrics:
        enter(metrics.serve(*settings.metrics, node.vitals.health))
    return node
