"""A day's backlog through a stand-in for a cloud broker that takes 100 messages a second."""

import time
from concurrent.futures import ThreadPoolExecutor

from geoat_edge.mqtt.settings import PublishSettings
from tests.support.cloud_broker import CloudBroker
from tests.support.messages import record
from tests.support.publisher import Publisher

DAY = 8640
BROKERS = {
    "answers Quota exceeded, counting each second": {},
    "answers Quota exceeded, from a token bucket": {"bucket": True},
    "disconnects with Quota exceeded": {"excess": "disconnect"},
    "hangs up": {"excess": "close"},
    "ignores the excess": {"excess": "ignore"},
}


def measure(folder, options):
    with CloudBroker(per_s=100, **options) as broker:
        began = time.monotonic()
        with Publisher(PublishSettings(node="pole-17", state_dir=folder, **broker.settings)) as publisher:
            publisher.outbox.put([publisher._encode(record(number)) for number in range(DAY)])
            publisher.drain(60)
            took_s = time.monotonic() - began
    windows = {payload for topic, payload in broker.accepted if topic.endswith("/windows")}
    again = broker.sent - sum(not topic.endswith("/windows") for topic, _ in broker.accepted) - len(windows)
    return f"{DAY - len(windows)} | {again / DAY:.1%} | {took_s:.0f}"


def main(folder):
    print("| past its limit, the broker | lost | sent again | seconds |\n|---|--:|--:|--:|")
    with ThreadPoolExecutor(len(BROKERS)) as pool:
        rows = pool.map(measure, [folder / str(index) for index in range(len(BROKERS))], BROKERS.values())
        for name, row in zip(BROKERS, rows, strict=True):
            print(f"| {name} | {row} |", flush=True)
