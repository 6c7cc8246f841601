from hypothesis import given, settings
from hypothesis import strategies as st

from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.mqtt.ledger import Ledger
from geoat_edge.mqtt.priority import priority_of

TOPICS = {"add alert": "geoat/a/alerts", "add bulk": "geoat/a/clips"}
STEPS = [
    "add",
    "add ahead",
    "add alert",
    "add bulk",
    "take",
    "take",
    "accept",
    "refuse",
    "retry",
    "rewind",
    "begin",
    "commit",
    "read",
]


class Rig:
    """A ledger between a disk, whose commits take time, and a broker."""

    def __init__(self):
        self.ledger, self.disk, self.writing = Ledger(), {}, None
        self.added, self.in_flight, self.accepted, self.refused = 0, [], [], []

    def step(self, name):
        ledger = self.ledger
        if name.startswith("add"):
            self.added += len(
                ledger.add([Outgoing(TOPICS.get(name, "geoat/a/windows"), b"x")], ahead=name == "add ahead")
            )
        elif name == "take" and (entry := ledger.take(disk_answers=True, bulk=True)):
            self.in_flight.append(entry)
        elif name == "accept" and self.in_flight:
            self.accepted.append(self.in_flight.pop(0).key)
            ledger.acknowledge(self.accepted[-1])
        elif name == "refuse" and self.in_flight:
            self.refused.append(self.in_flight.pop(0).key)
        elif name == "retry":
            ledger.release(self.refused)
            self.refused.clear()
        elif name == "rewind":
            ledger.give_back(self.in_flight)
            self.in_flight.clear()
        elif name == "begin" and not self.writing:
            self.writing = list(ledger.unsaved.values()), list(ledger.undeleted)
        elif name == "commit" and self.writing:
            (added, removed), self.writing = self.writing, None
            self.disk = {key: entry for key, entry in self.disk.items() if key not in removed}
            self.disk |= {entry.key: entry for entry in added}
            ledger.was_committed(added, removed, [], len(self.disk))
        elif name == "read" and not self.writing:
            for priority, lane in ledger.lanes.items():
                rows = [self.disk[key] for key in sorted(self.disk) if key > lane.read_up_to]
                if not lane.read_all:
                    ledger.was_read(
                        lane, [row for row in rows if priority_of(row.message.topic) == priority][:3]
                    )


@settings(max_examples=300)
@given(st.lists(st.sampled_from(STEPS), min_size=20, max_size=80))
def test_in_any_order_of_events_each_message_is_accepted_exactly_once(steps):
    rig = Rig()
    for name in steps:
        rig.step(name)
        assert rig.ledger.queued == rig.added - len(rig.accepted)
    for name in ["retry", *["begin", "commit", "read", "take", "accept"] * (2 * rig.added + 2)]:
        rig.step(name)
    assert sorted(rig.accepted) == list(range(rig.added))
    assert not rig.disk
