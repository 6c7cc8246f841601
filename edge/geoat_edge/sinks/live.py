"""The sinks that share a running node's broker. Each is made as `Sink(settings, faults, broker)`."""

import pkgutil

from geoat_edge.core.faults import FaultRegister
from geoat_edge.settings import RunSettings
from geoat_edge.sinks.broker import BrokerSink
from geoat_edge.sinks.sink import Sink

# By the setting that turns each on.
SINKS = {
    "home_assistant": "geoat_edge.sinks.home_assistant:HomeAssistant",
    "clips_a_day": "geoat_edge.sinks.clips:ClipSink",
    "fiware": "geoat_edge.sinks.fiware:Fiware",
}


def broker_sinks(settings: RunSettings, faults: FaultRegister, broker: BrokerSink) -> list[Sink]:
    wanted = [name for setting, name in SINKS.items() if getattr(settings, setting)]
    return [pkgutil.resolve_name(name)(settings, faults, broker) for name in wanted]
