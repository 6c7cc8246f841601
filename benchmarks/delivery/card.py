"""Writes to the card, counted at a loop device that holds ext4.

It runs at a node's real pace, for 15 minutes: sped up, it would miss what the file system's timers write.
"""

import contextlib
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.delivery.plain import PlainOutbox
from geoat_edge.core.messages import WINDOW_S
from geoat_edge.mqtt.settings import PublishSettings
from tests.support.broker import Mosquitto
from tests.support.messages import event, health, record
from tests.support.publisher import Publisher

# The warm-up lets the log reach its full length.
WARM_UP, WINDOWS = 1100, 90


@contextlib.contextmanager
def new_card(folder):
    image, card = folder / "image", folder / "card"
    card.mkdir()
    mkfs = "mkfs.ext4 -q -F -b 4096 -E lazy_itable_init=0,lazy_journal_init=0"
    subprocess.run([*mkfs.split(), image, "256M"], check=True, capture_output=True)
    subprocess.run(["mount", "-o", "loop,noatime", image, card], check=True)
    try:
        yield card
    finally:
        subprocess.run(["umount", "--lazy", card], check=True)


def bytes_written(card):
    subprocess.run(["sync", "--file-system", card], check=True)
    device = card.stat().st_dev
    counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text().split()
    return 512 * int(counters[6])


def megabytes_a_day(card, send):
    for number in range(WARM_UP):
        send(number)
    before = bytes_written(card)
    for number in range(WARM_UP, WARM_UP + WINDOWS):
        time.sleep(WINDOW_S)
        send(number)
    return (bytes_written(card) - before) / (WINDOWS * WINDOW_S) * 86400 / 1e6


def messages(number):
    """An event a minute."""
    return [record(number), *([] if number % 6 else [event(number)])]


def geoat(card, broker):
    settings = PublishSettings(node="pole-17", state_dir=card / "state", **broker.settings)
    with Publisher(settings) as publisher:

        def send(number):
            publisher.send(*messages(number))
            if number % 6 == 0:
                publisher.take_health(health())

        return megabytes_a_day(card, send)


def plain(card, broker, journal):
    with contextlib.closing(PlainOutbox(card / "plain.sqlite", journal)) as outbox:
        if broker.process:
            outbox.connect(broker.port)

        def send(number):
            outbox.send(*messages(number))
            if broker.process:
                outbox.drain(500)

        return megabytes_a_day(card, send)


WAYS = {
    "geoat": geoat,
    "plain, WAL": lambda card, broker: plain(card, broker, "WAL"),
    "plain, SQLite's default journal": lambda card, broker: plain(card, broker, "DELETE"),
}


def measure(folder, way, online):
    with Mosquitto(folder / "broker") as broker, new_card(folder) as card:
        if not online:
            broker.stop()
        return way(card, broker)


def main(folder):
    if os.geteuid():
        return print("skipped: mounting a loop device needs root")
    print("| outbox | MB a day, broker up | MB a day, broker down |\n|---|--:|--:|")
    with ThreadPoolExecutor(2 * len(WAYS)) as pool:
        rows = {
            name: [pool.submit(measure, folder / f"{index}-{up}", way, up) for up in (True, False)]
            for index, (name, way) in enumerate(WAYS.items())
        }
    for name, (online, offline) in rows.items():
        print(f"| {name} | {online.result():.0f} | {offline.result():.0f} |")
