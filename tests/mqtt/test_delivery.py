"""Outages of a real broker, with every record accounted for by id."""

import threading
import time

import psutil
import pytest

from geoat_edge.mqtt import connection, sender
from geoat_edge.mqtt.connection import Connection
from tests.support.messages import event, health, ids, record, wait_connected, wait_fault
from tests.support.processes import wait_until


def test_records_events_health_and_status_reach_their_topics(broker, publisher_for):
    inbox = broker.subscribe()
    with publisher_for(broker) as publisher:
        publisher.send(record(0), event(0))
        publisher.take_health(health())
        assert publisher.drain(30) == 0
        inbox.wait_for(1, "health")
    wait_until(lambda: inbox.texts("geoat/pole-17/status") == ["online", "offline"])
    assert inbox.texts("geoat/pole-17/windows") == [record(0).model_dump_json()]
    assert inbox.texts("geoat/pole-17/events") == [event(0).model_dump_json()]

    latecomer = broker.subscribe()
    wait_until(lambda: len(latecomer.messages) == 2)
    assert {m.topic for m in latecomer.messages} == {"geoat/pole-17/status", "geoat/pole-17/health"}
    assert latecomer.texts("status") == ["offline"]


def test_a_broker_that_is_down_at_boot_gets_everything_once_and_in_order(broker, publisher_for):
    inbox = broker.subscribe()
    broker.stop()
    with publisher_for(broker) as publisher:
        for number in range(50):
            publisher.send(record(number))
        wait_fault(publisher, "nothing listens there")
        assert publisher.delivery().queued == 50
        broker.start()
        assert publisher.drain(30) == 0
        assert publisher.delivery().faults == []
    inbox.wait_for(50)
    assert inbox.ids() == ids(range(50))


def test_the_backlog_survives_a_restart_and_is_not_sent_twice(broker, publisher_for):
    inbox = broker.subscribe()
    broker.stop()
    with publisher_for(broker) as publisher:
        publisher.send(*map(record, range(1200)))
    broker.start()
    for number in (1200, 1201):
        with publisher_for(broker) as publisher:
            assert publisher.drain(30) == 0
            publisher.send(record(number))
            assert publisher.drain(30) == 0
    inbox.wait_for(1202)
    assert inbox.ids() == ids(range(1202))


@pytest.mark.slow
def test_more_messages_than_pahos_queue_holds_all_arrive(broker, publisher_for):
    broker.stop()
    with publisher_for(broker) as publisher:
        publisher.send(*[record(0)] * 66_000)
        assert publisher.delivery().queued == 66_000
        broker.start()
        assert publisher.drain(60) == 0
        assert publisher.delivery().dropped == 0


def test_a_live_record_overtakes_the_backlog(broker, publisher_for):
    inbox = broker.subscribe()
    broker.stop()
    with publisher_for(broker) as publisher:
        publisher.send(*map(record, range(6000)))
        broker.start()
        wait_connected(publisher)
        broker.hang()
        sent_before = 6000 - publisher.delivery().queued
        publisher.send(record(6000))
        broker.resume()
        inbox.wait_for(6001)
    assert inbox.ids().index(record(6000).id) < sent_before + 50 < 6000


def test_only_the_latest_health_is_kept_through_an_outage(broker, publisher_for):
    inbox = broker.subscribe()
    broker.stop()
    with publisher_for(broker) as publisher:
        for windows in range(5):
            publisher.take_health(health(windows=windows))
        assert publisher.delivery().queued == 0
        broker.start()
        assert [message["windows"] for message in inbox.wait_for(1, "health")] == [4]


def test_what_a_crashed_broker_never_acknowledged_is_sent_again(broker, publisher_for):
    inbox = broker.subscribe()
    broker.restart()
    with publisher_for(broker) as publisher:
        wait_connected(publisher)
        broker.hang()
        publisher.send(*map(record, range(30)))
        broker.kill()
        broker.start()
        assert publisher.drain(30) == 0
        inbox.wait_for(30)
    assert inbox.ids() == ids(range(30))


@pytest.mark.parametrize(
    ("options", "kept"), [([], [2]), (["autosave_on_changes true", "autosave_interval 1"], [0, 2])]
)
def test_an_acknowledged_record_outlives_a_crash_only_on_a_broker_that_saves(
    start_broker, publisher_for, options, kept
):
    broker = start_broker(options=options)
    inbox = broker.subscribe("+/+/windows")
    inbox.close()
    broker.restart()
    with publisher_for(broker) as publisher:
        # By the answer to a later message, the broker has had its turn to save.
        for message in (record(0), event(1)):
            publisher.send(message)
            assert publisher.drain(30) == 0
        broker.kill()
        broker.start()
        inbox.open()
        publisher.send(record(2))
        wait_until(lambda: record(2).id in inbox.ids())
    assert inbox.ids() == ids(kept)


@pytest.mark.slow
def test_a_dead_link_is_noticed_before_keepalive_would(broker, publisher_for, monkeypatch):
    monkeypatch.setattr(sender, "ANSWER_TIMEOUT_S", 1)
    inbox = broker.subscribe()
    with publisher_for(broker) as publisher:
        wait_connected(publisher)
        broker.hang()
        publisher.send(record(0))
        wait_until(lambda: "stopped answering" in str(publisher.delivery().faults), timeout=20)
        assert publisher.drain(0.2) == 1
        broker.resume()
        assert publisher.drain(30) == 0
        publisher.send(record(1))
        wait_until(lambda: set(inbox.ids()) == set(ids([0, 1])))
        assert inbox.texts("status")[-1] == "online"


@pytest.mark.parametrize("connected_first", [True, False])
def test_a_hung_broker_delays_neither_sending_nor_closing(broker, publisher_for, connected_first):
    inbox = broker.subscribe()
    if not connected_first:
        broker.hang()
    with publisher_for(broker) as publisher:
        if connected_first:
            wait_until(lambda: inbox.texts("status"))
            broker.hang()
        began = time.monotonic()
        publisher.send(*map(record, range(100)))
    assert time.monotonic() - began < connection.CONNECT_TIMEOUT_S / 2
    broker.resume()
    wait_until(lambda: inbox.texts("status")[-1:] == ["offline"])
    with publisher_for(broker):
        wait_until(lambda: set(inbox.ids()) == set(ids(range(100))))


def test_an_exception_on_the_network_thread_does_not_end_delivery(broker, publisher_for, monkeypatch):
    real, failures = Connection.publish, [RuntimeError("a bug")]

    def publish(self, message):
        if failures:
            raise failures.pop()
        return real(self, message)

    monkeypatch.setattr(Connection, "publish", publish)
    with publisher_for(broker) as publisher:
        publisher.send(record(0))
        assert publisher.drain(30) == 0
    assert not failures


def test_two_nodes_with_one_name_are_reported_and_still_deliver(broker, publisher_for, tmp_path):
    with publisher_for(broker) as first, publisher_for(broker, state_dir=tmp_path / "other") as second:
        wait_fault(first, "another node named pole-17")
        first.send(record(0))
        second.send(record(1))
        assert (first.drain(30), second.drain(30)) == (0, 0)


@pytest.mark.slow
def test_reconnecting_leaks_no_threads_or_sockets(broker, publisher_for):
    def usage():
        return threading.active_count(), psutil.Process().num_fds()

    before = usage()
    with publisher_for(broker) as publisher:
        for number in range(8):
            broker.restart()
            publisher.send(record(number))
            assert publisher.drain(30) == 0
        # The outbox and its log, the connection, the pair that wakes it, and the claim on its id.
        assert usage()[0] <= before[0] + 2 and usage()[1] <= before[1] + 6
    wait_until(lambda: all(now <= then for now, then in zip(usage(), before, strict=True)))


def test_pauses_grow_with_jitter_and_leave_time_to_recover_in_30_s(broker, publisher_for, monkeypatch):
    monkeypatch.undo()
    broker.stop()
    pauses, retrying = [], publisher_for(broker).client
    stop = retrying._stop
    monkeypatch.setattr(stop, "wait", lambda pause: pauses.append(pause) or len(pauses) < 50 or stop.set())
    retrying._keep_connected()
    assert pauses[0] < 1 and min(pauses[10:]) > 5 and len(set(pauses)) == 50
    assert max(pauses) + connection.CONNECT_TIMEOUT_S < 30
