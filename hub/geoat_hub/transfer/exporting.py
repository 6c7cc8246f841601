"""Writes records, or a view of them, to a file."""

import csv
import io
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, Literal

from geoat_edge.analysis import exports
from geoat_edge.analysis.calendar import DAY_S
from geoat_edge.analysis.database import Database, literal, literals, one
from geoat_edge.analysis.selection import Selection
from geoat_edge.core.errors import UsageError
from geoat_edge.sinks.files.rows import as_text
from geoat_hub import nodes, views
from geoat_hub.hub import Hub
from geoat_hub.store.layout import parquet, start_of
from geoat_hub.store.store import QUERY_LIMIT_S
from geoat_hub.store.tables import TABLES, Table, quoted
from geoat_hub.store.writing import PARQUET
from geoat_hub.transfer import shapes

Format = Literal["jsonl", "csv", "geojson", "parquet", "html"]
What = Literal["windows", "events", "alerts", "health", "nodes", "period", "sites", "routes", "alert-list"]

# A request's bounds. The command has none.
MOST_RECORDS, MOST_LISTED_ALERTS = 2_000_000, 100_000
_NODES_AT_ONCE = 25
_LINES = "FORMAT csv, HEADER false, QUOTE '', ESCAPE '', DELIMITER E'\\x01'"
_FEATURES = b'{"type": "FeatureCollection", "features": [\n'


def export(
    hub: Hub,
    query: views.Query,
    selection: Selection,
    what: What,
    form: Format,
    path: Path,
    *,
    title: str,
    bounded: bool,
    warnings: Sequence[str] = (),
) -> int | None:
    """Gives the number of rows, if the file has rows."""
    if form == "html":
        page = views.report(hub, selection, title, QUERY_LIMIT_S if bounded else None, warnings)
        path.write_text(page, "utf-8")
        return None
    if what in TABLES:
        if form == "geojson" and what == "health":
            raise UsageError("health has no places; choose another format")
        return _write_records(hub, TABLES[what], selection, form, path, bounded)
    if form == "parquet":
        raise UsageError(f"Parquet is for records; {what} exports as CSV, GeoJSON or JSON Lines")
    rows = _view_rows(hub, query, selection, what)
    path.write_text(_rendered(rows, form), "utf-8", newline="")
    return len(rows)


def _pieces(hub: Hub, table: Table, selection: Selection) -> Iterator[tuple[Database, str]]:
    """The rows by day and a few nodes at a time, so that memory is bounded and writers get their turn."""
    with hub.store.reading() as reader:
        days = reader.days(table.name, selection.first, selection.last)
    for day in days:
        for at in range(0, len(selection.nodes), _NODES_AT_ONCE):
            some = replace(selection, nodes=selection.nodes[at : at + _NODES_AT_ONCE])
            first, last = max(some.first, start_of(day)), min(some.last, start_of(day) + DAY_S)
            with hub.store.reading(None) as reader:
                stored = reader.table(table.name, some.nodes, first, first)
                chosen = f"node IN {literals(some.nodes)} AND {table.between(first, last)}"
                yield reader.db, f"(SELECT * FROM {stored} WHERE {chosen}) AS chosen"


def _survey(hub: Hub, table: Table, selection: Selection, bounded: bool) -> dict[str, list[str]]:
    """The keys of the columns that are maps."""
    keys: dict[str, set[str]] = {
        name: set() for name, kind in table.columns.items() if kind.startswith("MAP")
    }
    count = 0
    for db, rows in _pieces(hub, table, selection):
        count += one(db, f"SELECT count(*) FROM {rows}")
        if bounded and count > MOST_RECORDS:
            break
        for name, found in keys.items():
            found.update(
                key for (key,) in db.sql(f"SELECT DISTINCT unnest(map_keys({name})) FROM {rows}").fetchall()
            )
    if bounded and count > MOST_RECORDS:
        raise UsageError(f"that is over {MOST_RECORDS:,} records; choose fewer, or use `geoat-hub export`")
    return {name: sorted(found, key=_band_order if name == "bands" else None) for name, found in keys.items()}


def _band_order(band: str) -> tuple[int, str]:
    return len(band.partition(".")[0]), band


def _write_records(
    hub: Hub, table: Table, selection: Selection, form: Format, path: Path, bounded: bool
) -> int:
    keys = _survey(hub, table, selection, bounded) if bounded or form in ("csv", "geojson") else {}
    head, selected, options = b"", "*", PARQUET
    if form == "jsonl":
        selected, options = shapes.message(table), _LINES
    elif form == "geojson":
        head, options = _FEATURES, _LINES
        selected = f"{shapes.feature(shapes.flat(table, keys, for_spreadsheet=False))} || ','"
    elif form == "csv":
        cells = shapes.flat(table, keys, for_spreadsheet=True)
        head = _csv([list(cells)]).encode()
        selected, options = ", ".join(cells.values()), "FORMAT csv, HEADER false, NEW_LINE '\\r\\n'"
    count, parts = 0, list[Path]()
    with hub.store.scratch() as scratch, hub.store.cursor() as joiner, path.open("wb") as file:
        file.write(head)
        for db, rows in _pieces(hub, table, selection):
            part = scratch / str(len(parts))
            ordered = f"SELECT {selected} FROM {rows} ORDER BY chosen.node, chosen.{quoted(table.time)}"
            count += one(db, f"COPY ({ordered}) TO {literal(str(part))} ({options})")
            if form == "parquet":
                parts.append(part)
            else:
                _append(part, file)
        if form == "geojson":
            file.seek(-2 if count else 0, io.SEEK_CUR)  # over the last comma
            file.write(b"\n]}\n")
        if form == "parquet":
            whole = f"FROM {parquet(parts) if parts else table.empty}"
            joiner.execute(f"COPY ({whole}) TO {literal(str(path))} ({options}, USE_TMP_FILE false)")
    return count


def _append(part: Path, file: BinaryIO) -> None:
    with part.open("rb") as piece:
        shutil.copyfileobj(piece, file)
    part.unlink()


def _view_rows(hub: Hub, query: views.Query, selection: Selection, what: What) -> list[dict[str, Any]]:
    if what == "nodes":
        return [_flat(row) for row in nodes.fleet_now(hub, *query.patterns)]
    if what == "alert-list":
        found = views.alert_list(hub, selection, query, MOST_LISTED_ALERTS + 1)
        if len(found) > MOST_LISTED_ALERTS:
            raise UsageError(f"that is over {MOST_LISTED_ALERTS:,} alerts; choose a shorter period")
        return [_flat(row) for row in found]
    if what == "routes":
        return exports.route_rows(views.routes(hub, selection, query))
    return (exports.period_rows if what == "period" else exports.site_rows)(views.period(hub, selection))


def _flat(row: Mapping[str, Any]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for name, value in row.items():
        if name == "position":
            cells |= {axis: value and value[axis] for axis in ("lat", "lon")}
        elif isinstance(value, list):
            cells[name] = ";".join(
                item if isinstance(item, str) else item.get("label", item.get("rule")) for item in value
            )
        else:
            cells[name] = value
    return cells


def _rendered(rows: Sequence[Mapping[str, Any]], form: Format) -> str:
    if form == "csv":
        headings = list(dict.fromkeys(name for row in rows for name in row))
        return _csv([headings, *([row.get(name) for name in headings] for row in rows)])
    if form == "jsonl":
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    features = [
        {
            "type": "Feature",
            "geometry": None
            if row.get("lat") is None
            else {"type": "Point", "coordinates": [row["lon"], row["lat"]]},
            "properties": row,
        }
        for row in rows
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}, ensure_ascii=False) + "\n"


def _csv(rows: Sequence[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([as_text(cell) for cell in row] for row in rows)
    return text.getvalue()
