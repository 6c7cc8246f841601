"""Messages that the broker has not acknowledged yet.

Only the outbox's own thread touches the disk, and never while it holds the lock. So a disk that is full,
read-only or hung stops neither the pipeline nor the sender: new messages wait in memory and go from there.
"""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from geoat_edge.core.faults import FaultRegister
from geoat_edge.mqtt.connection import Outgoing
from geoat_edge.mqtt.ledger import Ledger
from geoat_edge.mqtt.priority import Priority
from geoat_edge.mqtt.store import Entry, Store, is_corruption

log = logging.getLogger(__name__)

COMMIT_WAIT_S = 1.0
HUNG_AFTER_S = 5.0
DISK_RETRY_S = 10.0
READ_AHEAD = 500
# Deletions ride with the next window's commit, unless this many pile up or no window comes.
MOST_UNDELETED = 2000
IDLE_COMMIT_S = 15.0
DROPS_SHOWN_S = 3600.0


class Outbox:
    def __init__(self, store: Store, memory_bytes: float, faults: FaultRegister) -> None:
        self._store, self._memory_bytes, self._faults = store, memory_bytes, faults
        self._ledger = Ledger()
        self._changed = threading.Condition()
        self._busy_since: float | None = time.monotonic()
        self._next_commit = 0.0
        self._needs_opening, self._closing = True, False
        self._disk_fault: str | None = None
        self._was_corrupt = False
        self._drops_seen, self._last_drop = 0, -math.inf
        self.counted = threading.Event()
        """Set once what earlier processes left is counted, or has proved unreadable."""
        self._thread = threading.Thread(target=self._serve_disk, name="outbox", daemon=True)

    def start(self, on_ready: Callable[[], None]) -> None:
        self._on_ready = on_ready
        self._thread.start()

    def close(self, timeout_s: float) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join(timeout_s)
        if unsaved := len(self._ledger.unsaved):
            log.error("%d messages are lost: neither the broker nor the disk took them", unsaved)

    def put(self, messages: Sequence[Outgoing], ahead: bool = False) -> bool:
        """True once all are on disk or acknowledged; False if they wait in memory for now."""
        with self._changed:
            if self._disk_problem():
                self._ledger.limit_memory(self._memory_bytes)
            entries = self._ledger.add(messages, ahead)
            self._changed.notify_all()
            self._on_ready()

            def safe() -> bool:
                return not any(entry.key in self._ledger.unsaved for entry in entries)

            self._changed.wait_for(lambda: safe() or self._disk_fault, COMMIT_WAIT_S - self._busy_s())
            return safe()

    def take(self, bulk: bool) -> Entry | None:
        with self._changed:
            entry = self._ledger.take(disk_answers=self._busy_s() < HUNG_AFTER_S, bulk=bulk)
            if self._read_is_due() or len(self._ledger.undeleted) >= MOST_UNDELETED:
                self._changed.notify_all()
            return entry

    def acknowledge(self, key: int) -> None:
        with self._changed:
            if key in self._ledger.unsaved:  # `put` may be waiting for a commit that is no longer due
                self._changed.notify_all()
            self._ledger.acknowledge(key)

    def give_back(self, entries: Iterable[Entry]) -> None:
        """Offer these again, in their turn."""
        with self._changed:
            self._ledger.give_back(entries)

    def release(self, keys: set[int]) -> None:
        """Offer these again, once they have been read anew."""
        with self._changed:
            self._ledger.release(keys)
            self._changed.notify_all()

    def still_held(self, keys: set[int]) -> set[int]:
        """Those of the taken keys that the limits have not dropped."""
        with self._changed:
            return keys & self._ledger.taken

    def state(self) -> tuple[int, int, bool]:
        """How many are queued, how many were dropped, and whether the disk works. Updates the faults."""
        with self._changed:
            return self._ledger.queued, self._ledger.dropped, self._disk_problem() is None

    def _busy_s(self) -> float:
        return 0 if self._busy_since is None else time.monotonic() - self._busy_since

    def _disk_problem(self) -> str | None:
        problem = self._disk_fault
        if self._busy_s() > HUNG_AFTER_S:
            problem = f"the disk of {self._store.path} does not answer; new messages wait in memory"
        self._faults.set("outbox.disk", problem)
        if self._ledger.dropped > self._drops_seen:
            self._drops_seen, self._last_drop = self._ledger.dropped, time.monotonic()
        drops = "the outbox has dropped undelivered messages; health counts them"
        self._faults.set(
            "outbox.dropped", drops if time.monotonic() - self._last_drop < DROPS_SHOWN_S else None
        )
        return problem

    def _read_is_due(self) -> bool:
        return self._lane_to_read() is not None

    def _lane_to_read(self) -> Priority | None:
        for priority, lane in self._ledger.lanes.items():
            if not lane.read_all and len(lane.line) < (1 if priority == Priority.BULK else READ_AHEAD // 2):
                return priority
        return None

    def _commit_is_due(self) -> bool:
        urgent = self._ledger.unsaved or len(self._ledger.undeleted) >= MOST_UNDELETED
        return time.monotonic() >= self._next_commit or bool(urgent and not self._disk_fault)

    def _serve_disk(self) -> None:
        closing = False
        while not closing:
            with self._changed:
                self._busy_since = None
                while not (self._closing or self._commit_is_due() or self._read_is_due()):
                    self._changed.wait(self._next_commit - time.monotonic())
                closing, commit, read = self._closing, self._commit_is_due(), self._read_is_due()
                self._busy_since = time.monotonic()
            if commit or closing:
                self._attempt(self._commit)
                if self._next_commit:  # or a corrupt file is about to be taken over
                    self.counted.set()
            if read and not closing:
                self._attempt(self._read)
            self._on_ready()
        self._attempt(self._store.finish)

    def _commit(self) -> None:
        if self._needs_opening:
            another_file = self._store.reopen()
            with self._changed:
                if another_file:
                    self._ledger.change_file(self._store.count)
                for lane in self._ledger.lanes.values():
                    lane.read_all = False
        with self._changed:
            added, removed = list(self._ledger.unsaved.values()), list(self._ledger.undeleted)
        pushed_out = self._store.commit(added, removed)
        if self._disk_fault:
            log.info("the outbox is on disk again")
        with self._changed:
            self._ledger.was_committed(added, removed, pushed_out, self._store.count)
            self._needs_opening, self._disk_fault = False, None
            self._next_commit = time.monotonic() + IDLE_COMMIT_S
            self._changed.notify_all()

    def _read(self) -> None:
        with self._changed:
            if (priority := self._lane_to_read()) is None:
                return
            lane = self._ledger.lanes[priority]
            after_key, entries = lane.read_up_to, []
        try:
            entries = self._store.read(priority, after_key, READ_AHEAD)
        finally:
            with self._changed:
                if after_key == lane.read_up_to:
                    self._ledger.was_read(lane, entries)

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self._needs_opening = True
            if is_corruption(error) and self._set_aside(error):
                return
            reason = getattr(error, "strerror", None) or error
            fault = f"cannot write {self._store.path} ({reason}); new messages wait in memory"
            self._faults.set("outbox.disk", fault)
            with self._changed:
                self._disk_fault, self._next_commit = fault, time.monotonic() + DISK_RETRY_S
                self._changed.notify_all()

    def _set_aside(self, error: Exception) -> bool:
        """True if a new file can be started at once, which a card that corrupts every file must not get."""
        with contextlib.suppress(OSError):
            aside = self._store.set_aside()
            self._faults.set(
                "outbox.corrupt",
                f"the outbox was corrupt ({error}); what can be read is sent, and it is kept as {aside}",
            )
            first, self._was_corrupt = not self._was_corrupt, True
            self._next_commit = 0
            return first
        return False
