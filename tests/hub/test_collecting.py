"""The whole hub against a real broker."""

import random
import resource
import socket
import threading
import time
from collections import Counter
from datetime import timedelta

import duckdb
import paho.mqtt.client as paho
import pytest
from paho.mqtt.enums import CallbackAPIVersion

from tests.hub.support import Hub, alert, publish
from tests.support.broker import Mosquitto
from tests.support.messages import START, event, health, record
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path / "broker") as broker:
        yield broker


def wait_stored(hub, count):
    wait_until(lambda: hub.get("/hub")["counts"]["stored"] >= count, 120, f"{count} messages")


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_what_is_sent_while_the_hub_is_away_waits_for_it(tmp_path, broker, version):
    with Hub(tmp_path, *broker.flags, "--mqtt-version", version) as hub:
        hub.wait_collecting()
        publish(broker, record(0), ("geoat/pole-17/windows", "x" * 3_000_000), event(0), alert(0), health())
        wait_stored(hub, 4)
        hub.stop()
        publish(broker, *(record(number) for number in range(25)))
        broker.restart()
        broker.allow("#")  # a reload, which docs/hub.md asks for
        wait_until(lambda: "Reloading config" in broker.log)
        publish(broker, *(record(number) for number in range(25, 50)))
        hub.start()
        wait_stored(hub, 54)
        assert [row["id"] for row in hub.exported()] == [record(number).id for number in range(50)]
        assert hub.get("/nodes/pole-17")["health"]["uptime_s"] == 86400
        assert [row["rule"] for row in hub.get("/alerts", open=1)["alerts"]] == ["night music"]
        [oversized] = hub.get("/set-aside")["messages"]
        assert oversized["bytes"] == 3_000_000 and "limit" in oversized["reason"]


def test_a_full_disk_stops_acknowledgements_and_loses_nothing(tmp_path, broker):
    """A limit on the size of files makes every write fail, as a full disk does."""
    with Hub(tmp_path, *broker.flags) as hub:
        hub.wait_collecting()

        def fill_the_disk_and_send(numbers):
            resource.prlimit(hub.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
            publish(broker, *map(record, numbers))
            wait_until(lambda: any("cannot store" in fault for fault in hub.get("/hub")["faults"]), 60)
            assert not hub.get("/hub")["collecting"]

        fill_the_disk_and_send(range(100))
        resource.prlimit(hub.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        wait_stored(hub, 100)
        wait_until(lambda: not hub.get("/hub")["faults"], 60, "the fault to clear")
        fill_the_disk_and_send(range(100, 200))
        hub.kill()  # so only the broker can have them
        hub.start()
        wait_stored(hub, 200)
        assert [row["id"] for row in hub.exported()] == [record(number).id for number in range(200)]


class Publishers(threading.Thread):
    """Each on its own connection. Like a node, each sends a record until the broker has acknowledged it."""

    def __init__(self, broker, count):
        super().__init__(daemon=True)
        self.port, self.sent, self.finishing = broker.subscriber_port, [], threading.Event()
        self.unanswered, self.clients = {}, {}
        self.nodes = [f"pole-{number}" for number in range(count)]

    def run(self):
        number = 0
        while not self.finishing.is_set() or self.unanswered:
            number += 1
            for node in self.nodes:
                if node not in self.unanswered and not self.finishing.is_set():
                    late = timedelta(days=30 * (number % 7 == 0))
                    made = record(number, node, start=START + timedelta(seconds=10 * number) - late)
                    self.sent.append(made.id)
                    self.unanswered[node] = made.model_dump_json()
                    if node in self.clients:
                        self.clients[node].publish(f"geoat/{node}/windows", self.unanswered[node], qos=1)
            time.sleep(0.25)
            for node in self.nodes:
                self.exchange(node)
        for client in self.clients.values():
            client.disconnect()

    def exchange(self, node):
        if client := self.clients.get(node):
            if client.loop_read() != paho.MQTT_ERR_SUCCESS:
                del self.clients[node]
            return
        client = paho.Client(CallbackAPIVersion.VERSION2, node, reconnect_on_failure=False)
        client.on_publish = lambda *_: self.unanswered.pop(node)
        try:
            client.connect("127.0.0.1", self.port, keepalive=0)
        except OSError:
            return
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.clients[node] = client
        if node in self.unanswered:
            client.publish(f"geoat/{node}/windows", self.unanswered[node], qos=1)


def test_30_kills_and_broker_restarts_while_200_publishers_send(tmp_path, broker):
    chance = random.Random(14)
    # The listener without an ACL: with one, mosquitto 2.0.11 itself drops messages between start and reload.
    with Hub(tmp_path, f"--mqtt=127.0.0.1:{broker.subscriber_port}", "--parquet-every=0.1") as hub:
        hub.wait_collecting()
        (publishers := Publishers(broker, 200)).start()
        for kill in range(30):
            wait_stored(hub, hub.get("/hub")["counts"]["stored"] + 1)
            if kill % 10 == 5:
                broker.restart()
            time.sleep(chance.uniform(0, 0.6))  # to die at any step of collecting and of writing Parquet
            hub.kill()
            hub.start()
        publishers.finishing.set()
        publishers.join(120)
        assert not publishers.is_alive()
        publish(broker, last := record(0, "last"))
        wait_until(lambda: hub.api.get("/nodes/last").is_success, 120, "the last record")
        wait_until(lambda: not hub.get("/hub")["counts"]["waiting"], 120, "the inbox to empty")
        assert hub.get("/hub")["counts"]["set_aside"] == 0
        hub.stop()

    sent = Counter([*publishers.sent, last.id])
    assert len(sent) > 6000 and len({name.partition("/")[0] for name in sent}) == 201
    in_files = duckdb.sql(f"SELECT id FROM '{hub.data}/store/windows/*/*.parquet'").fetchall()
    assert Counter(name for (name,) in in_files) == sent
    counted = duckdb.sql(f"SELECT sum(windows) FROM '{hub.data}/rollups/*/*/spans.parquet'").fetchall()
    assert counted == [(len(sent),)]
