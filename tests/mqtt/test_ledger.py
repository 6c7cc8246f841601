from hypothesis import given, settings
from hypothesis import strategies as st

from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.mqtt.ledger import Ledger

STEPS = ["add", "add ahead", "take", "take", "accept", "refuse", "retry", "rewind", "begin", "commit", "read"]


class Rig:
    """A ledger between a disk, whose commits take time, and a broker."""

    def __init__(self):
        self.ledger, self.disk, self.writing = Ledger(), {}, None
        self.added, self.in_flight, self.accepted, self.refused = 0, [], [], []

    def step(self, name):
        ledger = self.ledger
        if name.startswith("add"):
            self.added += len(ledger.add([Outgoing("t", b"x")], ahead=name == "add ahead"))
        elif name == "take" and (entry := ledger.take(disk_answers=True)):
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
        elif name == "read" and not self.writing and not ledger.read_all:
            ledger.was_read([self.disk[key] for key in sorted(self.disk) if key > ledger.read_up_to][:3])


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
