"""The daemon's model, with a fault register of its own."""

from geoat_edge.core.faults import FaultRegister
from geoat_edge.model.live import LiveModel


class WatchedModel(LiveModel):
    def __init__(self, settings):
        self.register = FaultRegister()
        super().__init__(settings, self.register)

    def faults(self):
        return [fault.text for fault in self.register.active()]

    def codes(self):
        return [fault.code for fault in self.register.active()]
