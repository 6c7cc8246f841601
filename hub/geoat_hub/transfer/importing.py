"""Takes in what `replay` writes, and what `mosquitto_sub` kept."""

import csv
import io
import json
import re
import shutil
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from geoat_edge.analysis.calendar import LAST_TIME_S
from geoat_edge.analysis.database import Database, one
from geoat_edge.analysis.reading import read_into
from geoat_edge.analysis.record_lines import Block, Damage, blocks
from geoat_edge.core.errors import InputError
from geoat_edge.core.messages import Alert
from geoat_edge.sinks.files.rows import as_text, from_text
from geoat_hub import alerts
from geoat_hub.collector.checking import Checked, check, check_node
from geoat_hub.hub import Hub
from geoat_hub.nodes import Latest
from geoat_hub.store.reading import load_messages
from geoat_hub.store.tables import EVENTS, POSITION, TABLES, WINDOWS
from geoat_hub.transfer import shapes

_WINDOWS_AT_ONCE, _OTHERS_AT_ONCE = 2_000_000, 50_000
_LARGEST_GEOJSON_MB = 300
# A key that only this kind of message has.
_MARKS = {b'"peak_score"': "events", b'"rule"': "alerts", b'"uptime_s"': "health"}
_MARK = re.compile(b"(%s) *:" % b"|".join(_MARKS))


@dataclass
class Tally:
    added: Counter[str] = field(default_factory=Counter)
    repeats: int = 0
    damage: Damage = field(default_factory=Damage)


def import_files(hub: Hub, paths: Iterable[Path]) -> Tally:
    """A file that cannot be read, like a damaged line, costs only itself."""
    with hub.store.cursor() as db, hub.store.scratch() as scratch:
        job = _Import(hub, db, scratch)
        for path in paths:
            try:
                job.read(path)
            except InputError as error:
                job.tally.damage.note(str(error))
        job.store_windows()
        job.store_others()
    return job.tally


class _Import:
    def __init__(self, hub: Hub, db: Database, scratch: Path) -> None:
        self._hub, self._db, self._scratch = hub, db, scratch
        self._others: list[Checked] = []
        self.tally = Tally()
        db.execute(f"CREATE OR REPLACE TABLE staged AS FROM {WINDOWS.empty}")

    def read(self, path: Path) -> None:
        plain, before = self._as_plain_file(path), self._staged()
        damage = read_into(self._db, "staged", [plain], self._scratch)
        found = self._staged() - before
        for block in blocks(plain, Damage()):
            for number, kind, payload in _other_messages(block):
                found += 1
                try:
                    self._others.append(check(kind, payload))
                except InputError as error:
                    damage.note(f"{path}, line {number}: {error}")
            if len(self._others) >= _OTHERS_AT_ONCE:
                self.store_others()
        timeless = f"start IS NULL OR epoch(start) < 0 OR epoch(start) >= {LAST_TIME_S}"
        if count := one(self._db, f"DELETE FROM staged WHERE {timeless}"):
            damage.note(f"{path} has records without a time; replay takes --start and --timezone", count)
        if damage.lines:
            self.tally.damage.note(damage.first.replace(str(plain), str(path)), damage.lines)
        elif not found and not _is_empty(plain):
            raise InputError(f"{path} holds no records, events or alerts; give JSON Lines, CSV or GeoJSON")
        if self._staged() >= _WINDOWS_AT_ONCE:
            self.store_windows()

    def store_windows(self) -> None:
        """Nodes are noted first, so that whatever is in the files can be found and erased."""
        spans = self._db.execute(
            f"""SELECT node, first, epoch(start), count, {shapes.message(WINDOWS)} FROM staged JOIN (
                SELECT arg_max(rowid, start) AS newest, epoch(min(start)) AS first, count(*) AS count
                FROM staged GROUP BY node) ON staged.rowid = newest"""
        ).fetchall()
        refused = []
        with self._hub.database.writing() as sql:
            latest = Latest(sql, time.time())
            for node, first, last, count, record in spans:
                if self._admits(latest, node, count):
                    latest.hear_imported(node, first, last, record)
                else:
                    refused.append(node)
            latest.save()
        self._db.execute("DELETE FROM staged WHERE node IN (SELECT unnest(?::VARCHAR[]))", [refused])
        self._count("windows", self._staged(), self._hub.store.add(self._db, WINDOWS, "staged"))
        self._db.execute(f"CREATE OR REPLACE TABLE staged AS FROM {WINDOWS.empty}")

    def store_others(self) -> None:
        texts = defaultdict(list)
        with self._hub.database.writing() as sql:
            latest = Latest(sql, time.time())
            for kind, message, when, text in self._others:
                if self._admits(latest, message.node, 1):
                    latest.hear_imported(message.node, when.timestamp(), when.timestamp(), None)
                    texts[kind].append(text)
                    if isinstance(message, Alert):
                        alerts.keep(sql, message, text)
            latest.save()
        for kind, messages in texts.items():
            load_messages(self._db, TABLES[kind], messages, "arrived")
            self._count(kind, len(messages), self._hub.store.add(self._db, TABLES[kind], "arrived"))
        self._others.clear()

    def _admits(self, latest: Latest, node: str, count: int) -> bool:
        try:
            check_node(node)
            latest.check_room(node)
        except InputError as error:
            self.tally.damage.note(f"{node[:70]!r}: {error}", count)
            return False
        return True

    def _count(self, kind: str, offered: int, added: int) -> None:
        self.tally.added[kind] += added
        self.tally.repeats += offered - added

    def _staged(self) -> int:
        return one(self._db, "SELECT count(*) FROM staged")

    def _as_plain_file(self, path: Path) -> Path:
        """JSON Lines or CSV that can be read twice."""
        copy = self._scratch / "input"
        try:
            if str(path) == "-" or path.is_fifo():
                with (
                    sys.stdin.buffer if str(path) == "-" else path.open("rb") as pipe,
                    copy.open("wb") as file,
                ):
                    shutil.copyfileobj(pipe, file)
            elif path.suffix.lower() == ".parquet":
                raise InputError(f"{path} is Parquet; export it from its hub as JSON Lines, and import that")
            elif path.suffix.lower() == ".geojson":
                _geojson_as_csv(path, copy)
            else:
                return path
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        return copy


def _is_empty(path: Path) -> bool:
    """A quiet recording's events or alerts are an empty file, or a heading alone."""
    with path.open("rb") as file:
        opening = file.read(2000).strip()
    return not opening or (b"\n" not in opening and b"duration_s" in opening)


def _other_messages(block: Block) -> Iterator[tuple[int, str, bytes]]:
    """The events, alerts and health of a block, each with its line's number."""
    header = block.header
    if header and "peak_score" in header.columns:
        reader = csv.reader(io.StringIO(block.text.decode(), newline=""), delimiter=header.delimiter)
        for row in reader:
            if any(row):
                yield (
                    block.first_line + reader.line_num - 1,
                    "events",
                    _event(dict(zip(header.columns, row, strict=False))),
                )
    elif header and "rule" in header.columns:
        raise InputError("alerts are imported from JSON Lines, not from a table")
    elif not header and any(mark in block.text for mark in _MARKS):
        for number, line in enumerate(block.text.split(b"\n"), block.first_line):
            if b'"level":' not in line and (mark := _MARK.search(line)):
                yield (
                    number,
                    _MARKS[mark[1]],
                    line[line.find(b"{") :],
                )  # `mosquitto_sub -v` puts the topic first


def _event(row: dict[str, str]) -> bytes:
    cells = {}
    for name, kind in EVENTS.columns.items():
        cell = row.get(name.lower(), "").strip()
        cells[name] = (cell.replace(",", ".") if kind == "DOUBLE" else from_text(cell)) or None
    position = {path.rpartition(".")[2]: cells[name] for name, (_, path) in POSITION.items()}
    return json.dumps(cells | {"position": position if cells["lat"] else None}).encode()


def _geojson_as_csv(path: Path, copy: Path) -> None:
    """A feature's properties are a row of replay's CSV."""
    if path.stat().st_size > _LARGEST_GEOJSON_MB * 1e6:
        raise InputError(
            f"{path} is over {_LARGEST_GEOJSON_MB} MB; give JSON Lines or CSV, which have no limit"
        )
    try:
        rows: list[dict[str, Any]] = [
            dict(each["properties"]) for each in json.loads(path.read_bytes())["features"]
        ]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is not a GeoJSON FeatureCollection, as `replay` writes it") from None
    with copy.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows({name: as_text(cell) for name, cell in row.items()} for row in rows)
