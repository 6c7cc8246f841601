"""Brokers with quotas, pinned client ids, ALPN or no retained messages."""

import json
import math

import pytest

from geoat_edge.core.errors import ServiceError
from geoat_edge.mqtt import pace, sender
from geoat_edge.mqtt.check import SecondClientRefused, check_broker
from geoat_edge.sinks.broker import ReplayBrokerSink
from tests.support.cloud_broker import CloudBroker
from tests.support.messages import event, health, ids, record, wait_connected, wait_fault
from tests.support.processes import wait_until


def accepted_ids(broker):
    return [json.loads(payload)["id"] for topic, payload in broker.accepted if topic.endswith("/windows")]


@pytest.mark.slow
@pytest.mark.parametrize("bucket", [False, True], ids=["each second", "bucket"])
def test_a_backlog_passes_a_quota_with_under_5_percent_sent_twice(publisher_for, bucket):
    with CloudBroker(per_s=1000, bucket=bucket) as broker, publisher_for(broker) as publisher:
        publisher.send(*map(record, range(4000)))
        assert publisher.drain(30) == 0
        assert publisher.delivery().faults == []
    assert sorted(accepted_ids(broker)) == sorted(ids(range(4000)))
    assert broker.sent < 1.05 * 4000


@pytest.mark.slow
@pytest.mark.parametrize("excess", ["disconnect", "close", "ignore"])
def test_a_broker_that_drops_a_fast_sender_slows_it_too(publisher_for, monkeypatch, excess):
    monkeypatch.setattr(sender, "ANSWER_TIMEOUT_S", 1)
    with CloudBroker(per_s=300, excess=excess) as broker, publisher_for(broker) as publisher:
        publisher.send(*map(record, range(1200)))
        assert publisher.drain(30) == 0
        assert publisher.client._sender._pace._per_s < math.inf
    assert set(accepted_ids(broker)) == set(ids(range(1200)))


def test_a_fast_broker_is_never_paced_and_a_lifted_quota_is_soon_forgotten(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(pace, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    paced = pace.Pace()

    def seconds_for(count):
        began = now[0]
        for _ in range(count):
            now[0] += paced.wait_s()
            paced.sent()
            paced.accepted()
        return now[0] - began

    assert seconds_for(100) == 0
    paced.connection_lost(with_messages_in_flight=True)
    assert seconds_for(10_000) == pace.PAUSE_S
    paced = pace.Pace()
    seconds_for(100)
    paced.slow_down()
    assert 2 < seconds_for(100) < 2.5
    assert seconds_for(60_000) < 30


@pytest.mark.slow
def test_a_topic_that_is_always_over_quota_holds_up_no_other(publisher_for, monkeypatch):
    monkeypatch.setattr(pace, "PAUSE_S", 0.05)
    monkeypatch.setattr(sender, "MOST_SLOW_DOWNS", 2)
    with CloudBroker() as broker, publisher_for(broker) as publisher:
        broker.over_quota.add("geoat/pole-17/events")
        publisher.send(*map(record, range(100)), event(0), event(1), record(100))
        wait_fault(publisher, "events (Quota exceeded)")
        wait_until(lambda: len(accepted_ids(broker)) == 101)
        broker.over_quota.clear()
        wait_until(lambda: publisher.delivery().queued == 0 and publisher.delivery().faults == [])


def test_doctor_replay_and_the_node_all_use_a_pinned_id_and_alpn(publisher_for, settings_for, tmp_path):
    with CloudBroker(client_id="thing:17", alpn="x-amzn-mqtt-ca", folder=tmp_path) as broker:
        right = {"mqtt_client_id": "thing:17", "mqtt_alpn": "x-amzn-mqtt-ca"}
        for missing, advice in {"mqtt_client_id": "--mqtt-client-id", "mqtt_alpn": "handshake"}.items():
            with pytest.raises(ServiceError, match=advice):
                check_broker(settings_for(broker, **right | {missing: None}))
        assert "as thing:17" in check_broker(settings_for(broker, **right))
        with ReplayBrokerSink(settings_for(broker, **right)) as replay:
            replay.send(record(0))
        with publisher_for(broker, **right) as publisher:
            publisher.send(record(1))
            assert publisher.drain(30) == 0
            with pytest.raises(SecondClientRefused, match="stop the node"):
                check_broker(settings_for(broker, **right))
    assert accepted_ids(broker) == ids([0, 1])


def test_neither_doctor_nor_replay_evicts_the_node_whose_id_they_are_given(
    broker, publisher_for, settings_for, tmp_path
):
    inbox = broker.subscribe()
    settings = settings_for(broker, mqtt_client_id="thing", state_dir=tmp_path / "another user's")
    with publisher_for(broker, mqtt_client_id="thing") as publisher:
        wait_connected(publisher)
        check_broker(settings)
        with ReplayBrokerSink(settings) as replay:
            replay.send(record(0))
        inbox.wait_for(1)
        assert inbox.texts("status") == ["online"]
    assert broker.log.count(" as thing ") == 1 and broker.log.count(" as thing-") == 2


@pytest.mark.parametrize(
    "options", [{}, {"mqtt_version": "3.1.1", "mqtt_no_retain": True}], ids=["5", "3.1.1"]
)
def test_a_broker_without_retained_messages_gets_everything(
    start_broker, publisher_for, settings_for, options
):
    broker = start_broker(options=["retain_available false"])
    inbox = broker.subscribe()
    assert "retains no messages" in check_broker(settings_for(broker, **options))
    with publisher_for(broker, home_assistant=True, **options) as publisher:
        publisher.send(record(0))
        publisher.take_health(health())
        for topic in ("windows", "health", "config"):
            inbox.wait_for(1, topic)
        assert publisher.delivery().faults == []
        inbox.client.publish("homeassistant/status", "online", qos=1)
        wait_until(lambda: inbox.texts("pole-17/status") == ["online", "online"])


def test_doctor_fails_where_the_node_could_not_connect(start_broker, settings_for):
    broker = start_broker(options=["retain_available false"])
    with pytest.raises(ServiceError, match="--mqtt-no-retain"):
        check_broker(settings_for(broker, mqtt_version="3.1.1"))
