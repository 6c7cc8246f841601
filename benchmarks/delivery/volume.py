"""A node's data volume over TLS, both ways, with TCP/IP headers, from the kernel's counters."""

import re
import subprocess
import time

from geoat_edge.core.labels import BUILT_IN_LABELS as LABELS
from geoat_edge.core.messages import Calibration, Input, Privacy
from geoat_edge.mqtt.settings import PublishSettings
from tests.support.broker import Mosquitto
from tests.support.messages import LEVEL, POSITION, event, health, record, wait_connected
from tests.support.publisher import Publisher

WINDOWS, WINDOWS_A_MONTH = 36, 30 * 8640
# IPv4, and TCP with time stamps.
HEADER_BYTES = 52
# Longer than a delayed ACK, so that each window pays for its own.
PAUSE_S = 0.25
SCORES = dict.fromkeys(LABELS, 0.012)
# The longest that a node sends by default: levels in dBFS have a sign, and a bus has a speed.
SECONDS = LEVEL.model_copy(update={"LAeq_1s": [-41.3] * 10})
CALIBRATED = SECONDS.model_copy(update={"unit": "dB SPL"})
MOVING = POSITION.model_copy(update={"speed_m_s": 11.4, "accuracy_m": 12.5})
HEALTH = health(
    microphone=Input(name="USB PnP Sound Device: Audio (hw:1,0)", channel=1),
    calibration=Calibration(offset_db=118.25, origin="calibrator", time=record(0).start),
    privacy=Privacy(withhold=["Speech"], coarsen=None),
    config_digest="0123456789ab",
)
VARIANTS = {
    "defaults, on a pole": ({}, {}),
    "defaults, on a bus that never stops": ({}, {"position": MOVING}),
    "`--scores`": ({}, {"scores": SCORES}),
    "`--home-assistant`": ({"home_assistant": True}, {}),
    "`--fiware`": ({"fiware": True}, {"level": CALIBRATED}),
}


def messages(number, fields):
    """A window, and an event a minute, with ids as long as those at the end of a month."""
    window = record(number, id=f"pole-17/3f9c2a7b41d0/{number}", **{"level": SECONDS} | fields)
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
    for index, (name, (options, fields)) in enumerate(VARIANTS.items()):
        with Mosquitto(folder / f"broker-{index}", tls=True, password=True) as broker:
            settings = PublishSettings(
                node="pole-17", state_dir=folder / str(index), **broker.settings | options
            )
            with Publisher(settings, LABELS) as publisher:
                publisher.send(*messages(1, fields))
                publisher.take_health(HEALTH)
                wait_connected(publisher)
                publisher.drain(30)
                time.sleep(1)
                greeting = bytes_so_far(broker.port)
                for number in range(100_000, 100_000 + WINDOWS):
                    publisher.send(*messages(number, fields))
                    time.sleep(PAUSE_S)
                    if number % 6 == 0:
                        publisher.take_health(HEALTH)
                        time.sleep(PAUSE_S)
                month = (bytes_so_far(broker.port) - greeting) / WINDOWS * WINDOWS_A_MONTH
        print(f"| {name} | {month / 1e6:.0f} | {greeting / 1e3:.0f} |", flush=True)
