"""Subscribers on the shared connection, against a real broker."""

import pytest

from geoat_edge.core.faults import FaultRegister
from geoat_edge.mqtt.client import Client
from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.mqtt.settings import BrokerSettings
from tests.support.messages import ids, record
from tests.support.processes import wait_until


def collector(broker, **changes):
    client = Client(
        BrokerSettings(**broker.settings | changes), "collector", FaultRegister(), persistent=True
    )
    return client, client.subscribe("geoat/+/windows", "geoat/+/events")


def receive(subscription, count):
    messages = []
    wait_until(lambda: messages.extend(subscription.receive(0.1)) or len(messages) >= count)
    return messages


def numbers(messages):
    return [int(message.payload) for message in messages]


def publish(broker, values):
    sender = broker.subscribe("nothing")
    for sent in [sender.client.publish("geoat/a/windows", str(value), qos=1) for value in values]:
        sent.wait_for_publish(30)


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_what_was_not_acknowledged_or_came_meanwhile_reaches_the_next_process(broker, version):
    client, inbox = collector(broker, mqtt_version=version)
    with client:
        assert inbox.subscribed.wait(30)
        publish(broker, range(10))
        messages = receive(inbox, 10)
        inbox.acknowledge(messages[:4] + messages[6:])
    publish(broker, [10])
    broker.restart()
    client, inbox = collector(broker, mqtt_version=version)
    with client:
        assert numbers(receive(inbox, 7)) == list(range(4, 11))


def test_a_batch_can_be_far_larger_than_the_brokers_own_window(broker):
    client, inbox = collector(broker)
    with client:
        assert inbox.subscribed.wait(30)
        publish(broker, range(1000))
        assert numbers(receive(inbox, 1000)) == list(range(1000))


def test_a_late_acknowledgement_does_not_count_for_a_message_of_the_next_connection(broker):
    client, inbox = collector(broker)
    with client:
        assert inbox.subscribed.wait(30)
        publish(broker, [0])
        old = receive(inbox, 1)
        inbox.subscribed.clear()
        broker.kill()  # it forgets the session, and counts packets from the start
        broker.start()
        assert inbox.subscribed.wait(30)
        publish(broker, [1])
        assert receive(inbox, 1)[0].receipt.packet == old[0].receipt.packet
        inbox.acknowledge(old)
    client, inbox = collector(broker)
    with client:
        assert numbers(receive(inbox, 1)) == [1]


def test_a_sink_subscribes_on_the_nodes_connection_and_cannot_hold_up_its_records(broker, publisher_for):
    outside = broker.subscribe("geoat/+/windows")
    with publisher_for(broker) as publisher:
        orders, unread = publisher.client.subscribe("orders/#"), publisher.client.subscribe("#", qos=0)
        assert orders.subscribed.wait(30) and unread.subscribed.wait(30)
        publisher.client.post(Outgoing("orders/1", b"\x00\xff", retain=True))
        assert receive(orders, 1)[0][:2] == ("orders/1", b"\x00\xff")
        publisher.send(*map(record, range(50)))
        outside.wait_for(50)
    assert outside.ids() == ids(range(50))
    assert broker.log.count(" as geoat-") == 1
    orders.receive()
    assert orders.receive() == []
