"""The store as SQL: the Parquet files together with what still waits in the inbox."""

import json
from collections.abc import Iterable, Sequence

from geoat_edge.analysis import rollups
from geoat_edge.analysis.calendar import DAY_S
from geoat_edge.analysis.database import Database as Duck
from geoat_edge.analysis.database import literals
from geoat_hub.store.database import Database
from geoat_hub.store.layout import Layout, day_of, parquet, start_of
from geoat_hub.store.tables import TABLES, WINDOWS, Table, quoted


class Reader:
    """A `Source` for the indicators. For one thread, while it holds `layout.reading()`."""

    rolled_up = True

    def __init__(self, db: Duck, layout: Layout, database: Database) -> None:
        self.db, self.calendar = db, layout.calendar
        self._layout, self._database = layout, database
        self._waiting_days: dict[str, list[str]] = {}
        self._fresh: dict[tuple[object, ...], str | None] = {}

    def table(self, name: str, nodes: Sequence[str], first: float, last: float) -> str:
        """SQL to follow FROM, with at least these nodes' rows of the UTC days from `first` to `last`."""
        table = TABLES.get(name, WINDOWS)
        days = self._layout.days(table, day_of(first), day_of(last))
        fresh = self._fresh_rows(table, nodes, day_of(first), day_of(last))
        if name in TABLES:
            return _union(self._stored(table, days, nodes), fresh) or table.empty
        rolled = {day: file for day in days if (file := self._layout.roll_up(name, day)).exists()}
        rest = _union(self._stored(table, [day for day in days if day not in rolled], nodes), fresh)
        if rest or not rolled:
            windows = f"(SELECT * FROM {rest or table.empty} WHERE node IN {literals(nodes)})"
            span = start_of(day_of(first)), start_of(day_of(last)) + DAY_S
            rest = f"({rollups.roll_ups(windows, self.calendar, *span)[name]})"
        return _union(parquet(rolled.values()) if rolled else None, rest) or table.empty

    def days(self, name: str, first: float, last: float) -> list[str]:
        """Those on which the table may have rows."""
        since, until = day_of(first), day_of(last)
        waiting = [day for day in self._days_in_inbox(name) if since <= day <= until]
        return sorted({*self._layout.days(TABLES[name], since, until), *waiting})

    def _stored(self, table: Table, days: Iterable[str], nodes: Sequence[str]) -> str | None:
        files = self._layout.files(table, days, nodes)
        return parquet(files) if files else None

    def _days_in_inbox(self, kind: str) -> list[str]:
        if kind not in self._waiting_days:
            rows = self._database.rows("SELECT DISTINCT day FROM inbox WHERE kind = ? ORDER BY day", (kind,))
            self._waiting_days[kind] = [day for (day,) in rows]
        return self._waiting_days[kind]

    def _fresh_rows(self, table: Table, nodes: Sequence[str], since: str, until: str) -> str | None:
        """A temporary table of the inbox's rows that no file has."""
        days = tuple(day for day in self._days_in_inbox(table.name) if since <= day <= until)
        if not days:
            return None
        if (key := (table.name, days, tuple(nodes))) not in self._fresh:
            self._fresh[key] = self._load(table, nodes, days, f"fresh_{len(self._fresh)}")
        return self._fresh[key]

    def _load(self, table: Table, nodes: Sequence[str], days: Sequence[str], name: str) -> str | None:
        messages = self._database.rows(
            """SELECT message FROM inbox WHERE kind = ? AND day BETWEEN ? AND ?
            AND node IN (SELECT value FROM json_each(?)) ORDER BY number""",
            (table.name, days[0], days[-1], json.dumps(nodes)),
        )
        if not messages:
            return None
        load_messages(self.db, table, [message for (message,) in messages], name)
        key, day = f"node, {quoted(table.key)}", table.day_number
        self.db.execute(
            f"DELETE FROM {name} WHERE rowid NOT IN (SELECT min(rowid) FROM {name} GROUP BY {key}, {day})"
        )
        if stored := self._stored(table, days, nodes):
            fresh, held = (
                f"(SELECT rowid AS at_row, {key}, {day} AS day FROM {name})",
                f"(SELECT {key}, {day} AS day FROM {stored})",
            )
            repeats = f"SELECT at_row FROM {held} JOIN {fresh} USING ({key}, day)"
            self.db.execute(f"DELETE FROM {name} WHERE rowid IN ({repeats})")
        return name


def load_messages(db: Duck, table: Table, messages: Sequence[str], name: str) -> None:
    """Makes the temporary table `name`. One text crosses into DuckDB much faster than a list does."""
    rows = table.from_messages("(SELECT unnest(string_split($1, chr(10))) AS message)", "message")
    db.execute(f"CREATE OR REPLACE TEMP TABLE {name} AS FROM {table.empty}")
    for at in range(0, len(messages), 10_000):
        db.execute(f"INSERT INTO {name} BY NAME {rows}", ["\n".join(messages[at : at + 10_000])])


def _union(*relations: str | None) -> str | None:
    selects = [f"SELECT * FROM {relation}" for relation in relations if relation]
    return f"({' UNION ALL BY NAME '.join(selects)})" if selects else None
