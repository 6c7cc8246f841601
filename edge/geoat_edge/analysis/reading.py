"""Reading records into the windows table: JSON Lines from `replay` or `mosquitto_sub`, and our CSV."""

from collections.abc import Iterable
from pathlib import Path

import duckdb

from geoat_edge.analysis.database import Database, literal, one
from geoat_edge.analysis.record_lines import Block, Damage, Header, blocks
from geoat_edge.analysis.windows import COLUMNS, MEASURED, flattened, parsed, time_from_text
from geoat_edge.core.errors import InputError
from geoat_edge.core.tables import column_name

__all__ = ["Damage", "read_into"]

_NEEDED = ("id", *(name for name in MEASURED if name != "speed_m_s"))
# What a record must satisfy. `timed` and `placed` say that the line gives a start and a position.
_CHECKS = {
    "newer": "coalesce(schema, 1) <= 1",
    **{f"{name}: it is missing": f"{name} IS NOT NULL" for name in ("id", "node")},
    "start: it must be a date and time with a zone": "start IS NOT NULL OR NOT timed",
    "duration_s: it must be from 0 to 3600": "duration_s BETWEEN 0 AND 3600",
    "lat: it must be from -90 to 90": "NOT placed OR lat BETWEEN -90 AND 90",
    "lon: it must be from -180 to 180": "NOT placed OR lon BETWEEN -180 AND 180",
    "unit: it must be dBFS or dB SPL": "unit IN ('dBFS', 'dB SPL')",
    **{f"{name}: it must be a level": f"{name} BETWEEN -500 AND 500" for name in ("LAeq", "LAFmax", "LA90")},
    "tags: each must have a label": "len(tags) = list_count(tags)",
    **{f"{name}: it is missing": f"{name} IS NOT NULL" for name in ("clock", "flags", "model")},
}
_PROBLEM = "CASE {} END".format(
    " ".join(f"WHEN ({check}) IS NOT TRUE THEN {literal(text)}" for text, check in _CHECKS.items())
)
_NOT_JSON = "it is not one whole JSON object, as each line must be"


def read_into(
    db: Database, table: str, paths: Iterable[Path], scratch: Path, columns: tuple[str, ...] = tuple(COLUMNS)
) -> Damage:
    """Adds the records to `table`, repeats and all, and makes it if need be. Other messages are passed over.

    The path `-` is stdin, and `scratch` is a folder.
    """
    damage, copy = Damage(), scratch / "block.txt"
    read = tuple(dict.fromkeys([*columns, *_NEEDED]))
    kinds = ", ".join(f"{name} {COLUMNS[name]}" for name in columns)
    db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({kinds})")
    for path in paths:
        for block in blocks(path, damage):
            if block.header and {"peak_score", "rule"} & set(block.header.columns):  # events, or alerts
                continue
            copy.write_bytes(block.text)
            query = _from_csv(copy, block.header, read, path) if block.header else _from_json(copy, read)
            if not block.text:
                continue
            try:
                _add(db, table, columns, query, block, path, damage)
            except duckdb.InvalidInputException as error:
                cause = (
                    "a line of over 1 MB" if "aximum line size" in str(error) else "lines that are not text"
                )
                raise InputError(f"{path} has {cause}; give one record a line") from None
    copy.unlink(missing_ok=True)
    return damage


def _add(
    db: Database, table: str, columns: tuple[str, ...], query: str, block: Block, path: Path, damage: Damage
) -> None:
    judged = (
        f"(SELECT *, CASE WHEN NOT broken THEN {_PROBLEM} ELSE '{_NOT_JSON}' END AS problem FROM ({query}))"
    )
    # The offset keeps DuckDB from converting each cell twice, for the filter and for the result.
    sound = f"SELECT {', '.join(columns)} FROM (FROM {judged} OFFSET 0) WHERE problem IS NULL"
    if one(db, f"INSERT INTO {table} BY NAME {sound}") == block.lines:
        return
    numbered = f"(SELECT *, row_number() OVER () AS row FROM {judged})"
    ((count, row, problem, version),) = db.execute(f"""
        SELECT count(*), min(row), arg_min(problem, row), max(schema) FROM {numbered}
        WHERE problem IS NOT NULL AND is_record""").fetchall()
    if version and version > 1:
        raise InputError(
            f"{path} has records of schema {version:g}, from a newer geoat; upgrade to read them"
        )
    if count:
        damage.note(f"{path}, line {block.line_of(row)}: {problem}", count)


def _lines(copy: Path, names: list[str], delimiter: str, quote: str) -> str:
    columns = ", ".join(f"{name}: 'VARCHAR'" for name in names)
    return f"""read_csv({literal(str(copy))}, columns = {{{columns}}}, delim = '{delimiter}',
        quote = '{quote}', escape = '{quote}', header = false, auto_detect = false, strict_mode = false,
        null_padding = true, max_line_size = {1 << 20}, buffer_size = {4 << 20}, compression = 'none')"""


def _from_json(copy: Path, columns: tuple[str, ...]) -> str:
    # `mosquitto_sub -v` puts the topic first. A line with a unit but no brace is a row that lost its heading.
    return f"""
        SELECT {flattened("r", columns)}, r.schema, r.start IS NOT NULL AS timed,
            r.position IS NOT NULL AS placed, r IS NULL AS broken,
            CASE WHEN brace = 0 THEN regexp_matches(line, '[,;\t]dB(FS| SPL)[,;\t]')
                ELSE r IS NULL OR r.level IS NOT NULL
                    OR (r.id IS NOT NULL AND r.tags IS NOT NULL AND NOT contains(line, '"rule"'))
            END AS is_record
        FROM (SELECT *, CASE WHEN brace = 1 THEN TRY({parsed("line", columns)})
                WHEN brace > 1 THEN TRY({parsed("line[brace:]", columns)}) END AS r
            FROM (SELECT line, instr(line, '{{') AS brace FROM {_lines(copy, ["line"], chr(1), "")}
                WHERE line IS NOT NULL))"""


def _from_csv(copy: Path, header: Header, columns: tuple[str, ...], path: Path) -> str:
    cells = {name: f"c{at}" for at, name in reversed(list(enumerate(header.columns)))}
    if missing := [name for name in _NEEDED if name.lower() not in cells]:
        raise InputError(f"{path} has no column {missing[0]!r}; give records, as `replay` writes them")

    def value(name: str) -> str:
        cell, kind = cells.get(name.lower()), COLUMNS[name]
        if name in ("bands", "scores"):
            return _map(name, header, cells)
        if cell is None:
            return f"NULL::{kind}"
        if name == "start":
            return time_from_text(cell)
        return {"VARCHAR": _text, "DOUBLE": _number, "VARCHAR[]": _texts, "DOUBLE[]": _numbers}[kind](cell)

    values = {name: value(name) for name in columns}
    if "tag_scores" in values:
        values["tag_scores"] = f"coalesce({values['tag_scores']}, [])"
    names = [f"c{at}" for at in range(len(header.columns))]
    return f"""
        SELECT {", ".join(f"{sql} AS {name}" for name, sql in values.items())},
            {_number(cells.get("schema", "NULL::VARCHAR"))} AS schema, {cells["start"]} IS NOT NULL AS timed,
            coalesce({cells["lat"]}, {cells["lon"]}) IS NOT NULL AS placed, false AS broken,
            trim(concat({", ".join(names)})) <> '' AS is_record
        FROM {_lines(copy, names, header.delimiter, '"')}"""


def _text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running a cell."""
    return rf"""CASE WHEN {cell} >= '(' AND NOT ends_with({cell}, ' ') THEN {cell}
        ELSE regexp_replace(trim({cell}), '^''([-=+@''\t\r\n])', '\1') END"""


def _number(cell: str) -> str:
    # No value in a record is written with groups of digits, so a comma can only be a decimal one.
    tidied = f"translate({cell}, ',\N{MINUS SIGN}', '.-')"
    return f"coalesce(TRY_CAST({cell} AS DOUBLE), TRY_CAST({tidied} AS DOUBLE))"


def _texts(cell: str) -> str:
    items = f"""regexp_extract_all({_text(cell)}, '"(?:[^"]|"")*"|[^; ][^;]*')"""
    unquoted = """CASE WHEN item[1] = '"' THEN replace(item[2:-2], '""', '"') ELSE trim(item) END"""
    return f"""CASE WHEN {cell} IS NULL THEN []
        WHEN {cell} >= '(' AND NOT contains({cell}, '"') AND NOT contains({cell}, '; ')
            AND NOT ends_with({cell}, ' ') THEN string_split({cell}, ';')
        ELSE [{unquoted} FOR item IN {items}] END"""


def _numbers(cell: str) -> str:
    return f"""[{_number("item")} FOR item IN string_split(ltrim({cell}, ''''), ';')]"""


def _map(name: str, header: Header, cells: dict[str, str]) -> str:
    prefix, suffix = ("LZeq_", "Hz") if name == "bands" else ("score_", "")
    entries = [
        f"{{k: {literal(title[len(prefix) :].removesuffix(suffix))}, "
        f"v: {_number(cells[column_name(title)])}}}"
        for title in dict.fromkeys(header.titles)
        if title.startswith(prefix)
    ]
    listed = f"map_from_entries(nullif([each FOR each IN [{', '.join(entries)}] IF each.v NOTNULL], []))"
    return listed if entries else f"NULL::{COLUMNS[name]}"
