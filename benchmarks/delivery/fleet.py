"""200 publishers, each with its own outbox, through restarts of the broker."""

import contextlib
import resource
import time

from geoat_edge.mqtt.settings import PublishSettings
from tests.support.broker import Mosquitto
from tests.support.messages import record
from tests.support.processes import wait_until
from tests.support.publisher import Publisher

NODES, WINDOWS, RESTARTS = 200, 60, 5


def main(folder):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with Mosquitto(folder / "broker") as broker, contextlib.ExitStack() as stack:
        inbox, fleet, sent, recoveries = broker.subscribe("geoat/+/windows"), {}, set(), []
        for node in (f"pole-{number}" for number in range(NODES)):
            settings = PublishSettings(node=node, state_dir=folder / node, **broker.settings)
            fleet[node] = stack.enter_context(Publisher(settings))

        def all_connected():
            return all(publisher.delivery().connected for publisher in fleet.values())

        for window in range(WINDOWS):
            phase = window % (WINDOWS // RESTARTS)
            for index, (node, publisher) in enumerate(fleet.items()):
                if phase == 4 and index == NODES // 2:
                    broker.stop()
                publisher.send(message := record(window, node))
                sent.add(message.id)
            if phase == 8:
                broker.start()
                returned = time.monotonic()
                wait_until(all_connected, 60)
                recoveries.append(time.monotonic() - returned)
        queued = sum(publisher.drain(60) for publisher in fleet.values())
        with contextlib.suppress(AssertionError):
            wait_until(lambda: len(inbox.messages) >= len(sent) and sent <= set(inbox.ids()), 60)
    received = inbox.ids()
    lost, twice = len(sent - set(received)), len(received) - len(set(received))
    print("| records | restarts | lost | still queued | received twice | slowest return of all nodes, s |")
    print("|--:|--:|--:|--:|--:|--:|")
    print(f"| {len(sent):,} | {len(recoveries)} | {lost} | {queued} | {twice} | {max(recoveries):.1f} |")
