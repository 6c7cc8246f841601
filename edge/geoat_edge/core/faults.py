"""What is wrong with a node now. Each part raises and clears its own faults in the node's one register."""

import logging
import threading
from datetime import datetime, timezone

from geoat_edge.core.messages import Fault

log = logging.getLogger(__name__)


class FaultRegister:
    """For any thread. A code is `part.kind`, as in `microphone.dead`; docs/operations.md lists them."""

    def __init__(self) -> None:
        self._faults: dict[str, Fault] = {}
        self._lock = threading.Lock()

    def set(self, code: str, text: str | None) -> None:
        """Raises the fault, or clears it if `text` is None. A new text is logged, and keeps the start."""
        with self._lock:
            before = self._faults.get(code)
            if text is None:
                self._faults.pop(code, None)
                return
            if before and before.text == text:
                return
            since = before.since if before else datetime.now(timezone.utc)
            self._faults[code] = Fault(code=code, since=since, text=text)
        log.warning("%s", text)

    def active(self) -> list[Fault]:
        with self._lock:
            return list(self._faults.values())
