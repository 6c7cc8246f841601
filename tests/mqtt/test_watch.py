import json
import os
import pty
import select
import signal
import subprocess
from datetime import timedelta

import pytest

from geoat_edge.core.messages import Tag
from geoat_edge.mqtt.connection import Incoming
from geoat_edge.watch.fleet import Fleet
from tests.support.messages import START, health, record
from tests.support.processes import BIN, assert_one_line_error, edge, wait_until

# A test run in a shell's background would pass on an ignored SIGINT.
WATCH = "env", "--default-signal=INT", BIN / "geoat-edge", "watch"
SIREN = [Tag(label="Siren", score=0.97)]


def hear(fleet, topic, message, node="pole-17", retained=False, after_s=0):
    payload = message if isinstance(message, bytes) else message.model_dump_json().encode()
    fleet.hear(Incoming(f"geoat/{node}/{topic}", payload, retained), START + timedelta(seconds=after_s))


def test_neither_a_backlog_nor_a_replay_displaces_the_latest_window():
    fleet = Fleet(["*"])
    for message in (record(100, tags=SIREN), record(5), record(200, file="a.wav")):
        hear(fleet, "windows", message)
    assert fleet.rows(START)[0].tags == SIREN


def test_a_clock_that_steps_back_does_not_freeze_the_row():
    fleet = Fleet(["*"])
    hear(fleet, "windows", record(1_000_000))
    hear(fleet, "health", health())
    hear(fleet, "windows", record(1, tags=SIREN))
    assert fleet.rows(START)[0].tags == SIREN


def test_nodes_with_faults_come_first_and_retained_messages_are_no_sign_of_life():
    fleet = Fleet(["*"])
    hear(fleet, "windows", record(0), node="a", after_s=3600)
    hear(fleet, "health", health(), node="b", retained=True, after_s=3600)
    hear(fleet, "status", b"offline", node="c", after_s=3600)
    rows = fleet.rows(START + timedelta(hours=1))
    assert [(row.node, row.faults) for row in rows] == [("b", ["silent"]), ("c", ["offline"]), ("a", [])]
    assert [row.last_seen for row in rows[:2]] == [START, None]


def test_an_unreadable_message_is_a_fault_until_a_good_one_comes():
    fleet = Fleet(["pole-*"])
    hear(fleet, "windows", b"\xff{", node="bus-1")
    hear(fleet, "windows", b"\xff{")
    assert ["unreadable windows" in row.faults[0] for row in fleet.rows(START)] == [True]
    hear(fleet, "windows", record(0))
    assert fleet.rows(START)[0].faults == []
    hear(fleet, "status", b"")
    assert fleet.rows(START) == []


@pytest.mark.slow
def test_a_pipe_gets_json_lines_also_after_a_broker_restart(start_broker, publisher_for, tmp_path, stack):
    broker, output = start_broker(tls=True, password=True), tmp_path / "output"
    with output.open("w") as stdout:
        watch = stack.enter_context(subprocess.Popen([*WATCH, *broker.flags], stdout=stdout))
    stack.callback(watch.kill)
    with publisher_for(broker) as publisher:
        wait_until(output.read_text, 60)
        broker.restart()
        wait_until(lambda: publisher.send(record(0, tags=SIREN)) and "Siren" in output.read_text())
    wait_until(lambda: "offline" in output.read_text().splitlines()[-1])
    watch.send_signal(signal.SIGINT)
    assert watch.wait(30) == 0
    last = json.loads(output.read_text().splitlines()[-1])
    assert (last["node"], last["LAeq"], last["faults"]) == ("pole-17", -41.2, ["offline"])
    assert last["model"] == record(0).model
    assert json.loads(edge("watch", "--seconds=2", *broker.flags).stdout)["faults"] == ["offline"]


def test_a_terminal_gets_a_table_that_a_node_cannot_steer(broker, publisher_for, stack):
    screen, terminal = pty.openpty()
    stack.callback(os.close, screen)
    stack.callback(os.close, terminal)
    env = os.environ | {"TERM": "xterm", "COLUMNS": "160", "LINES": "20"}
    watch = stack.enter_context(subprocess.Popen([*WATCH, *broker.flags], stdout=terminal, env=env))
    stack.callback(watch.kill)
    drawn = bytearray()
    wanted = [
        b"LAST SEEN",
        b"pole-17",
        b"0.1.0",
        b"starter-1a2b3c4d",
        b"s ago",
        b"-41.2 dBFS",
        b"Tram 0.91",
        b"[bold]no  ]0;title",
    ]
    with publisher_for(broker) as publisher:
        publisher.take_health(health(faults=["[bold]no \x1b]0;title"]))

        def all_drawn():
            publisher.send(record(0))
            while select.select([screen], [], [], 0)[0]:
                drawn.extend(os.read(screen, 65536))
            return all(text in drawn for text in wanted)

        wait_until(all_drawn, 60)
    assert b"\x1b]0" not in drawn


def test_a_missing_broker_gets_one_line(broker):
    broker.stop()
    assert_one_line_error(edge("watch", *broker.flags), "nothing listens there")
    assert_one_line_error(edge("watch"), "name the broker with --mqtt", exit_code=2)
