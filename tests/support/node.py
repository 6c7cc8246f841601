"""The daemon's loop in the test's own process, on windows that the test hands it."""

import time
from types import SimpleNamespace

from geoat_edge.core.faults import FaultRegister
from geoat_edge.daemon.health import Parts
from geoat_edge.daemon.node import Node
from geoat_edge.maps.surroundings import Surroundings
from geoat_edge.model.loading import load_tagger
from geoat_edge.sinks.sink import Sink
from geoat_edge.sources.source import Window
from tests.support.tiny_bundle import LOW_HZ, tone


class Collector(Sink):
    def __init__(self):
        self.records, self.events, self.alerts, self.sounds, self.healths = [], [], [], [], []
        self.labels = self.rules = None

    def take(self, findings):
        self.records += findings.messages("windows")
        self.events += findings.events
        self.alerts += findings.alerts

    def take_sound(self, sound, findings):
        self.sounds.append(sound)

    def take_health(self, health):
        self.healths.append(health)

    def take_labels(self, labels):
        self.labels = labels

    def take_rules(self, names):
        self.rules = names


def window(hz=LOW_HZ, number=0, **fields):
    return Window(tone(hz, 10), 16000, time.monotonic() + 10 * number - 10, **fields)


def make_node(settings, *sinks, tagger=None, waiting=(), gps=None):
    windows, loaded = iter(waiting), None if tagger else load_tagger(settings)
    source = SimpleNamespace(
        gaps=0, dropped_windows=0, input=None, calibration=None, is_waiting_for_device=False,
        stop=int, review=id, next_window=lambda _: next(windows, None),
    )  # fmt: skip
    model = SimpleNamespace(tagger=tagger or (lambda: loaded))
    return Node(settings, Parts(source, gps, Surroundings(settings), model, None, FaultRegister()), sinks)
