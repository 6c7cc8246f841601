"""Records and events as flat rows, for CSV and GeoJSON."""

import csv
import io
from collections.abc import Iterable
from typing import Any

from geoat_edge.audio.levels import BANDS
from geoat_edge.core.messages import Alert, Event, Record

# A spreadsheet would run a cell that starts with one of these. An apostrophe before it makes it text.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")
_POSITION = {"lat": "lat", "lon": "lon", "position_source": "source", "position_age_s": "age_s"}
Row = Record | Event | Alert


def columns(topic: str) -> list[str]:
    """Empty for windows, whose columns depend on the settings."""
    fields = {"events": Event.model_fields, "alerts": Alert.model_fields}.get(topic, {})
    split_up = {"position": list(_POSITION), "tags": ["tags", "tag_scores"]}
    return [column for name, field in fields.items() for column in split_up.get(name, [field.alias or name])]


def flatten(message: Row) -> dict[str, Any]:
    row: dict[str, Any] = {}
    seconds = None
    for name, value in message.model_dump(mode="json").items():
        if name == "position":
            row |= {column: value and value[key] for column, key in _POSITION.items()}
        elif name == "tags":
            row["tags"] = _join(tag["label"] for tag in value)
            row["tag_scores"] = _join(tag["score"] for tag in value)
        elif name == "flags":
            row["flags"] = _join(value)
        elif name == "level":
            bands = value.pop("bands", None)
            seconds = value.pop("LAeq_1s", None)
            row |= value
            # Every band has a column, since the next file may have a higher rate.
            row |= {} if bands is None else {f"LZeq_{band}Hz": bands.get(band) for band in BANDS}
        elif name == "scores":
            row |= {f"score_{label}": score for label, score in value.items()}
        else:
            row[name] = value
    # Last, so that the columns before them keep their places.
    if isinstance(message, Record):
        row["LAeq_1s"] = _join(seconds or ())
        row |= {name: getattr(message.position, name, None) for name in ("speed_m_s", "accuracy_m")}
    return row


def as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def split(cell: str) -> list[str]:
    return next(csv.reader([cell], delimiter=";", skipinitialspace=True), [])


def _join(items: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=";").writerow(items)
    return line.getvalue().removesuffix("\r\n")
