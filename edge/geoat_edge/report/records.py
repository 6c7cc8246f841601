"""Record files as a source of windows: each counted once, with the times that can be trusted."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from geoat_edge.analysis.calendar import DAY_S, LAST_TIME_S, Calendar
from geoat_edge.analysis.database import Database, connect, literals, one
from geoat_edge.analysis.reading import Damage, read_into
from geoat_edge.analysis.selection import Selection, matching
from geoat_edge.analysis.strays import span_without_strays, warning_of
from geoat_edge.analysis.windows import MEASURED
from geoat_edge.core.errors import InputError
from geoat_edge.core.messages import WINDOW_S

MAX_NODES = 500
_SECONDS = "epoch_ms(start) / 1000"


@dataclass
class Records:
    db: Database
    calendar: Calendar
    damage: Damage
    rolled_up: bool = False
    dated: bool = True
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def table(self, name: str, nodes: Sequence[str], first: float, last: float) -> str:
        return name

    def select(
        self, patterns: Sequence[str] = (), first: float | None = None, last: float | None = None
    ) -> Selection:
        """Call it once. An end that is not given is that of the records."""
        names = one(self.db, "SELECT list(DISTINCT node) FROM windows")
        if not names:
            raise InputError(
                self.damage.first or "found no records; give what `replay` or `mosquitto_sub` wrote"
            )
        if not (nodes := matching(names, patterns)):
            raise InputError(
                f"--node: no node matches; the records have {', '.join(matching(names, ())[:10])}"
            )
        if len(nodes) > MAX_NODES:
            raise InputError(
                f"the records come from {len(nodes)} nodes; one report takes {MAX_NODES}; use --node"
            )
        if len(nodes) < len(names):
            self.db.execute(f"DELETE FROM windows WHERE node NOT IN {literals(nodes)}")
        self._count_once()
        self._settle_times()
        whole = first is None and last is None
        if not (whole or self.dated):
            raise InputError("--from and --to need records that have a time")
        since, until = self._span(first, last)
        self._warn_of_overlaps()
        return Selection(nodes, since, until, untimed=whole)

    def _count_once(self) -> None:
        # Hashes take less room than ids, so ids are compared only where those repeat.
        repeated = "SELECT hash(id) AS key FROM windows GROUP BY key HAVING count(*) > 1"
        self.db.execute(f"CREATE TEMP TABLE repeated AS {repeated}")
        later = """
            SELECT rowid FROM windows SEMI JOIN repeated ON hash(id) = key
            QUALIFY row_number() OVER (PARTITION BY id ORDER BY rowid) > 1"""
        if repeats := one(self.db, f"DELETE FROM windows WHERE rowid IN ({later})"):
            self.notes.append(f"Repeats of a record's id, counted once: {repeats:,}.")

    def _settle_times(self) -> None:
        timed = f"{_SECONDS} BETWEEN 0 AND {LAST_TIME_S}"
        ((every, with_time, synced),) = self.db.execute(f"""
            SELECT count(*), count(*) FILTER ({timed}), count(*) FILTER ({timed} AND clock <> 'unsynced')
            FROM windows""").fetchall()
        if not with_time:
            self.dated = False
            self.warnings.append(
                "No record has a time, so they are laid end to end. Replay takes --start and --timezone."
            )
            self.db.execute("""
                UPDATE windows SET start = make_timestamptz(round(before * 1e6)::BIGINT), clock = 'given'
                FROM (SELECT rowid AS at_row, sum(duration_s)
                    OVER (PARTITION BY node ORDER BY rowid) - duration_s
                    AS before FROM windows)
                WHERE rowid = at_row""")
            return
        if not synced:
            self.warnings.append("No node's clock was synchronised, so every time may be wrong.")
            self.db.execute("UPDATE windows SET clock = 'given'")
        if untimed := every - (synced or with_time):
            self._forget_times(f"clock = 'unsynced' OR NOT ({timed})")
            self.warnings.append(
                f"Windows with no time or an unsynchronised clock, left out of figures by time: {untimed:,}."
            )

    def _forget_times(self, condition: str) -> int:
        return one(self.db, f"UPDATE windows SET start = NULL, clock = 'given' WHERE {condition}")

    def _span(self, first: float | None, last: float | None) -> tuple[float, float]:
        days = self.db.execute(f"""
            SELECT min(time), max(time + greatest(duration_s, 0.001)), count(*)
            FROM (SELECT {_SECONDS} AS time, duration_s FROM windows)
            WHERE time >= {first or 0} AND time < {LAST_TIME_S + 1 if last is None else last}
            GROUP BY floor(time / {DAY_S}) ORDER BY 1""").fetchall()
        if not days:
            raise InputError("no record lies between --from and --to")
        since, until, strays = span_without_strays(days, first, last)
        if strays:
            outside = f"{_SECONDS} < {since} OR {_SECONDS} >= {until}"
            self._forget_times(outside)
            self.warnings.append(warning_of(strays))
        return since, until

    def _warn_of_overlaps(self) -> None:
        excess = f"""
            SELECT sum(duration_s) - (max(time + duration_s) - min(time)) AS seconds
            FROM (SELECT node, {_SECONDS} AS time, duration_s FROM windows) WHERE time IS NOT NULL
            GROUP BY node, floor(time / 60)"""
        if overlaps := one(
            self.db, f"SELECT sum(round(seconds / {WINDOW_S})) FROM ({excess}) WHERE seconds > 0"
        ):
            self.warnings.append(
                f"Windows that overlap another of their node, and count as well: {overlaps:,.0f}. "
                "Replay each recording once, and each recorder under its own --node."
            )


@contextmanager
def open_records(paths: Sequence[Path], calendar: Calendar, folder: Path | None = None) -> Iterator[Records]:
    """What does not fit in memory waits in a hidden folder in `folder`, since /tmp may be memory too."""
    with TemporaryDirectory(prefix=".geoat-report-", dir=folder) as scratch, connect(Path(scratch)) as db:
        db.execute("SET threads = 1")  # a second doubles the processor time and the memory
        try:
            yield Records(db, calendar, read_into(db, "windows", paths, Path(scratch), ("id", *MEASURED)))
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise InputError(f"too little room for these records: {str(error).splitlines()[0]}") from None
