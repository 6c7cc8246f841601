"""Where each unacknowledged message is: in memory, on disk, in line, or with the sender.

Bookkeeping only. The outbox adds the lock and the disk.
"""

import heapq
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.mqtt.priority import Priority, priority_of
from geoat_edge.mqtt.store import BEFORE_ALL, DAMAGED, Entry


@dataclass
class Lane:
    """The messages of one priority."""

    line: list[Entry] = field(default_factory=list)
    """A heap, so that what is given back finds its place."""
    unsaved: dict[int, Entry] = field(default_factory=dict)
    """Those that are not yet in line, and follow all that the disk holds."""
    read_up_to: int = BEFORE_ALL
    read_all: bool = False


class Ledger:
    def __init__(self) -> None:
        self.unsaved: dict[int, Entry] = {}
        self.lanes = {priority: Lane() for priority in Priority}
        self.taken: set[int] = set()
        """In line, or with the sender."""
        self.undeleted: set[int] = set()
        """Acknowledged or damaged, but still on disk."""
        self.dropped = 0
        self._live = Lane(read_all=True)
        self._turns = [
            self.lanes[Priority.ALERT],
            self._live,
            self.lanes[Priority.RECORD],
            self.lanes[Priority.BULK],
        ]
        self._next_key = self._unsaved_bytes = self._stored = 0

    @property
    def queued(self) -> int:
        return len(self.unsaved) + self._stored - len(self.undeleted)

    def add(self, messages: Sequence[Outgoing], ahead: bool) -> list[Entry]:
        """With `ahead`, records overtake the backlog. An alert never overtakes another, which it may end."""
        entries = [Entry(key, message) for key, message in enumerate(messages, self._next_key)]
        self._next_key += len(entries)
        for entry in entries:
            self.unsaved[entry.key] = entry
            self._unsaved_bytes += len(entry.message.payload)
            if ahead and _priority(entry) == Priority.RECORD:
                self._line_up([entry], self._live)
            else:
                self.lanes[_priority(entry)].unsaved[entry.key] = entry
        return entries

    def limit_memory(self, most_bytes: float) -> None:
        while self._unsaved_bytes > most_bytes:
            self._forget_unsaved(oldest_of_lowest := max(self.unsaved.values(), key=_priority).key)
            self._drop([oldest_of_lowest])

    def take(self, disk_answers: bool, bulk: bool) -> Entry | None:
        """The next to send: alerts, live records, the backlog from its oldest, and then bulk if wanted."""
        for lane in self._turns if bulk else self._turns[:-1]:
            awaits_disk = disk_answers and not lane.read_all
            if lane.unsaved and not (lane.line or awaits_disk):
                self._line_up(lane.unsaved.values(), lane)
                lane.unsaved.clear()
            while lane.line:
                if (entry := heapq.heappop(lane.line)).key in self.taken:
                    return entry
            if awaits_disk:
                break
        return None

    def acknowledge(self, key: int) -> None:
        if key in self.taken:
            self.taken.remove(key)
            if not self._forget_unsaved(key):
                self.undeleted.add(key)

    def give_back(self, entries: Iterable[Entry]) -> None:
        """They, and the live ones that were to follow them, are now backlog."""
        for entry in (*entries, *self._live.line):
            heapq.heappush(self.lanes[_priority(entry)].line, entry)
        self._live.line.clear()

    def release(self, keys: Collection[int]) -> None:
        self.taken.difference_update(keys)
        for entry in filter(None, map(self.unsaved.get, keys)):
            self.lanes[_priority(entry)].unsaved[entry.key] = entry
        for lane in self.lanes.values():
            lane.read_up_to, lane.read_all = BEFORE_ALL, False

    def was_read(self, lane: Lane, entries: Sequence[Entry]) -> None:
        self._line_up((entry for entry in entries if entry.message is not DAMAGED), lane)
        for key, message in entries:
            # One that is taken has a good copy in memory.
            if message is DAMAGED and not (key in self.taken or key in self.undeleted):
                self.undeleted.add(key)
                self._drop([key])
        lane.read_all = not entries
        if entries:
            lane.read_up_to = entries[-1].key

    def was_committed(
        self, added: Iterable[Entry], removed: Iterable[int], pushed_out: Iterable[int], stored: int
    ) -> None:
        self._stored = stored
        self.undeleted.difference_update(removed)
        for entry in added:
            if not self._forget_unsaved(entry.key):
                self.undeleted.add(entry.key)
            elif entry.key not in self.taken:
                self.lanes[_priority(entry)].read_all = False
        gone = set(pushed_out)
        self._drop(gone - self.undeleted)
        self.undeleted -= gone

    def change_file(self, stored: int) -> None:
        """What the last file held, and this one has not taken over, counts as dropped."""
        self.dropped += max(0, self._stored - len(self.undeleted) - stored)
        self._stored = stored
        self.undeleted.clear()
        self.release(self.taken.difference(self.unsaved))

    def _line_up(self, entries: Iterable[Entry], lane: Lane) -> None:
        for entry in entries:
            if not (entry.key in self.taken or entry.key in self.undeleted):
                self.taken.add(entry.key)
                heapq.heappush(lane.line, entry)

    def _forget_unsaved(self, key: int) -> bool:
        if entry := self.unsaved.pop(key, None):
            self._unsaved_bytes -= len(entry.message.payload)
            self.lanes[_priority(entry)].unsaved.pop(key, None)
        return entry is not None

    def _drop(self, keys: Collection[int]) -> None:
        self.dropped += len(keys)
        self.taken.difference_update(keys)


def _priority(entry: Entry) -> Priority:
    return priority_of(entry.message.topic)
