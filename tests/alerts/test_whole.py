"""Alerts, thresholds and evidence through the commands and the daemon's loop."""

import csv
import json
import os
import pty
import select
import subprocess

import numpy as np
import pytest
import soundfile

from geoat_edge.core.errors import UsageError
from geoat_edge.daemon import memory
from geoat_edge.settings import RunSettings
from tests.support.broker import Mosquitto
from tests.support.daemon import Daemon
from tests.support.microphone import RATE, VirtualMicrophone, file_microphone
from tests.support.node import Collector, make_node, window
from tests.support.processes import BIN, assert_one_line_error, edge, json_lines, wait_until
from tests.support.tiny_bundle import HIGH_HZ, LOW_HZ, tone

HUM = '[[rule]]\nname = "hum"\nlabels = ["Low"]\n'
LOUD = '[[rule]]\nname = "loud"\nLAeq_over = 70\n'


@pytest.fixture
def rules(tmp_path):
    (tmp_path / "rules.toml").write_text(HUM)
    return tmp_path / "rules.toml"


@pytest.fixture
def start(tmp_path, tiny_model, rules):
    def start(**changes):
        given = {"model": tiny_model, "position": "45,-30", "state_dir": tmp_path, "rules": rules} | changes
        return make_node(RunSettings(**given), sink := Collector()), sink

    return start


@pytest.fixture
def replay(tmp_path, tiny_model):
    soundfile.write(tmp_path / "a.wav", np.concatenate([tone(HIGH_HZ, 10), tone(LOW_HZ, 20)]), 16000)
    return lambda *flags: edge("replay", tmp_path / "a.wav", f"--model={tiny_model}", *flags)


def states(alerts):
    return [(alert.rule, alert.reason or "start") for alert in alerts]


def faults(node):
    return {fault.code: fault.text for fault in node.vitals.parts.faults.active()}


@pytest.mark.slow
def test_replay_writes_alerts_and_fails_if_a_rule_could_not_be_judged(tmp_path, rules, replay):
    rules.write_text(HUM + LOUD)
    result = replay("--rules", rules, "--alerts", tmp_path / "alerts.jsonl", "--start=2027-01-02T08:00:00Z")
    assert_one_line_error(result, "'loud' cannot raise an alert")
    begin, end = map(json.loads, (tmp_path / "alerts.jsonl").read_text().splitlines())
    assert (begin["start"], end["time"]) == ("2027-01-02T08:00:10.000Z", "2027-01-02T08:00:30.000Z")

    json_lines(replay("--rules", rules, "--alerts", tmp_path / "alerts.csv", "--calibration-db=100"))
    table = csv.DictReader((tmp_path / "alerts.csv").read_text().splitlines())
    assert [(row["rule"], row["state"], row["tags"]) for row in table][::3] == [
        ("loud", "start", "High"), ("loud", "end", "High;Low"),
    ]  # fmt: skip


@pytest.mark.slow
def test_a_threshold_changes_tags_and_events_and_a_misspelt_one_is_refused(tmp_path, replay):
    records = json_lines(
        replay("--threshold=low=1", "--threshold=High=0.5", "--events", tmp_path / "e.jsonl")
    )
    assert [len(record["tags"]) for record in records] == [1, 0, 0]
    assert json.loads((tmp_path / "e.jsonl").read_text())["label"] == "High"
    assert_one_line_error(replay("--threshold=Lo=0.7"), "no class 'Lo'", 2)


def test_rules_reload_and_a_bad_file_leaves_the_old_ones(start, rules):
    node, sink = start()
    node.tag(window())
    rules.write_text(HUM + "minuts = 1")
    node.tag(window(number=1)), node.tag(window(number=2))
    assert "the old rules stay" in faults(node)["rules.file"] and "line 4" in faults(node)["rules.file"]
    assert states(sink.alerts) == [("hum", "start")]

    rules.write_text(HUM.replace("hum", "drone"))
    node.tag(window(number=3)), node.tag(window(number=4))
    assert states(sink.alerts[1:]) == [("hum", "rule_changed"), ("drone", "start")]
    assert sink.rules == ["drone"] and "rules.file" not in faults(node)


def test_changes_apply_between_windows_and_cannot_loosen_privacy(start):
    node, sink = start(coarsen=200, withhold="High")
    node.tag(window())
    digest = node.vitals.health().config_digest
    for wrong in ({"mqtt": "elsewhere"}, {"threshold": {"Lo": 0.5}}, {"coarsen": -1}):
        with pytest.raises(UsageError):
            node.change(wrong)
    node.change({"withhold": ["Low"], "coarsen": 10, "scores": True})
    node.tag(window(number=1))
    health = node.vitals.health()
    assert (health.privacy.withhold, health.privacy.coarsen) == (["High", "Low"], 200)
    assert (sink.records[1].scores, sink.labels, sink.rules, health.alerts) == ({}, [], [], [])
    assert health.config_digest != digest

    node.change({})
    node.tag(window(number=2))
    assert node.vitals.health().config_digest == digest and sink.alerts[-1].state == "start"


def test_what_is_open_at_a_crash_is_closed_once_at_the_next_start(start):
    crashed, before = start()
    for number in range(3):
        crashed.tag(window(number=number))
    _, after = start()
    assert [(event.id, event.duration_s) for event in after.events] == [(f"{before.records[0].id}/Low", 30)]
    assert states(after.alerts) == [("hum", "crash")] and after.alerts[0].duration_s == 30
    _, later = start()
    assert later.events == later.alerts == []


def test_a_power_cut_leaves_no_alert_on_and_a_long_alert_syncs_once(start, tmp_path, monkeypatch):
    syncs, fsync, opened = [], os.fsync, os.open
    monkeypatch.setattr(os, "fsync", lambda file: syncs.append(fsync(file)))

    def open_and_count(path, flags, *more, **named):
        syncs.extend([path] if flags & os.O_DSYNC else [])
        return opened(path, flags, *more, **named)

    monkeypatch.setattr(os, "open", open_and_count)
    monkeypatch.setattr(memory, "PATIENCE_S", 30)
    node, _ = start()
    for number in range(20):
        node.tag(window(number=number))
    assert len(syncs) == 2  # the file and its folder
    (tmp_path / memory.QUICK).write_bytes(bytes(300))
    assert states(start()[1].alerts) == [("hum", "crash")]


def test_a_power_cut_while_an_alert_is_written_down_leaves_the_earlier_ones(
    start, tmp_path, rules, monkeypatch
):
    monkeypatch.setattr(memory, "PATIENCE_S", 30)
    rules.write_text(HUM + '[[rule]]\nname = "long"\nlabels = ["Low"]\nminutes = 0.3\n')
    node, sink = start()
    node.tag(window()), node.tag(window(number=1))
    assert len(sink.alerts) == 2
    (torn,) = [path for path in map(tmp_path.joinpath, memory.SAFE) if "long" in path.read_text()]
    for path in (torn, tmp_path / memory.QUICK):
        path.write_bytes(path.read_bytes()[:200])
    assert states(start()[1].alerts) == [("hum", "crash")]


def test_the_last_health_of_a_stopped_node_has_no_alert(start):
    node, sink = start()
    node.tag(window())
    node.step()
    node.finish()
    assert [health.alerts for health in sink.healths] == [["hum"], []]


def test_what_a_crash_left_obeys_privacy_that_became_stricter(start):
    start()[0].tag(window())
    _, after = start(withhold="Low", coarsen=1000, rules=None)
    assert after.events == after.alerts[0].tags == [] and after.alerts[0].position.lat != 45


@pytest.mark.slow
def test_an_alert_outlasts_an_outage_and_a_kill(tmp_path, tiny_model, rules):
    soundfile.write(tmp_path / "hum.wav", tone(LOW_HZ, 90, RATE), RATE)
    with Mosquitto(tmp_path / "broker") as broker, VirtualMicrophone() as microphone:
        subscriber = broker.subscribe()
        broker.stop()
        microphone.play(tmp_path / "hum.wav")
        flags = "--position=45,-30", f"--model={tiny_model}", f"--rules={rules}", *broker.flags
        with Daemon(
            tmp_path, "--device=testmic", "--calibration-db=100", *flags, env=microphone.env
        ) as daemon:
            wait_until(lambda: daemon.metrics()["windows_total"], 60)
            metrics = daemon.metrics()
        broker.start()
        with Daemon(tmp_path, "--device=unplugged", *flags):
            begin, end = subscriber.wait_for(2, "alerts")[:2]
            assert subscriber.wait_for(1, "events")[0]["label"] == "Low"
    assert {(alert["state"], alert.get("reason")) for alert in (begin, end)} == {
        ("start", None),
        ("end", "crash"),
    }
    assert (begin["position"]["lat"], begin["unit"], begin["tags"][0]["label"]) == (45, "dB SPL", "Low")
    assert metrics["tags_total/Low"] >= metrics["alert/hum"] == 1 and metrics["tags_total/High"] == 0
    assert metrics["level_db/LZeq/dB SPL"] == pytest.approx(86.5, abs=1)


@pytest.mark.slow
def test_a_terminal_shows_a_meter_and_tags_with_a_broker_too(tmp_path, tiny_model, rules):
    env = os.environ | file_microphone(tmp_path, tone(LOW_HZ, 10, RATE)) | {"TERM": "xterm"}
    screen, terminal = pty.openpty()
    shown = bytearray()

    def has_shown_all():
        while select.select([screen], [], [], 0)[0] and len(shown) < 1e6:
            shown.extend(os.read(screen, 65536))
        return all(text in shown for text in (b"dBFS [", b"####", b"ALERT: hum", b"Low 0."))

    with Mosquitto(tmp_path / "broker") as broker:
        flags = "--device=filemic", "--position=45,-30", f"--model={tiny_model}", f"--rules={rules}"
        command = [BIN / "geoat-edge", "run", *flags, *broker.flags]
        with subprocess.Popen(command, env=env, stdout=terminal, stderr=terminal) as process:
            try:
                wait_until(has_shown_all, 60)
            finally:
                process.kill()
    os.close(screen), os.close(terminal)
