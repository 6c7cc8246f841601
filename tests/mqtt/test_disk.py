"""The outbox through kills, its limits, and disks that are full, read-only, hung or corrupt."""

import contextlib
import multiprocessing
import random
import re
import shutil
import sqlite3
import stat
import subprocess
import threading
import time

import pytest

from geoat_edge.core.errors import ServiceError
from geoat_edge.mqtt import outbox, store
from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.mqtt.store import Entry, Store
from geoat_edge.sinks import broker as publisher_module
from geoat_edge.sinks.broker import ReplayBrokerSink
from tests.mqtt.node import OWN_MOUNTS, NodeOnCard, send_until_killed
from tests.support.messages import health, ids, record, wait_connected, wait_fault
from tests.support.processes import wait_until

FILL = 'cat /dev/zero >"$CARD/junk" 2>/dev/null; true'


@pytest.fixture
def node(tmp_path, broker, stack):
    if subprocess.run([*OWN_MOUNTS, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    return stack.enter_context(contextlib.closing(NodeOnCard(tmp_path / "card", broker.url)))


@pytest.fixture
def queue_offline(broker, publisher_for, tmp_path):
    def queue_offline(numbers):
        broker.stop()
        with publisher_for(broker) as publisher:
            publisher.send(*map(record, numbers))
        wait_until(lambda: all(thread.name != "outbox" for thread in threading.enumerate()))
        broker.start()
        return tmp_path / "state/outbox.sqlite"

    return queue_offline


def wait_durable(publisher):
    wait_until(lambda: publisher.delivery().durable)


@pytest.mark.slow
def test_fifty_sigkills_lose_no_committed_record(broker, publisher_for, tmp_path):
    inbox, receipts, chance = broker.subscribe(), tmp_path / "receipts", random.Random(0)
    receipts.touch()
    values = {"node": "pole-17", "state_dir": tmp_path / "state"} | broker.settings
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["tests.mqtt.node"])
    for life in range(50):
        if life % 5 == 0:
            broker.start() if life % 10 else broker.stop()
        size = receipts.stat().st_size
        process = processes.Process(target=send_until_killed, args=(values, life * 100_000, receipts))
        process.start()
        if life % 4:  # the others die while they open the outbox and connect
            wait_until(lambda size=size: receipts.stat().st_size > size)
        time.sleep(chance.uniform(0, 0.1))
        process.kill()
        process.join()
        assert process.exitcode == -9
    with publisher_for(broker) as publisher:
        assert publisher.drain(30) == 0
        assert publisher.delivery().faults == []
    committed = set(receipts.read_text().split())
    assert len(committed) >= 37
    wait_until(lambda: committed <= set(inbox.ids()), 60)
    assert not list((tmp_path / "state").glob("*corrupt*"))


def test_each_commit_is_synced_to_a_write_ahead_log(broker, settings_for):
    with contextlib.closing(Store(settings_for(broker))) as file:
        file.reopen()
        assert file.db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        assert file.db.execute("PRAGMA synchronous").fetchone() == (2,)


def test_a_window_costs_one_commit_and_health_none(broker, publisher_for, monkeypatch):
    monkeypatch.setattr(outbox, "IDLE_COMMIT_S", 600)
    monkeypatch.setattr(outbox, "COMMIT_WAIT_S", 60)
    inbox, commits, real = broker.subscribe(), [], Store.commit
    monkeypatch.setattr(Store, "commit", lambda *arguments: commits.append(1) or real(*arguments))
    with publisher_for(broker, home_assistant=True) as publisher:
        publisher.drain(30)
        commits.clear()
        for number in range(10):
            publisher.send(record(number))
            publisher.take_health(health())
            inbox.wait_for(number + 1, "health")
        assert len(commits) <= 10


def test_sending_ends_when_the_broker_answers_before_the_disk(broker, publisher_for, monkeypatch):
    monkeypatch.setattr(outbox, "COMMIT_WAIT_S", 600)
    with publisher_for(broker) as publisher:
        publisher.drain(30)
        wait_connected(publisher)
        monkeypatch.setattr(outbox.Outbox, "_commit_is_due", lambda _: False)
        sender = threading.Thread(target=publisher.send, args=[record(0)], daemon=True)
        sender.start()
        wait_until(lambda: not sender.is_alive(), timeout=10)


def test_state_files_are_private(broker, publisher_for, tmp_path):
    with publisher_for(broker) as publisher:
        publisher.drain(30)
        paths = [tmp_path / "state", *(tmp_path / "state").iterdir()]
        assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600, 0o600]


def test_at_the_byte_cap_the_oldest_go_and_are_counted(broker, publisher_for, tmp_path):
    inbox = broker.subscribe()
    broker.stop()
    with publisher_for(broker, outbox_mb=0.2) as publisher:
        for first in range(0, 2000, 100):
            publisher.send(*map(record, range(first, first + 100)))
        wait_until(lambda: publisher.delivery().queued < 500)
        wait_fault(publisher, "has dropped")
        broker.start()
        assert publisher.drain(30) == 0
        dropped = publisher.delivery().dropped
    inbox.wait_for(2000 - dropped)
    assert inbox.ids() == ids(range(dropped, 2000)) and dropped < 1800
    assert (tmp_path / "state/outbox.sqlite").stat().st_size < 400_000


def test_messages_expire_after_30_days_of_running_whatever_the_wall_clock_does(
    broker, settings_for, monkeypatch
):
    now = [5.0]
    monkeypatch.setattr(store, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    message = Outgoing("geoat/pole-17/windows", b"{}")
    with contextlib.closing(Store(settings_for(broker))) as file:
        file.reopen()
        for day in range(30):
            now[0] += 86400
            assert file.commit([Entry(day, message)], []) == []
    now[0] = 0  # a reboot
    with contextlib.closing(Store(settings_for(broker))) as file:
        file.reopen()
        now[0] += 1.5 * 86400
        assert file.commit([], []) == [-30] and file.count == 29


def test_with_a_full_disk_the_backlog_drains_and_new_records_go_from_memory(broker, node):
    inbox = broker.subscribe()
    broker.stop()
    node.start()
    wait_until(lambda: node.send(range(300)) or node.delivery().durable)
    node.stop()
    node.shell(FILL)
    node.start()
    assert not node.send(range(300, 600))
    wait_fault(node, "new messages wait in memory")
    assert not node.delivery().durable
    broker.start()
    inbox.wait_for(600)
    node.shell('rm "$CARD/junk"')
    wait_until(lambda: node.delivery().faults == [] and node.delivery().queued == 0)
    node.stop()
    node.start()
    node.send([600])
    inbox.wait_for(601)
    assert inbox.ids() == ids(range(601))


def test_what_waited_in_memory_is_saved_once_the_disk_has_room(broker, node):
    inbox = broker.subscribe()
    broker.stop()
    node.start()
    node.send(range(10))
    node.shell(FILL)
    assert not node.send(range(10, 300))
    wait_fault(node, "full")
    node.shell('rm "$CARD/junk"')
    wait_durable(node)
    node.stop()
    broker.start()
    node.start()
    inbox.wait_for(300)
    assert inbox.ids() == ids(range(300))


@pytest.mark.parametrize("power_cut", [False, True])
def test_a_read_only_disk_still_gives_up_its_backlog(broker, node, power_cut):
    inbox = broker.subscribe()
    broker.stop()
    node.start()
    node.send(range(50))
    wait_until(lambda: node.send([]) and node.delivery().durable)
    node.shell('mkdir "$CARD/cut" && cp -p "$CARD"/outbox* "$CARD/cut"')
    node.stop()
    if power_cut:  # the messages are then still in the log
        node.shell('mv "$CARD"/cut/* "$CARD"')
    node.shell('until mount -o remount,ro "$CARD"; do sleep 0.1; done')
    broker.start()
    node.start()
    node.send([50])
    wait_fault(node, "new messages wait in memory")
    inbox.wait_for(51)
    node.shell('mount -o remount,rw "$CARD"')
    wait_until(lambda: node.delivery().faults == [] and node.delivery().queued == 0)
    assert sorted(inbox.ids()) == sorted(ids(range(51)))


def test_a_hung_disk_holds_up_neither_sending_nor_delivery(broker, publisher_for, monkeypatch):
    monkeypatch.setattr(outbox, "HUNG_AFTER_S", 0.3)
    inbox, answers, real = broker.subscribe(), threading.Event(), Store.commit
    monkeypatch.setattr(Store, "commit", lambda *arguments: answers.wait() and real(*arguments))
    with publisher_for(broker) as publisher:
        for number in range(5):
            publisher.send(record(number))
        wait_fault(publisher, "does not answer")
        inbox.wait_for(5)
        answers.set()
        wait_durable(publisher)
        assert publisher.drain(30) == 0
    assert sorted(inbox.ids()) == ids(range(5))


def test_without_disk_or_broker_memory_is_bounded_and_drops_are_counted(
    broker, publisher_for, tmp_path, monkeypatch
):
    monkeypatch.setattr(publisher_module, "MEMORY_BYTES", 20_000)
    (tmp_path / "state").write_text("a file where the folder should be")
    inbox = broker.subscribe()
    broker.stop()
    with publisher_for(broker) as publisher:
        wait_fault(publisher, "cannot write")
        assert not any(publisher.send(record(number)) for number in range(200))
        state = publisher.delivery()
        assert state.queued < 60 and state.queued + state.dropped == 200
        broker.start()
        inbox.wait_for(state.queued)
    assert inbox.ids() == ids(range(state.dropped, 200))


@pytest.mark.parametrize("offset", [0, 40_000])
def test_a_corrupt_outbox_is_set_aside_and_what_can_be_read_is_sent(
    broker, publisher_for, queue_offline, offset
):
    inbox, path = broker.subscribe(), queue_offline(range(200))
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 8192)
    damaged = path.read_bytes()
    with publisher_for(broker) as publisher:
        wait_fault(publisher, "was corrupt")
        publisher.send(record(200))
        assert publisher.drain(30) == 0
        wait_durable(publisher)
    wait_until(lambda: {record(199).id, record(200).id} <= set(inbox.ids()))
    assert len(set(inbox.ids())) >= 201 - 18  # the damage touches up to 9 pages, of 2 records each
    assert damaged in [aside.read_bytes() for aside in path.parent.glob("outbox.sqlite.corrupt-*")]


def test_a_flipped_bit_costs_its_message_which_is_counted_and_not_sent(broker, publisher_for, queue_offline):
    inbox, path = broker.subscribe(), queue_offline(range(5))
    content = bytearray(path.read_bytes())
    for found in re.finditer(re.escape(f'"{record(2).id}"'.encode()), bytes(content)):
        content[found.end() - 2] ^= 4  # it is still JSON, and names window 6
    path.write_bytes(content)
    with publisher_for(broker) as publisher:
        assert publisher.drain(30) == 0
        assert publisher.delivery().dropped == 1
        wait_fault(publisher, "has dropped")
    assert [message["id"] for message in inbox.wait_for(4)] == ids([0, 1, 3, 4])


def test_an_outbox_from_a_newer_release_is_left_alone(broker, publisher_for, queue_offline):
    inbox, path = broker.subscribe(), queue_offline(range(5))
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 3")
    before = path.read_bytes()
    with publisher_for(broker) as publisher:
        wait_fault(publisher, "from a newer geoat")
        publisher.send(record(5))
        assert [message["id"] for message in inbox.wait_for(1)] == ids([5])
    assert path.read_bytes() == before


def test_a_state_folder_that_is_deleted_is_made_again(broker, publisher_for, tmp_path):
    inbox = broker.subscribe()
    with publisher_for(broker) as publisher:
        publisher.drain(30)
        broker.stop()
        shutil.rmtree(tmp_path / "state")
        publisher.send(record(0))
        wait_until(lambda: (tmp_path / "state/outbox.sqlite").exists() and publisher.delivery().durable)
    broker.start()
    with publisher_for(broker):
        assert inbox.wait_for(1)[0]["id"] == record(0).id


def test_a_replay_keeps_its_leftovers_for_the_next_and_away_from_the_daemon(
    broker, publisher_for, settings_for, tmp_path, monkeypatch
):
    inbox = broker.subscribe()
    broker.stop()
    with monkeypatch.context() as patch, pytest.raises(ServiceError, match="20 messages are still queued"):
        patch.setattr(publisher_module, "REPLAY_PATIENCE_S", 0.3)
        with ReplayBrokerSink(settings_for(broker)) as replay:
            replay.send(*map(record, range(20)))
    broker.start()
    with publisher_for(broker) as daemon:
        assert daemon.drain(30) == 0 and inbox.ids() == []
        with ReplayBrokerSink(settings_for(broker)) as replay:
            replay.send(record(20))
            assert replay.drain(30) == 0
        inbox.wait_for(21)
        wait_until(lambda: inbox.texts("status") == ["online"])
    assert inbox.ids() == ids(range(21))
    wait_until(lambda: not list((tmp_path / "state").glob("replay-outbox*")))
