"""Changes a day's files. Each is replaced whole, so that whoever reads them never meets a record twice."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from geoat_edge.analysis import rollups
from geoat_edge.analysis.calendar import DAY_S
from geoat_edge.analysis.database import Database, literal, literals, one
from geoat_edge.core.files import sync
from geoat_hub.store.layout import Layout, parquet, start_of
from geoat_hub.store.tables import FORMAT, WINDOWS, Table, quoted

# Version 1 encodings, which every reader knows. In a dictionary, a level takes 12 bits.
PARQUET = (
    "FORMAT parquet, COMPRESSION zstd, PARQUET_VERSION v1, ROW_GROUP_SIZE 32768, "
    f"DICTIONARY_SIZE_LIMIT 12000, WRITE_BLOOM_FILTER false, KV_METADATA {{geoat_format: '{FORMAT}'}}"
)


class DayWriter:
    """The caller holds `layout.writing()`."""

    def __init__(self, db: Database, layout: Layout, day: str) -> None:
        self._db, self._layout, self._day = db, layout, day
        self._drafts: dict[Path, Path | None] = {}

    def add(self, table: Table, rows: str, check: Callable[[], None] = lambda: None) -> int:
        """Adds those of the relation's rows, all of this day, that are new, and gives their number."""
        key, added, changed = f"node, {quoted(table.key)}", 0, []
        nodes = [node for (node,) in self._db.execute(f"SELECT DISTINCT node FROM {rows}").fetchall()]
        with self._cleaning_up():
            for part in sorted({table.part_of(node) for node in nodes}):
                check()
                file = self._layout.file(table, self._day, part)
                held = parquet([file]) if file.exists() else table.empty
                members = [node for node in nodes if table.part_of(node) == part]
                self._db.execute(
                    f"""CREATE OR REPLACE TEMP TABLE new_rows AS
                    SELECT {", ".join(map(quoted, table.columns))}
                    FROM (SELECT * FROM {rows} WHERE node IN {literals(members)})
                    ANTI JOIN {held} USING ({key})"""
                )
                if not one(self._db, "SELECT count(*) FROM new_rows"):
                    continue
                added += (count := one(self._db, f"SELECT count(DISTINCT ({key})) FROM new_rows"))
                if count < one(self._db, "SELECT count(*) FROM new_rows"):
                    firsts = f"SELECT min(rowid) FROM new_rows GROUP BY {key}"
                    self._db.execute(f"DELETE FROM new_rows WHERE rowid NOT IN ({firsts})")
                self._draft(file, f"FROM {held} UNION ALL BY NAME FROM new_rows", table.time)
                changed += members
            self._db.execute("DROP TABLE IF EXISTS new_rows")
            self._finish(table, changed)
        return added

    def remove(self, table: Table, node: str) -> int:
        file = self._layout.file(table, self._day, table.part_of(node))
        its_rows = f"SELECT count(*) FROM {parquet([file])} WHERE node = {literal(node)}"
        if not (removed := file.exists() and one(self._db, its_rows)):
            return 0
        with self._cleaning_up():
            if not self._draft(file, f"FROM {parquet([file])} WHERE node != {literal(node)}", table.time):
                _draft_of(file).unlink()
                self._drafts[file] = None
            self._finish(table, [node])
        with self._layout.replacing(), contextlib.suppress(OSError):
            file.parent.rmdir()
        return removed

    def roll_up_anew(self) -> None:
        with self._cleaning_up():
            self._replace({}, self._draft_roll_ups([]))

    def _finish(self, table: Table, changed: Sequence[str]) -> None:
        if records := dict(self._drafts):
            self._replace(records, self._draft_roll_ups(changed) if table is WINDOWS else None)

    def _draft_roll_ups(self, changed: Collection[str]) -> dict[Path, Path | None]:
        """Only the changed nodes are summed again, unless the day has no roll-ups yet."""
        layout, first = self._layout, start_of(self._day)
        targets = {name: layout.roll_up(name, self._day) for name in layout.roll_up_names}
        anew = not all(target.exists() for target in targets.values())
        parts = range(WINDOWS.parts) if anew else {WINDOWS.part_of(node) for node in changed}
        files = [layout.file(WINDOWS, self._day, part) for part in parts]
        sources = [source for file in files if (source := self._drafts.get(file, file)) and source.exists()]
        windows = parquet(sources) if sources else WINDOWS.empty
        if not anew:
            windows = f"(SELECT * FROM {windows} WHERE node IN {literals(changed)})"
        for name, query in rollups.roll_ups(windows, layout.calendar, first, first + DAY_S).items():
            others = f"FROM {parquet([targets[name]])} WHERE node NOT IN {literals(changed)}"
            self._draft(targets[name], query if anew else f"FROM ({query}) UNION ALL BY NAME {others}", "t")
        return {target: self._drafts[target] for target in targets.values()}

    def _draft(self, file: Path, query: str, time: str) -> int:
        for folder in reversed(file.parents):
            if not folder.exists():
                folder.mkdir()
                sync(folder.parent)
        draft = self._drafts[file] = _draft_of(file)
        ordered = f"SELECT * FROM ({query}) ORDER BY node, {quoted(time)}"
        rows = one(self._db, f"COPY ({ordered}) TO {literal(str(draft))} ({PARQUET}, USE_TMP_FILE false)")
        sync(draft)
        return rows

    def _replace(
        self, records: Mapping[Path, Path | None], roll_ups: Mapping[Path, Path | None] | None
    ) -> None:
        """The old roll-ups go first: after a crash they may be missing, but they are never wrong."""
        stale = [] if roll_ups is None else self._layout.roll_ups_of_any_calendar(self._day)
        with self._layout.replacing():
            for step in (dict.fromkeys(stale), records, roll_ups or {}):
                for file, draft in step.items():
                    if draft:
                        draft.replace(file)
                    else:
                        file.unlink()
                for folder in {file.parent for file in step}:
                    sync(folder)

    def _cleaning_up(self) -> contextlib.ExitStack:
        """On a full disk, a draft that stayed would take the space that the inbox needs."""

        def clean() -> None:
            for file in self._drafts:
                _draft_of(file).unlink(missing_ok=True)
            self._drafts.clear()

        stack = contextlib.ExitStack()
        stack.callback(clean)
        return stack


def _draft_of(file: Path) -> Path:
    """Dask, Spark and globs of *.parquet all pass over this name."""
    return file.with_name(f".{file.stem}.draft")
