"""Where each unacknowledged message is: in memory, on disk, in line, or with the sender.

Bookkeeping only. The outbox adds the lock and the disk.
"""

import heapq
from collections.abc import Collection, Iterable, Sequence

from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.mqtt.store import Entry

BEFORE_ALL = -(2**62)


class Ledger:
    def __init__(self) -> None:
        self.unsaved: dict[int, Entry] = {}
        self.backlog: list[Entry] = []
        """A heap, as is `_live`, so that what is given back finds its place."""
        self.undeleted: set[int] = set()
        """Acknowledged, but still on disk."""
        self.read_up_to, self.read_all = BEFORE_ALL, False
        self.dropped = 0
        self._live: list[Entry] = []
        self.taken: set[int] = set()
        """In line, or with the sender."""
        self._next_key = self._unsaved_bytes = self._stored = 0

    @property
    def queued(self) -> int:
        return len(self.unsaved) + self._stored - len(self.undeleted)

    def add(self, messages: Sequence[Outgoing], ahead: bool) -> list[Entry]:
        entries = [Entry(key, message) for key, message in enumerate(messages, self._next_key)]
        self._next_key += len(entries)
        self.unsaved.update((entry.key, entry) for entry in entries)
        self._unsaved_bytes += sum(len(message.payload) for message in messages)
        if ahead:
            self._line_up(entries, self._live)
        return entries

    def limit_memory(self, most_bytes: float) -> None:
        while self._unsaved_bytes > most_bytes:
            self._forget_unsaved(oldest := next(iter(self.unsaved)))
            self._drop([oldest])

    def take(self, disk_answers: bool) -> Entry | None:
        """The next to send: live messages, then the backlog from its oldest, then what is not saved yet."""
        if not (self._live or self.backlog) and (self.read_all or not disk_answers):
            self._line_up(self.unsaved.values(), self.backlog)
        while lane := self._live or self.backlog:
            if (entry := heapq.heappop(lane)).key in self.taken:
                return entry
        return None

    def acknowledge(self, key: int) -> None:
        if key in self.taken:
            self.taken.remove(key)
            if not self._forget_unsaved(key):
                self.undeleted.add(key)

    def give_back(self, entries: Iterable[Entry]) -> None:
        """They, and the live ones that were to follow them, are now backlog."""
        for entry in (*entries, *self._live):
            heapq.heappush(self.backlog, entry)
        self._live.clear()

    def release(self, keys: Iterable[int]) -> None:
        self.taken.difference_update(keys)
        self.read_up_to, self.read_all = BEFORE_ALL, False

    def was_read(self, entries: Sequence[Entry]) -> None:
        self._line_up(entries, self.backlog)
        self.read_all = not entries
        if entries:
            self.read_up_to = entries[-1].key

    def was_committed(
        self, added: Iterable[Entry], removed: Iterable[int], pushed_out: Iterable[int], stored: int
    ) -> None:
        self._stored = stored
        self.undeleted.difference_update(removed)
        for key, _ in added:
            if not self._forget_unsaved(key):
                self.undeleted.add(key)
            elif key not in self.taken:
                self.read_all = False
        gone = set(pushed_out)
        self._drop(gone - self.undeleted)
        self.undeleted -= gone

    def change_file(self, stored: int) -> None:
        """What the last file held is out of reach, and counts as dropped."""
        self.dropped += self._stored - len(self.undeleted)
        self._stored = stored
        self.undeleted.clear()
        self.release(self.taken.difference(self.unsaved))

    def _line_up(self, entries: Iterable[Entry], lane: list[Entry]) -> None:
        for entry in entries:
            if not (entry.key in self.taken or entry.key in self.undeleted):
                self.taken.add(entry.key)
                heapq.heappush(lane, entry)

    def _forget_unsaved(self, key: int) -> bool:
        if entry := self.unsaved.pop(key, None):
            self._unsaved_bytes -= len(entry.message.payload)
        return entry is not None

    def _drop(self, keys: Collection[int]) -> None:
        self.dropped += len(keys)
        self.taken.difference_update(keys)
