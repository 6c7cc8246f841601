"""The hub's side, in this process, with nodes whose messages the test makes."""

import itertools
import json
import time
from datetime import datetime, timezone

import paho.mqtt.client as paho
import pytest
from paho.mqtt.enums import CallbackAPIVersion

from geoat_edge.core.errors import GeoatError, UsageError
from geoat_edge.core.messages import Fault, Orders, Tag
from geoat_edge.fleet.orders import OTHERS_APPLY, File, OrderedMap, OrderedModel, read_order, verify_order
from geoat_hub.fleet import dispatch, files, rollouts, wishes
from geoat_hub.fleet.commands import check_refusals
from geoat_hub.fleet.dispatch import Dispatcher
from geoat_hub.fleet.figures import Change, Figures, objection
from geoat_hub.fleet.keyring import Keyring
from geoat_hub.fleet.overview import log_rows, node_rows
from tests.fleet.support import documented_broker
from tests.hub.support import feed, open_hub
from tests.support.messages import MODEL, health, record
from tests.support.processes import wait_until
from tests.support.tiny_map import write_places

FILE = File(sha256="0" * 64, size=1)
NEW = OrderedModel(name="new", labels=["Tram"], files={"bundle.json": FILE})


class Fleet:
    """Stands in for the hub's broker, and for nodes that obey."""

    def __init__(self, folder, count):
        self.hub, self.names = open_hub(folder), [f"pole-{number}" for number in range(count)]
        self.hub.broker, self.hub.hearing_since = self, time.time()
        self.key, self.orders, self.posts = Keyring(self.hub.folder).present().public, {}, 0
        self.numbers, self.started = itertools.count(), time.time() - 5000
        self.round()

    def post(self, message):
        self.posts += 1
        self.orders[message.topic.split("/")[1]] = read_order(verify_order(message.payload, self.key).text)

    def having(self):
        return [name for name, order in self.orders.items() if order.model]

    def round(self, tags=lambda is_new: 1, unwell=dict, names=None):
        """Each node reports and sends three windows; then a hub that has just started does its work."""
        messages = []
        for name in self.names if names is None else names:
            order, now = self.orders.get(name), datetime.now(timezone.utc)
            serial, is_new = order and order.serial, bool(order and order.model)
            model, orders = (
                "new" if is_new else MODEL,
                Orders(key=self.key.id, received=serial, in_force=serial),
            )
            fields = {"time": now, "model": model, "orders": orders, "uptime_s": time.time() - self.started}
            messages.append(health(name, **fields | (unwell() if is_new else {})))
            heard = [Tag(label="Tram", score=0.9)] * tags(is_new)
            messages += [
                record(next(self.numbers), name, start=now, model=model, tags=heard) for _ in range(3)
            ]
        feed(self.hub, *messages)
        Dispatcher(self.hub).issue(keys := Keyring(self.hub.folder).all())
        rollouts.Steward(self.hub).step()
        Dispatcher(self.hub).issue(keys)

    def roll_out(self, what=NEW):
        rollouts.start(self.hub, "ann", "pole-*", what, rollouts.Plan(watch=0.5))
        self.round()

    @property
    def last_entry(self):
        return log_rows(self.hub, 1)[0]["text"]


def test_orders_add_up_by_pattern_and_reach_a_node_that_comes_later(tmp_path):
    fleet = Fleet(tmp_path, 1)
    wishes.order_settings(fleet.hub, "ann", "*", {"threshold": {"Siren": 0.7}, "withhold": ["Speech"]})
    wishes.order_settings(
        fleet.hub, "bo", "bus-*, tram-1", {"threshold": {"siren": 0.8}, "withhold": ["Music"]}
    )
    third = wishes.order_settings(fleet.hub, "bo", "bus-2", {"bands": True}, ["withhold"])
    fleet.round(names=["pole-0", "bus-1", "bus-2"])
    assert {name: order.settings.model_dump(exclude_none=True) for name, order in fleet.orders.items()} == {
        "pole-0": {"threshold": {"Siren": 0.7}, "withhold": ["Speech"]},
        "bus-1": {"threshold": {"siren": 0.8}, "withhold": ["Speech", "Music"]},
        "bus-2": {"threshold": {"siren": 0.8}, "bands": True},
    }
    fleet.round(names=["pole-0", "bus-1"])
    assert [(row["node"], row["state"]) for row in node_rows(fleet.hub, "bus-*")] == [
        ("bus-2", "behind"),
        ("bus-1", "caught up"),
    ]
    serial = fleet.orders["bus-1"].serial
    wishes.withdraw(fleet.hub, "ann", third)
    fleet.round(names=[])
    assert fleet.orders["bus-2"].settings == fleet.orders["bus-1"].settings
    assert fleet.orders["bus-2"].serial > fleet.orders["bus-1"].serial == serial
    assert [entry["who"] for entry in log_rows(fleet.hub, 9)] == ["ann", "bo", "bo", "ann"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"mqtt": "x"}, "mqtt"),
        ({"threshold": {"Siren": 7}}, "less than or equal to 1"),
        ({}, "nothing to order"),
        ({"rules": '[[rule]]\nname = "a"\nlabel = "Music"'}, "the rule file, line 3"),
        ({"rules": '[[rule]]\nname = "a"\nlabels = ["speech"]'}, "withheld"),
    ],
)
def test_a_wrong_order_is_not_written(tmp_path, changes, cause):
    hub = Fleet(tmp_path, 1).hub
    wishes.order_settings(hub, "ann", "*", {"withhold": ["Speech"]})
    with pytest.raises(UsageError, match=cause):
        wishes.order_settings(hub, "ann", "*", changes)
    assert len(log_rows(hub, 9)) == 1


@pytest.mark.parametrize(
    "typo",
    [
        {"threshold": {"Sirne": 0.7}},
        {"withhold": ["Sirne"]},
        {"rules": '[[rule]]\nname = "a"\nlabels = ["Sirne"]'},
    ],
)
def test_a_class_that_no_node_has_is_refused_before_it_is_ordered(tmp_path, typo):
    fleet = Fleet(tmp_path, 0)
    for name, classes in (("pole-1", ["Siren"]), ("pole-2", ["Music"]), ("old", None)):
        feed(fleet.hub, health(name, orders=Orders(key=fleet.key.id, classes=classes)))
    with pytest.raises(UsageError, match=r"no class 'Sirne'.* Siren, Music"):
        wishes.order_settings(fleet.hub, "ann", "pole-*", typo)
    assert log_rows(fleet.hub, 9) == []
    rollouts.start(fleet.hub, "ann", "pole-*", NEW, rollouts.Plan())
    wishes.order_settings(fleet.hub, "ann", "pole-*", {"threshold": {"siren": 0.7, "Tram": 0.2}})
    for unknown in ("old", "bus-*"):  # only the node can tell
        wishes.order_settings(fleet.hub, "ann", unknown, typo)


def test_stages_that_no_node_can_take_are_refused_and_hold_up_no_later_roll_out(tmp_path):
    fleet = Fleet(tmp_path, 2)
    serial = fleet.orders["pole-0"].serial
    refusing = Orders(key=fleet.key.id, received=serial, refused="settings: no")
    feed(fleet.hub, health("pole-0", time=datetime.now(timezone.utc), orders=refusing), health("bus-1"))
    feed(fleet.hub, health("tram-1", orders=Orders(key=fleet.key.id, pinned=True)))
    causes = {"ploe-*": "no node", "bus-1": "hub's key", "tram-1": "its config", "pole-0": "roll that back"}
    for pattern, cause in causes.items():
        with pytest.raises(UsageError, match=cause):
            rollouts.start(fleet.hub, "ann", pattern, NEW, rollouts.Plan())
    rollouts.start(fleet.hub, "ann", "car-*", NEW, rollouts.Plan(at_once=True))
    fleet.roll_out()
    assert len(fleet.having()) == 1


def test_a_roll_out_whose_nodes_stay_off_ends_after_a_day(tmp_path):
    fleet = Fleet(tmp_path, 1)
    feed(fleet.hub, ("geoat/pole-0/status", b"offline"))
    rollouts.start(fleet.hub, "ann", "*", NEW, rollouts.Plan())
    fleet.hub.database.write("UPDATE fleet_rollouts SET stage_since = stage_since - 90000")
    fleet.round(names=[])
    assert "waiting for a node" in log_rows(fleet.hub, 1)[0]["progress"]  # the hub has only just begun
    fleet.hub.hearing_since -= 90_000
    fleet.round(names=[])
    assert "for a day, no node" in fleet.last_entry


def test_set_blames_its_own_order_only_for_a_new_refusal_of_settings():
    def rows(refused):
        return [{"node": "pole-1", "refused": refused}]

    typo = rows("settings: no class 'Lwo'")
    with pytest.raises(GeoatError, match="rollback 2"):
        check_refusals(2, rows(None), typo)
    with pytest.raises(GeoatError, match="an earlier order holds it up on pole-1"):
        check_refusals(2, typo, typo)
    check_refusals(2, *[rows(f"settings: no class 'Lwo'; without 'Lwo', {OTHERS_APPLY}")] * 2)
    check_refusals(2, typo, rows("model: this node's config names its model"))


@pytest.mark.slow
def test_a_roll_out_leaves_the_hub_room_for_its_records(tmp_path, monkeypatch):
    hub, extract = open_hub(tmp_path), write_places(tmp_path / "a.osm", {(45, -30): ["railway=tram"]})
    monkeypatch.setattr(files, "SPARE_BYTES", 10**18)
    with pytest.raises(UsageError, match="MB free"):
        files.keep_map(hub, extract)
    assert not list(files.folder_of(hub, "files").iterdir())


def test_an_order_is_repeated_until_the_node_has_it(tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "RESEND_S", (0, 0))
    fleet = Fleet(tmp_path, 1)
    dispatcher, keys, before = Dispatcher(fleet.hub), Keyring(fleet.hub.folder).all(), fleet.posts
    dispatcher.issue(keys)
    dispatcher.issue(keys)
    fleet.round()
    dispatcher.issue(keys)
    assert fleet.posts == before + 2


def test_a_hub_that_has_lost_its_log_leaves_its_nodes_as_they_are(tmp_path):
    fleet = Fleet(tmp_path, 0)
    feed(fleet.hub, health(orders=Orders(key=fleet.key.id, received=5, in_force=5)))
    fleet.round()
    assert fleet.orders == {}


@pytest.mark.slow
def test_a_good_model_goes_through_three_stages_and_then_to_a_node_that_was_off(tmp_path):
    fleet = Fleet(tmp_path, 21)
    feed(fleet.hub, ("geoat/pole-20/status", b"offline"))
    fleet.roll_out()
    with pytest.raises(UsageError, match="still rolling out"):
        fleet.roll_out()
    counts = [len(fleet.having())]
    for _ in range(3):
        fleet.round(names=fleet.names[:20])
        counts.append(len(fleet.having()))
    assert counts == [3, 5, 20, 21] and "passed every stage" in fleet.last_entry
    wishes.withdraw(fleet.hub, "ann")
    fleet.round(names=[])
    assert fleet.having() == []


def _fault(code):
    return lambda: {"fault_details": [Fault(code=code, since=datetime.now(timezone.utc), text="it is bad")]}


@pytest.mark.parametrize(
    ("ill", "reason"),
    [
        ({"tags": lambda is_new: 0 if is_new else 1}, "0 tags in 9 windows"),
        ({"tags": lambda is_new: 9 if is_new else 1}, "81 tags in 9 windows"),
        ({"unwell": lambda: {"latency_ms": 4000}}, "latency of 4000 ms"),
        ({"unwell": _fault("model.update")}, "new fault (it is bad)"),
        ({"unwell": lambda: {"orders": Orders(key="", received=2**52, refused="no room")}}, "refused it"),
    ],
)
def test_a_bad_first_stage_is_rolled_back(tmp_path, ill, reason):
    fleet = Fleet(tmp_path, 6)
    fleet.roll_out()
    fleet.round(**ill)
    assert "stopped at stage 1" in fleet.last_entry and reason in fleet.last_entry
    fleet.round(names=[])
    assert [entry["state"] for entry in log_rows(fleet.hub, 9)][-1] == "stopped"


@pytest.mark.slow
def test_nodes_that_keep_restarting_or_fall_silent_stop_it(tmp_path):
    fleet = Fleet(tmp_path, 2)
    fleet.roll_out()
    for later_s in (10, 20, 30):
        restarted = {"time": datetime.fromtimestamp(time.time() + later_s, timezone.utc), "uptime_s": 1}
        fleet.round(tags=lambda is_new: 1, unwell=lambda: restarted | {"model": "x"})  # noqa: B023
    assert "keeps restarting" in fleet.last_entry
    fleet.roll_out()
    fleet.hub.database.write("UPDATE nodes SET last_seen = last_seen - 1000")
    fleet.round(names=[])
    assert "stage 1" in fleet.last_entry and "silent" not in fleet.last_entry  # the hub has only just begun
    fleet.hub.hearing_since -= 1000
    fleet.round(names=[])
    assert "fallen silent" in fleet.last_entry


@pytest.mark.slow
def test_a_city_that_falls_quiet_neither_stops_a_model_nor_lets_it_pass(tmp_path):
    fleet = Fleet(tmp_path, 6)
    fleet.roll_out()
    fleet.round(tags=lambda is_new: 0, unwell=_fault("gps.no_fix"))
    assert len(fleet.having()) == 3 and "yet to hear" in log_rows(fleet.hub, 9)[-1]["progress"]
    fleet.round()
    assert len(fleet.having()) == 6


def test_a_node_without_a_past_is_compared_with_the_others_and_a_map_by_its_context():
    steady = Change(Figures(90, 90), Figures(90, 90))
    assert "0 tags" in objection([Change(Figures(), Figures(90, 0))], [steady], is_map=False)
    assert not objection([Change(Figures(), Figures(90, 70))], [steady], is_map=False)
    before = Figures(90, 90, 90, 90)
    assert "context for 50%" in objection([Change(before, Figures(90, 90, 90, 45))], [], is_map=True)
    assert not objection([Change(before, Figures(90, 90, 90, 85))], [], is_map=True)


def test_a_model_without_a_withheld_class_is_not_sent_but_a_map_is(tmp_path):
    fleet = Fleet(tmp_path, 2)
    wishes.order_settings(fleet.hub, "ann", "pole-1", {"withhold": ["Speech"]})
    with pytest.raises(UsageError, match="withholds 'Speech'"):
        fleet.roll_out()
    fleet.roll_out(OrderedMap(name="town", **dict(FILE)))
    assert sum(bool(order.map) for order in fleet.orders.values()) == 1


def test_the_documented_acl_keeps_a_node_from_writing_orders_and_from_other_nodes_topics(tmp_path):
    with documented_broker(tmp_path) as broker:
        verdicts, client = [], paho.Client(CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)
        client.on_publish = lambda _c, _u, _m, verdict, _p: verdicts.append(verdict.is_failure)
        client.username_pw_set("pole-1")
        client.connect("127.0.0.1", broker.port)
        client.loop_start()
        for topic in ("pole-1/orders", "pole-1/pieces", "pole-2/orders", "pole-2/health", "pole-1/requests"):
            client.publish(f"geoat/{topic}", json.dumps({}), qos=1)
        wait_until(lambda: len(verdicts) == 5)
        client.disconnect()
        client.loop_stop()
    assert verdicts == [True, True, True, True, False]
