"""Alerts go first and bulk last, also after a restart and at the outbox's limit."""

import random

from geoat_edge.mqtt.connection import Outgoing
from tests.mqtt.alerts import alert
from tests.support.messages import record
from tests.support.processes import wait_until


def clip(number, size=60_000):
    return Outgoing("geoat/pole-17/clips", random.Random(number).randbytes(size))


def kinds(inbox):
    return [m.topic.split("/")[2] for m in inbox.messages if not m.topic.endswith("status")]


def test_after_a_restart_alerts_go_first_in_their_order_and_bulk_goes_last(broker, publisher_for):
    inbox, alerts = broker.subscribe(), [alert(0), alert(0, "end"), alert(1)]
    broker.stop()
    with publisher_for(broker) as publisher:
        publisher.outbox.put([clip(number) for number in range(20)])
        publisher.send(*map(record, range(1200)), *alerts[:2])
    with publisher_for(broker) as publisher:
        publisher.send(alerts[2])
        broker.start()
        assert publisher.drain(30) == 0
    wait_until(lambda: len(kinds(inbox)) == 1223)
    assert kinds(inbox) == ["alerts"] * 3 + ["windows"] * 1200 + ["clips"] * 20
    assert inbox.ids("alerts") == [message.id for message in alerts]
    assert [m.payload for m in inbox.messages if m.topic.endswith("clips")] == [
        clip(n).payload for n in range(20)
    ]


def test_a_live_record_waits_behind_one_bulk_message_at_most(broker, publisher_for):
    inbox = broker.subscribe()
    with publisher_for(broker) as publisher:
        publisher.outbox.put([clip(0)])
        wait_until(lambda: kinds(inbox) and not publisher.delivery().queued)
        broker.hang()
        publisher.outbox.put([clip(number) for number in range(10)])
        publisher.send(record(0))
        broker.resume()
        wait_until(lambda: len(kinds(inbox)) == 12)
    assert kinds(inbox).index("windows") <= 2


def test_a_full_outbox_drops_bulk_first_and_alerts_last(broker, publisher_for):
    inbox = broker.subscribe()
    broker.stop()
    with publisher_for(broker, outbox_mb=0.3) as publisher:
        publisher.send(alert(0), *map(record, range(100)))
        publisher.outbox.put([clip(number) for number in range(10)])
        wait_until(lambda: publisher.delivery().dropped)
        assert publisher.delivery().dropped < 10
        publisher.send(*map(record, range(100, 1000)))
        wait_until(lambda: publisher.delivery().dropped > 100)
        broker.start()
        wait_until(lambda: record(999).id in inbox.ids())
        assert publisher.drain(30) == 0
    assert kinds(inbox)[0] == "alerts" and set(kinds(inbox)[1:]) == {"windows"}
