"""Follows the rule file while the node runs."""

import contextlib
import logging
from collections.abc import Collection

from geoat_edge.alerts.rules import Rule, read_rules
from geoat_edge.core.errors import UsageError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.settings import RuleSettings

log = logging.getLogger(__name__)


class RuleFile:
    def __init__(self, faults: FaultRegister) -> None:
        self.rules: list[Rule] = []
        self._faults = faults
        self._seen: object = None
        self._read: object = None

    def look(self, settings: RuleSettings, labels: Collection[str]) -> None:
        """Reads a file that has changed once it is the same at two looks, so not while it is being saved."""
        stamp = None
        with contextlib.suppress(OSError):
            if settings.rules:
                status = settings.rules.stat()
                stamp = status.st_ino, status.st_ctime_ns, status.st_size
        purpose = settings.rules, list(labels)
        seen, self._seen = self._seen, (purpose, stamp)
        is_settled = seen == self._seen or not isinstance(seen, tuple) or seen[0] != purpose
        if self._read == self._seen or not is_settled:
            return
        self._read, fault = self._seen, None
        try:
            self.rules = read_rules(settings, labels)
            if settings.rules:
                log.info("rules in force: %s", ", ".join(rule.name for rule in self.rules) or "none")
        except UsageError as error:
            # Those that name a class which is now withheld, or gone, cannot stay.
            self.rules = [rule for rule in self.rules if set(rule.labels) <= set(labels)]
            fault = f"{'the old rules stay' if self.rules else 'no rules are in force'}: {error}"
        self._faults.set("rules.file", fault)
