"""What was wrong with a replay's inputs. One bad file costs no other."""

import logging

from geoat_edge.core.errors import InputError
from geoat_edge.core.text import printable

log = logging.getLogger(__name__)


class Defects:
    """Names each bad input at once, and sums them up at the end."""

    def __init__(self, at_once: bool) -> None:
        self._at_once = at_once
        self._messages: dict[str, str] = {}

    def add(self, message: str, file: str | None = None) -> None:
        """Only a file's first defect counts."""
        if (file or message) not in self._messages:
            self._messages[file or message] = printable(message)
            if self._at_once:
                log.error("%s", printable(message))

    def raise_if_any(self, windows: int) -> None:
        if self._messages:
            count = len(self._messages)
            summary = (
                f"{count} {'input' if count == 1 else 'inputs'} had a defect; {windows} windows were tagged"
            )
            raise InputError(summary if self._at_once else next(iter(self._messages.values())))
