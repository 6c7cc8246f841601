"""The programs as their users run them: a hub, a broker with the documented ACL, and two whole daemons."""

import contextlib
import json
from datetime import datetime
from itertools import pairwise
from types import SimpleNamespace

import pytest
import soundfile

from geoat_edge.model.bundle import open_bundle
from tests.fleet.support import QuickNode, documented_broker, make_model
from tests.hub.support import Hub
from tests.support.daemon import Daemon
from tests.support.microphone import RATE, VirtualMicrophone
from tests.support.processes import assert_one_line_error, edge, wait_until
from tests.support.tiny_bundle import LOW_HZ, tone

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("whole")
    soundfile.write(folder / "hum.wav", tone(LOW_HZ, 600, RATE), RATE)
    with contextlib.ExitStack() as stack:
        broker = stack.enter_context(documented_broker(folder / "broker"))
        microphone, wire = stack.enter_context(VirtualMicrophone()), broker.subscribe()
        microphone.play(folder / "hum.wav")
        hub = stack.enter_context(Hub(folder, "--mqtt", broker.url, "--mqtt-user=hub"))
        (folder / "fleet.key").write_text(hub.run("key").stdout)

        def start(name):
            flags = f"--node={name}", f"--mqtt={broker.url}", f"--mqtt-user={name}", "--position=45,-30"
            flags += f"--fleet-key={folder / 'fleet.key'}", "--device=testmic", "--overpass=off"
            return stack.enter_context(Daemon(folder / name, *flags, "--backend=cpu", env=microphone.env))

        daemons = {}
        for name in ("pole-1", "pole-2"):
            (folder / name).mkdir()
            edge("model", "install", tiny_model, "--state-dir", folder / name / "state", check=True)
            daemons[name] = start(name)
        yield SimpleNamespace(
            hub=hub, wire=wire, daemons=daemons, start=start, own=open_bundle(tiny_model).id
        )


def next_record(fleet, node):
    count = len(fleet.wire.json(f"{node}/windows"))
    return fleet.wire.wait_for(count + 1, f"{node}/windows")[-1]


def caught_up(fleet):
    def models():
        rows = fleet.hub.get("/orders")["nodes"]
        return [row["state"] for row in rows] == ["caught up"] * 2 and [row["model"] for row in rows]

    return wait_until(models, 120, "both nodes to catch up")


def test_a_model_that_tags_nothing_is_stopped_at_the_first_node_though_the_hub_restarts(fleet, tmp_path):
    for node in fleet.daemons:
        fleet.wire.wait_for(1, f"{node}/windows")
    caught_up(fleet)
    fleet.hub.run("rollout", "pole-*", "--model", make_model(tmp_path / "mute", mute=True), "--watch=0.3")
    wait_until(lambda: any(health["model"].startswith("mute") for health in fleet.wire.json("health")), 120)
    fleet.hub.kill()
    fleet.hub.start()
    wait_until(lambda: fleet.hub.get("/orders")["log"][-1]["state"] != "staged", 200)
    outcome = fleet.hub.get("/orders")["log"][0]["text"]
    assert "stopped at stage 1 and rolled back: its nodes had 0 tags" in outcome
    assert caught_up(fleet) == [fleet.own] * 2
    assert len({record["node"] for record in fleet.wire.json() if record["model"] != fleet.own}) == 1


def test_a_threshold_is_in_force_for_the_next_window_and_none_is_lost(fleet):
    caught_up(fleet)
    assert "1 caught up" in fleet.hub.run("set", "pole-1", "--threshold", "Low=1").stderr
    assert next_record(fleet, "pole-1")["tags"] == [] != fleet.wire.wait_for(1, "pole-2/windows")[-1]["tags"]
    for node in fleet.daemons:
        records = fleet.wire.json(f"{node}/windows")
        starts = [datetime.fromisoformat(record["start"].replace("Z", "+00:00")) for record in records]
        assert [int(record["id"].rpartition("/")[2]) for record in records] == list(range(len(records)))
        assert all(abs((later - start).total_seconds() - 10) < 3 for start, later in pairwise(starts))
    assert_one_line_error(fleet.hub.run("set", "*", "--withhold=Lwo", check=False), "no class 'Lwo'", 2)
    fleet.hub.run("rollback", "--all")
    caught_up(fleet)
    assert "(command)  pole-1  threshold Low=1  [withdrawn]" in fleet.hub.run("orders").stdout


def test_kills_during_a_transfer_leave_a_working_model_and_one_command_goes_back(fleet, tmp_path):
    model, daemon = make_model(tmp_path / "large", ballast=12_000_000), fleet.daemons["pole-2"]
    fleet.hub.api.delete("/orders/all", headers={"content-type": "application/json"})
    fleet.hub.run("key", "--rotate")
    fleet.hub.run("rollout", "pole-2", "--model", model, "--at-once")
    for count in (30, 90):
        wait_until(
            lambda count=count: sum(m.topic.endswith("pieces") for m in fleet.wire.messages) > count, 120
        )
        daemon.process.kill()
        daemon.process.wait()
        daemon = fleet.start("pole-2")
    assert caught_up(fleet) == [fleet.own, open_bundle(model).id]
    sizes = [len(message.payload) for message in fleet.wire.messages if message.topic.endswith("pieces")]
    assert sum(sizes) < 13_000_000
    fleet.hub.run("rollback")
    assert caught_up(fleet) == [fleet.own] * 2
    assert json.loads(fleet.hub.run("orders", "--json").stdout)["log"][0]["text"].startswith("rolled back")


def test_a_new_node_catches_up_through_a_broker_with_small_messages_that_retains_nothing(
    tmp_path, tiny_model
):
    options = "retain_available false", "max_packet_size 40000"
    with (
        documented_broker(tmp_path / "broker", *options) as broker,
        Hub(tmp_path, "--mqtt", broker.url, "--mqtt-user=hub") as hub,
    ):
        (tmp_path / "key").write_text(hub.api.get("/orders/key").text)
        hub.api.post("/orders/settings", json={"nodes": "bus-*", "settings": {"withhold": ["Low"]}})
        hub.run("rollout", "bus-*", "--model", make_model(tmp_path / "next", ballast=200_000), "--at-once")
        hub.wait_collecting()
        with QuickNode(tmp_path / "state", "bus-9", broker, tmp_path / "key", tiny_model) as node:
            wait_until(lambda: node.orders.in_force, 120)
            assert node.next_record().model.startswith("next") and node.tags() == []
            wait_until(lambda: not hub.get("/hub")["faults"])
