"""The four tables of the Parquet store. Their columns are a public format; docs/hub-store.md describes it."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from geoat_edge.analysis import windows

FORMAT = 1


@dataclass(frozen=True)
class Table:
    name: str
    columns: Mapping[str, str]
    from_messages: Callable[[str, str], str]
    """A query with the columns, from a relation and its column of checked messages."""
    time: str
    """The column whose UTC day names a row's folder."""
    key: str
    """Rows of a node's day that share it are one."""
    parts: int
    """Files in a day. A node is always in the same one, so its backlog rewrites only that."""

    def part_of(self, node: str) -> int:
        return zlib.crc32(node.encode()) % self.parts

    def between(self, first: float, last: float) -> str:
        since, until = (f"make_timestamptz({round(time * 1000) * 1000})" for time in (first, last))
        return f"{quoted(self.time)} >= {since} AND {quoted(self.time)} < {until}"

    @property
    def day_number(self) -> str:
        return f"epoch_ms({quoted(self.time)}) // 86400000"

    @property
    def empty(self) -> str:
        nulls = ", ".join(f"NULL::{kind} AS {quoted(name)}" for name, kind in self.columns.items())
        return f"(SELECT {nulls} LIMIT 0)"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _from_paths(name: str, cells: Mapping[str, tuple[str, str]], time: str, key: str, parts: int) -> Table:
    """`cells` gives each column's type, and its place in the message."""
    single = [path for kind, path in cells.values() if not kind.endswith("[]")]

    def cell(kind: str, path: str) -> str:
        if kind.endswith("[]"):
            return f"json_extract_string(sent, '${path}')::{kind}"
        text = f"cells[{single.index(path) + 1}]"
        return windows.time_from_text(text) if kind == "TIMESTAMPTZ" else f"{text}::{kind}"

    def from_messages(relation: str, column: str) -> str:
        selected = ", ".join(f"{cell(*place)} AS {quoted(name)}" for name, place in cells.items())
        extracted = f"json_extract_string({column}, {[f'${path}' for path in single]})"
        return f"SELECT {selected} FROM (SELECT {column} AS sent, {extracted} AS cells FROM {relation})"

    return Table(name, {column: kind for column, (kind, _) in cells.items()}, from_messages, time, key, parts)


def _named(kind: str, *names: str) -> dict[str, tuple[str, str]]:
    return {name: (kind, f".{name}") for name in names}


POSITION = {
    "lat": ("DOUBLE", ".position.lat"),
    "lon": ("DOUBLE", ".position.lon"),
    "position_source": ("VARCHAR", ".position.source"),
    "position_age_s": ("DOUBLE", ".position.age_s"),
    "speed_m_s": ("DOUBLE", ".position.speed_m_s"),
    "accuracy_m": ("DOUBLE", ".position.accuracy_m"),
}
_SOUND = {
    **_named("DOUBLE", "duration_s"),
    **_named("VARCHAR", "clock"),
    **POSITION,
    **_named("VARCHAR", "unit"),
    **_named("DOUBLE", "LAeq", "LAFmax"),
}
_SOURCE = {**_named("VARCHAR", "file"), **_named("DOUBLE", "offset_s")}

WINDOWS = Table("windows", windows.COLUMNS, windows.from_messages, time="start", key="id", parts=16)
EVENTS = _from_paths(
    "events",
    {
        **_named("VARCHAR", "id", "node", "label"),
        **_named("TIMESTAMPTZ", "start", "end"),
        **_SOUND,
        **_named("DOUBLE", "peak_score"),
        **_named("VARCHAR", "model"),
        **_SOURCE,
    },
    time="start",
    key="id",
    parts=4,
)
ALERTS = _from_paths(
    "alerts",
    {
        **_named("VARCHAR", "id", "node", "rule", "state"),
        **_named("TIMESTAMPTZ", "time", "start"),
        **_SOUND,
        "tags": ("VARCHAR[]", ".tags[*].label"),
        "tag_scores": ("DOUBLE[]", ".tags[*].score"),
        **_named("VARCHAR", "reason"),
        **_SOURCE,
    },
    time="time",
    key="id",
    parts=1,
)
HEALTH = _from_paths(
    "health",
    {
        **_named("VARCHAR", "node"),
        **_named("TIMESTAMPTZ", "time"),
        **_named("VARCHAR", "version", "model"),
        "faults": ("VARCHAR[]", ".faults[*]"),
        **_named("DOUBLE", "latency_ms"),
        "calibration_offset_db": ("DOUBLE", ".calibration.offset_db"),
        "calibration_origin": ("VARCHAR", ".calibration.origin"),
        "calibration_time": ("TIMESTAMPTZ", ".calibration.time"),
        "message": ("VARCHAR", ""),
    },
    time="time",
    key="time",
    parts=4,
)
TABLES = {table.name: table for table in (WINDOWS, EVENTS, ALERTS, HEALTH)}
