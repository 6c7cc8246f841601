"""A node's data volume over TLS, both ways, with TCP/IP headers, from the kernel's counters."""

import re
import subprocess
import time

from geoat_edge.core.labels import BUILT_IN_LABELS as LABELS
from geoat_edge.core.messages import WINDOW_S, Calibration, Fault, Input, Level, Orders, Privacy, Tag
from geoat_edge.maps.settings import NO_MAP
from geoat_edge.settings import RunSettings
from tests.support.broker import Mosquitto
from tests.support.messages import POSITION, event, health, record, wait_connected
from tests.support.publisher import Publisher

WINDOWS, WINDOWS_A_MONTH = 60, 30 * 8640
# IPv4, and TCP with time stamps.
HEADER_BYTES = 52
# Longer than a delayed ACK, so that each window pays for its own.
PAUSE_S = 0.25
SCORES = dict.fromkeys(LABELS, 0.0123)
# The longest that a node sends by default: levels in dBFS have a sign, and a bus has a speed.
LEVELS = dict.fromkeys(["LAeq", "LCeq", "LZeq", "LAFmax", "LCpeak", "LA10", "LA90"], -41.23)
SECONDS = Level(unit="dBFS", LAeq_1s=[-41.3] * 10, **LEVELS)
TAGS = [Tag(label="Road traffic", score=0.9123), Tag(label="Speech", score=0.6432)]
CALIBRATED = SECONDS.model_copy(update={"unit": "dB SPL"})
MOVING = POSITION.model_copy(
    update={"lat": 60.1699123, "lon": 24.9384213, "speed_m_s": 11.4, "accuracy_m": 12.5}
)
HEALTH = health(
    microphone=Input(name="USB PnP Sound Device: Audio (hw:1,0)", channel=1),
    calibration=Calibration(offset_db=118.25, origin="calibrator", time=record(0).start),
    privacy=Privacy(withhold=["Speech"], coarsen=None),
    config_digest="0123456789ab",
)
FAULT = Fault(code="map.missing", since=record(0).start, text=NO_MAP)
TROUBLED = HEALTH.model_copy(
    update={
        "faults": [FAULT.text],
        "fault_details": [FAULT],
        "orders": Orders(key="0123456789abcdef", received=1798877730, in_force=1798877730),
    }
)
WORST = {"mqtt_version": "3.1.1"}
# The settings, what differs in each record, and the health.
VARIANTS = {
    "defaults, on a pole": ({}, {}, HEALTH),
    "defaults, on a bus that never stops": ({}, {"position": MOVING}, HEALTH),
    "that bus on MQTT 3.1.1, with a standing fault and a hub's orders": (
        WORST,
        {"position": MOVING},
        TROUBLED,
    ),
    "the same with `--health-every 60`": (WORST | {"health_every": 60}, {"position": MOVING}, TROUBLED),
    "`--scores`": ({}, {"scores": SCORES}, HEALTH),
    "`--home-assistant`": ({"home_assistant": True}, {}, HEALTH),
    "`--fiware`": ({"fiware": True}, {"level": CALIBRATED}, HEALTH),
}


def messages(number, fields):
    """A window, and an event a minute, with ids as long as those at the end of a month."""
    window = record(number, id=f"pole-17/3f9c2a7b41d0/{number}", **{"level": SECONDS, "tags": TAGS} | fields)
    return [
        window,
        *([] if number % 6 else [event(number, id=f"{window.id}/Tram", position=window.position)]),
    ]


def bytes_so_far(port):
    sockets = subprocess.check_output(["ss", "-tinH", "state", "established", f"dport = :{port}"], text=True)
    counts = {name: int(count) for name, count in re.findall(r"(\w+):(\d+)\s", sockets)}
    segments = counts["segs_out"] + counts["segs_in"]
    return counts["bytes_sent"] + counts["bytes_received"] + HEADER_BYTES * segments


def main(folder):
    print("| settings | MB in 30 days | kB for each connection |\n|---|--:|--:|")
    for index, (name, (options, fields, report)) in enumerate(VARIANTS.items()):
        with Mosquitto(folder / f"broker-{index}", tls=True, password=True) as broker:
            settings = RunSettings(node="pole-17", state_dir=folder / str(index), **broker.settings | options)
            with Publisher(settings, LABELS) as publisher:
                publisher.send(*messages(1, fields))
                publisher.take_health(report)
                wait_connected(publisher)
                publisher.drain(30)
                time.sleep(1)
                greeting = bytes_so_far(broker.port)
                for number in range(100_000, 100_000 + WINDOWS):
                    publisher.send(*messages(number, fields))
                    time.sleep(PAUSE_S)
                    if number % (settings.health_every // WINDOW_S) == 0:
                        publisher.take_health(report)
                        time.sleep(PAUSE_S)
                month = (bytes_so_far(broker.port) - greeting) / WINDOWS * WINDOWS_A_MONTH
        print(f"| {name} | {month / 1e6:.0f} | {greeting / 1e3:.0f} |", flush=True)
