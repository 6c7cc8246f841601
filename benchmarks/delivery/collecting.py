"""A persistent subscriber takes what the broker kept for it, and acknowledges it in batches."""

import subprocess
import time

from geoat_edge.core.faults import FaultRegister
from geoat_edge.mqtt.client import Client
from geoat_edge.mqtt.settings import BrokerSettings
from tests.support.broker import Mosquitto
from tests.support.messages import record

COUNT = 50_000


def collector(broker):
    client = Client(BrokerSettings(**broker.settings), "collector", FaultRegister(), persistent=True)
    return client, client.subscribe("geoat/+/windows")


def main(folder):
    with Mosquitto(folder / "broker") as broker:
        client, inbox = collector(broker)
        with client:
            inbox.subscribed.wait(30)
        lines = "".join(f"{record(number).model_dump_json()}\n" for number in range(COUNT))
        publish = f"mosquitto_pub -h 127.0.0.1 -p {broker.subscriber_port} -q 1 -t geoat/pole-17/windows -l"
        subprocess.run(publish.split(), input=lines, text=True, check=True)
        client, inbox = collector(broker)
        wall, cpu, received = time.perf_counter(), time.process_time(), 0
        with client:
            while received < COUNT and (batch := inbox.receive(30)):
                inbox.acknowledge(batch)
                received += len(batch)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print("| received | a second | a second of CPU |\n|--:|--:|--:|")
    print(f"| {received:,} | {received / wall:,.0f} | {received / cpu:,.0f} |")
