"""Which windows a view is about, and where they are kept."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Protocol

from geoat_edge.analysis.calendar import Calendar
from geoat_edge.analysis.database import Database, literals

DEFAULT_LIMIT_DB = 55


class Source(Protocol):
    """Views make temporary tables in `db`, so each thread needs a cursor of its own."""

    @property
    def db(self) -> Database: ...
    @property
    def calendar(self) -> Calendar: ...
    @property
    def rolled_up(self) -> bool:
        """Whether `table` also has the roll-ups."""

    def table(self, name: str, nodes: Sequence[str], first: float, last: float) -> str:
        """SQL to follow FROM, with at least these nodes' rows of the UTC days from `first` to `last`."""


@dataclass(frozen=True)
class Selection:
    """One of `nodes` that has no windows counts as missing. `unit` defaults to dB SPL, if any has it."""

    nodes: tuple[str, ...]
    first: float
    last: float
    unit: str | None = None
    limit: int = DEFAULT_LIMIT_DB
    # Windows without a time count in the totals too.
    untimed: bool = False
    # When the nodes that joined the fleet during the period did. They are not missed before.
    joined: Mapping[str, float] = field(default_factory=dict)

    def expected_from(self, node: str) -> float:
        return self.joined.get(node, self.first)

    def windows(self, source: Source, first: float | None = None, last: float | None = None) -> str:
        """The windows that start in the period, or in this part of it."""
        first, last = self.first if first is None else first, self.last if last is None else last
        since, until = (f"make_timestamptz({round(time * 1000) * 1000})" for time in (first, last))
        return f"""(
            SELECT * FROM {source.table("windows", self.nodes, first, last)}
            WHERE node IN {literals(self.nodes)}
                AND (start >= {since} AND start < {until} {"OR start IS NULL" if self.untimed else ""}))"""

    def rolled(self, source: Source, name: str, first: float, last: float) -> str:
        return f"""(
            SELECT * FROM {source.table(name, self.nodes, first, last - 0.001)}
            WHERE node IN {literals(self.nodes)} AND t >= {first} AND t < {last})"""


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts pole-2 before pole-10."""
    parts = re.split(r"([0-9]{1,18})", name.casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def matching(names: Iterable[str], patterns: Sequence[str]) -> tuple[str, ...]:
    """Those that any pattern, such as `pole-*`, matches; all if there is none."""
    found = (n for n in names if not patterns or any(n == p or fnmatchcase(n, p) for p in patterns))
    return tuple(sorted(found, key=natural))
