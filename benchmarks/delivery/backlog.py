"""Queueing behind a backlog, and draining it: a tenth of a week, and a week."""

import contextlib
import subprocess
import time

from benchmarks.delivery.plain import PlainOutbox
from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.mqtt.settings import PublishSettings
from geoat_edge.mqtt.store import Entry, Store
from tests.support.broker import Mosquitto
from tests.support.messages import record
from tests.support.publisher import Publisher

WEEK, SINGLY = 60_480, 200


@contextlib.contextmanager
def timed(seconds, name):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    seconds[name], seconds[f"{name} CPU"] = time.perf_counter() - wall, time.process_time() - cpu


def geoat(folder, broker, records, seconds):
    settings = PublishSettings(node="pole-17", state_dir=folder, **broker.settings)
    backlog = [Outgoing(settings.topic("windows"), r.model_dump_json().encode()) for r in records[:-SINGLY]]
    with contextlib.closing(Store(settings)) as store:
        store.reopen()
        store.commit([Entry(*entry) for entry in enumerate(backlog)], [])
    with Publisher(settings) as publisher:
        publisher.drain(1)
        with timed(seconds, "queue"):
            for message in records[-SINGLY:]:
                publisher.send(message)
    broker.start()
    with timed(seconds, "drain"), Publisher(settings) as publisher:
        assert publisher.drain(30) == 0


def plain(batch):
    def run(folder, broker, records, seconds):
        with contextlib.closing(PlainOutbox(folder / "plain.sqlite")) as outbox:
            outbox.send(*records[:-SINGLY])
            with timed(seconds, "queue"):
                for message in records[-SINGLY:]:
                    outbox.send(message)
            broker.start()
            with timed(seconds, "drain"):
                outbox.connect(broker.port)
                outbox.drain(batch)

    return run


WAYS = {"geoat": geoat, "plain, 500 rows a commit": plain(500)}
SLOW_WAYS = {"plain, row by row": plain(1)}


def measure(folder, way, records):
    """The broker keeps the records for a subscriber, which checks them once the clock has stopped."""
    seconds = {}
    with Mosquitto(folder / "broker", options=["set_tcp_nodelay false"]) as broker:
        subscribe = f"mosquitto_sub -h 127.0.0.1 -p {broker.subscriber_port} -c -i s -q 1 -t +/+/windows"
        subprocess.run([*subscribe.split(), "-E"], check=True)
        broker.stop()
        way(folder, broker, records, seconds)
        broker.options.clear()
        broker.restart()
        received = subprocess.check_output(
            [*subscribe.split(), "-C", str(len(records)), "-W", "600"], text=True
        )
    assert received.splitlines() == [message.model_dump_json() for message in records]
    return seconds


def main(folder):
    print("| records | outbox | queue one, ms | its CPU, ms | drain all, s | its CPU, s | drain CPU ratio |")
    print("|--:|---|--:|--:|--:|--:|--:|")
    for count, ways in ((WEEK // 10, WAYS | SLOW_WAYS), (WEEK, WAYS)):
        records, ours = [record(number) for number in range(count)], None
        for index, (name, way) in enumerate(ways.items()):
            took = measure(folder / f"{count}-{index}", way, records)
            ours = ours or took["drain CPU"]
            queue = " | ".join(f"{took[key] / SINGLY * 1000:.2f}" for key in ("queue", "queue CPU"))
            drain = f"{took['drain']:.1f} | {took['drain CPU']:.1f} | {took['drain CPU'] / ours:.1f}"
            print(f"| {count:,} | {name} | {queue} | {drain} |", flush=True)
