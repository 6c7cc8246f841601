"""The windows table: one flat row for each record."""

import json

from geoat_edge.analysis.database import literal

LEVELS = ("LAeq", "LCeq", "LZeq", "LAFmax", "LCpeak", "LA10", "LA90")
COLUMNS = {
    "id": "VARCHAR",
    "node": "VARCHAR",
    "start": "TIMESTAMPTZ",
    "duration_s": "DOUBLE",
    "clock": "VARCHAR",
    "lat": "DOUBLE",
    "lon": "DOUBLE",
    "position_source": "VARCHAR",
    "position_age_s": "DOUBLE",
    "speed_m_s": "DOUBLE",
    "accuracy_m": "DOUBLE",
    "context": "VARCHAR",
    "tags": "VARCHAR[]",
    "tag_scores": "DOUBLE[]",
    "unit": "VARCHAR",
    **dict.fromkeys(LEVELS, "DOUBLE"),
    "LAeq_1s": "DOUBLE[]",
    "bands": "MAP(VARCHAR, DOUBLE)",
    "flags": "VARCHAR[]",
    "model": "VARCHAR",
    "scores": "MAP(VARCHAR, DOUBLE)",
    "file": "VARCHAR",
    "offset_s": "DOUBLE",
}
# What roll-ups read.
MEASURED = (
    *("node", "start", "duration_s", "clock", "lat", "lon", "speed_m_s", "tags"),
    *("unit", "LAeq", "LAFmax", "LA90", "flags", "model"),
)

_POSITION = {
    **{name: name for name in ("lat", "lon", "speed_m_s", "accuracy_m")},
    "position_source": "source",
    "position_age_s": "age_s",
}
_LEVEL = ("unit", *LEVELS, "LAeq_1s", "bands")
_TAGS = {"tags": "label", "tag_scores": "score"}


def time_from_text(text: str) -> str:
    """SQL for a time in ISO 8601; null unless it has a zone. A cast that looks for zones is slow."""
    return rf"""CASE
        WHEN ends_with({text}, 'Z') THEN make_timestamptz(epoch_us(TRY_CAST({text} AS TIMESTAMP)))
        WHEN regexp_matches({text}, ':\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)\s*$')
            THEN TRY_CAST(trim({text}) AS TIMESTAMPTZ) END"""


def parsed(text: str, columns: tuple[str, ...]) -> str:
    """SQL for a struct with the `columns` of a record, from JSON."""
    shape = {
        "schema": "DOUBLE",
        **{name: COLUMNS[name] for name in columns if name not in (*_POSITION, *_LEVEL)},
        "start": "VARCHAR",
        "position": {key: COLUMNS[name] for name, key in _POSITION.items() if name in columns},
        "level": {name: COLUMNS[name] for name in _LEVEL if name in columns},
        "tags": [{"label": "VARCHAR", "score": "DOUBLE"}],
    }
    return f"from_json({text}, {literal(json.dumps(shape))})"


def flattened(record: str, columns: tuple[str, ...]) -> str:
    """SQL that selects the `columns` from such a struct."""
    cells = {
        "start": time_from_text(f"{record}.start"),
        **{name: f"{record}.position.{key}" for name, key in _POSITION.items()},
        **{name: f"{record}.level.{name}" for name in _LEVEL},
        **{name: f"[tag.{key} FOR tag IN {record}.tags]" for name, key in _TAGS.items()},
    }
    return ", ".join(f"{cells.get(name, f'{record}.{name}')} AS {name}" for name in columns)


def from_messages(relation: str, column: str) -> str:
    """A query with all `COLUMNS`, from a relation whose `column` holds valid records as JSON."""
    every = tuple(COLUMNS)
    return f"SELECT {flattened('r', every)} FROM (SELECT {parsed(column, every)} AS r FROM {relation})"
