"""A node's sinks on the broker, without the pipeline before them."""

import contextlib

from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.messages import Alert, Record
from geoat_edge.sinks.broker import BrokerSink
from geoat_edge.sinks.fiware import Fiware
from geoat_edge.sinks.home_assistant import HomeAssistant
from geoat_edge.sinks.sink import Findings


class Publisher(BrokerSink):
    def __init__(self, settings, labels=(), rules=()):
        self.faults = FaultRegister()
        super().__init__(settings, self.faults)
        wanted = {HomeAssistant: settings.home_assistant, Fiware: settings.fiware}
        self.others = [kind(settings, self.faults, self) for kind in wanted if wanted[kind]]
        self._stack = contextlib.ExitStack()
        self.take_labels(labels)
        self.take_rules(rules)

    def __enter__(self):
        super().__enter__()
        for other in self.others:
            self._stack.enter_context(other)
        return self

    def __exit__(self, *_):
        self._stack.close()
        super().__exit__()

    def send(self, *messages):
        for other in self.others:
            for message in messages:
                if isinstance(message, Record):
                    other.take(Findings(message))
                elif isinstance(message, Alert):
                    other.take(Findings(alerts=[message]))
        return super().send(*messages)

    def take_labels(self, labels):
        for other in self.others:
            other.take_labels(labels)

    def take_rules(self, names):
        for other in self.others:
            other.take_rules(names)
