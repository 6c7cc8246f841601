"""Messages that a real broker denies, or that are too large for it."""

import pytest

from geoat_edge.core.errors import ServiceError
from geoat_edge.mqtt.check import check_broker
from tests.support.messages import event, health, ids, record, wait_connected, wait_fault
from tests.support.processes import wait_until


def oversized(number):
    return record(number, model="x" * 5000)


# With an unlimited queue, Debian's mosquitto hangs up after each denial.
@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["max_queued_messages 0"]], ids=["answers", "hangs up"])
def test_a_denied_message_is_reported_kept_and_sent_once_allowed(start_broker, publisher_for, options):
    broker = start_broker(allow=["geoat/+/windows", "geoat/+/status"], options=options)
    inbox = broker.subscribe()
    with publisher_for(broker) as publisher:
        for number in range(30):
            publisher.send(event(number), record(number))
        assert publisher.drain(30) == 30
        wait_fault(publisher, "geoat/pole-17/events (Not authorized)")
    inbox.wait_for(30)
    assert inbox.ids("events") == []
    with publisher_for(broker) as publisher:
        wait_until(lambda: publisher.delivery().refused == 30)
        broker.allow("#")
        wait_until(lambda: publisher.delivery().queued == 0 and publisher.delivery().faults == [])
    inbox.wait_for(30, "events")
    assert sorted(inbox.ids("events")) == sorted(event(number).id for number in range(30))
    assert set(inbox.ids()) == set(ids(range(30)))


def test_a_broker_that_hangs_up_on_denied_discovery_still_gets_the_records(start_broker, publisher_for):
    broker = start_broker(allow=["geoat/#"], options=["max_queued_messages 0"])
    with publisher_for(broker, home_assistant=True) as publisher:
        publisher.send(*map(record, range(30)))
        assert publisher.drain(30) == 0
        wait_fault(publisher, "homeassistant/device")


@pytest.mark.slow
def test_denied_health_is_reported_and_the_latest_follows_once_allowed(start_broker, publisher_for):
    broker = start_broker(allow=["geoat/+/status"])
    inbox = broker.subscribe()
    with publisher_for(broker) as publisher:
        publisher.take_health(health(windows=1))
        wait_fault(publisher, "geoat/pole-17/health")
        publisher.take_health(health(windows=2))
        broker.allow("#")
        wait_until(lambda: publisher.delivery().faults == [])
    assert inbox.wait_for(1, "health")[-1]["windows"] == 2


def test_no_subscribers_is_a_success(broker, publisher_for):
    with publisher_for(broker) as publisher:
        publisher.send(record(0))
        assert publisher.drain(30) == 0 and publisher.delivery().faults == []


def test_mqtt_3_1_1_hides_a_denial_so_it_is_only_used_when_asked_for(start_broker, publisher_for):
    broker = start_broker(allow=["geoat/+/status"])
    with publisher_for(broker, mqtt_version="3.1.1") as publisher:
        publisher.send(record(0))
        assert publisher.drain(30) == 0
    with publisher_for(broker) as publisher:
        publisher.send(record(1))
        assert publisher.drain(30) >= 1
    assert [line.split("(")[1][:2] for line in broker.log.splitlines() if " as geoat-" in line] == [
        "p2",
        "p5",
    ]


@pytest.mark.parametrize(
    ("limit", "version"),
    [("max_packet_size", "5"), ("message_size_limit", "5"), ("max_packet_size", "3.1.1")],
)
@pytest.mark.slow
def test_an_oversized_message_is_kept_and_blocks_nothing(start_broker, publisher_for, limit, version):
    broker = start_broker(options=[f"{limit} 2000"])
    inbox = broker.subscribe()
    with publisher_for(broker, mqtt_version=version) as publisher:
        wait_connected(publisher)
        publisher.send(record(0), oversized(1), *map(record, range(2, 50)))
        wait_until(lambda: set(inbox.ids()) == set(ids([0, *range(2, 50)])))
        wait_fault(publisher, "raise its size limit")
        wait_until(lambda: publisher.delivery().queued == 1)
        broker.options.clear()
        broker.restart()
        wait_until(lambda: publisher.delivery().queued == 0)
    wait_until(lambda: record(1).id in inbox.ids())


def test_the_check_names_a_denial_and_leaves_a_running_node_connected(
    start_broker, settings_for, publisher_for
):
    broker = start_broker(allow=["geoat/+/status"])
    inbox = broker.subscribe()
    with publisher_for(broker):
        wait_until(lambda: inbox.texts("status"))
        with pytest.raises(ServiceError, match="allow geoat/pole-17/# in its ACL"):
            check_broker(settings_for(broker))
        assert inbox.texts("status") == ["online"]
