"""Reading records from JSON Lines, as `replay` or `mosquitto_sub` wrote them, and from our CSV."""

import csv
import gzip
import json
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any, Literal, TextIO

from pydantic import AwareDatetime, Field, TypeAdapter, ValidationError
from typing_extensions import NotRequired, TypedDict

from geoat_edge.core.errors import InputError, first_problem
from geoat_edge.core.messages import LevelUnit
from geoat_edge.sinks.files.rows import from_text, split

_MAX_LINE = 1 << 20
_MAX_LINES_BEFORE_HEADER = 20
_Decibels = Annotated[float, Field(ge=-500, le=500)]
_Seconds = Annotated[float, Field(ge=0, le=3600)]
_Latitude = Annotated[float, Field(ge=-90, le=90)]
_Longitude = Annotated[float, Field(ge=-180, le=180)]


class _Level(TypedDict):
    unit: LevelUnit
    LAeq: _Decibels
    LAFmax: _Decibels
    LA90: _Decibels


class _Position(TypedDict):
    lat: _Latitude
    lon: _Longitude


class _Tag(TypedDict):
    label: str


class _Record(TypedDict):
    """The part of a record that a report uses."""

    schema: NotRequired[Literal[1]]
    id: str
    node: str
    start: AwareDatetime | None
    duration_s: _Seconds
    clock: str
    position: _Position | None
    tags: list[_Tag]
    level: _Level
    flags: list[str]
    model: str


# Plain tuples, since a report may read many millions.
Names = tuple[str, str, str, tuple[str, ...], tuple[str, ...]]
Values = tuple[
    LevelUnit,
    AwareDatetime | None,
    _Seconds,
    _Decibels,
    _Decibels,
    _Decibels,
    _Latitude | None,
    _Longitude | None,
]
Window = tuple[str, Names, Values]
_NAMES = ("node", "model", "clock", "tags", "flags")
_VALUES = ("unit", "start", "duration_s", "LAeq", "LAFmax", "LA90", "lat", "lon")

_RECORD = TypeAdapter(_Record).validator
_CELLS = TypeAdapter(Values).validator
_LABEL = itemgetter("label")


@dataclass
class Damage:
    """Lines that look like records and could not be read."""

    lines: int = 0
    first: str = ""

    def note(self, path: Path, line: int, reason: str) -> None:
        self.lines += 1
        self.first = self.first or f"{path}, line {line}: {reason}"


def read_all(paths: Iterable[Path], damage: Damage) -> Iterator[Window]:
    """The path `-` is stdin. Messages that are not records are passed over."""
    windows = chain.from_iterable(_read(path, damage) for path in paths)
    if (first := next(windows, None)) is None:
        raise InputError(damage.first or "found no records; give what `replay` or `mosquitto_sub` wrote")
    return chain([first], windows)


def window_of(record: _Record) -> Window:
    """The record's id, its `_NAMES` and its `_VALUES`."""
    level, place = record["level"], record["position"]
    lat, lon = (place["lat"], place["lon"]) if place else (None, None)
    labels = tuple(map(_LABEL, record["tags"]))
    return (
        record["id"],
        (record["node"], record["model"], record["clock"], labels, tuple(record["flags"])),
        (
            level["unit"],
            record["start"],
            record["duration_s"],
            level["LAeq"],
            level["LAFmax"],
            level["LA90"],
            lat,
            lon,
        ),
    )


def _read(path: Path, damage: Damage) -> Iterator[Window]:
    try:
        with _open(path) as file:
            lines = _lines(file, path)
            opening = list(islice(lines, _MAX_LINES_BEFORE_HEADER))
            if opening and "\0" in opening[0]:
                raise UnicodeError
            for index, line in enumerate(opening):
                if delimiter := _header_delimiter(line):
                    yield from _from_csv(chain(opening[index:], lines), delimiter, index, path, damage)
                    return
            yield from _from_json_lines(chain(opening, lines), path, damage)
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; give JSON Lines or CSV, saved as UTF-8") from None
    except (EOFError, zlib.error, csv.Error) as error:
        damage.lines += 1
        damage.first = damage.first or f"{path} breaks off: {error}"
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None


def _open(path: Path) -> AbstractContextManager[TextIO]:
    source = sys.stdin.fileno() if str(path) == "-" else path
    opener: Any = gzip.open if path.suffix == ".gz" else open
    return opener(source, "rt", encoding="utf-8-sig", errors="surrogateescape", newline="")


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    for line in iter(partial(file.readline, _MAX_LINE), ""):
        if len(line) == _MAX_LINE:
            raise InputError(f"{path} has a line of over 1 MB; give one record a line")
        yield line


def _from_json_lines(lines: Iterable[str], path: Path, damage: Damage) -> Iterator[Window]:
    for number, line in enumerate(lines, 1):
        # `mosquitto_sub -v` puts the topic first.
        brace = line.find("{")
        if brace < 0:
            if not "".join(line.split()).isprintable():
                damage.note(path, number, "it is not text")
            continue
        try:
            yield window_of(_RECORD.validate_json(line[brace:]))
        except ValidationError as error:
            message = None
            with suppress(ValueError, RecursionError):
                message = json.loads(line[brace:])
            if message is None:
                damage.note(path, number, "it is not one whole JSON object, as each line must be")
            elif "level" in message or ("id" in message and "tags" in message):
                _check_version(message.get("schema"), path)
                damage.note(path, number, first_problem(error))


def _header_delimiter(line: str) -> str | None:
    for delimiter in ",;\t|":
        if {"laeq", "duration_s"} <= {cell.strip(' \r\n"').lower() for cell in line.split(delimiter)}:
            return delimiter
    return None


def _from_csv(
    lines: Iterable[str], delimiter: str, skipped: int, path: Path, damage: Damage
) -> Iterator[Window]:
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    heading = next(rows)
    if "peak_score" in heading:  # a table of events
        return
    keys_of, names_of, values_of = _pickers(heading, path)
    for row in rows:
        try:
            schema, key = keys_of(row)
            if schema != "1" and schema.strip().isdecimal():
                _check_version(float(schema), path)
            yield from_text(key.strip()), _names(names_of(row)), _values(values_of(row))
        except (IndexError, ValidationError) as error:
            # Files that were joined each bring a heading, and need not have the same columns.
            if _header_delimiter(",".join(row)):
                keys_of, names_of, values_of = _pickers(row, path)
            elif "".join(row).strip():
                damage.note(path, skipped + rows.line_num, _row_problem(error))


def _pickers(heading: list[str], path: Path) -> Iterator[Callable[[list[str]], tuple[str, ...]]]:
    columns = [name.strip().removeprefix("\ufeff").lower() for name in heading]
    for names in (("schema", "id"), _NAMES, _VALUES):
        if missing := [name for name in names if name.lower() not in columns]:
            raise InputError(
                f"{path} has no column {missing[0]!r}; a report needs records, as `replay` writes them"
            )
        yield itemgetter(*(columns.index(name.lower()) for name in names))


def _row_problem(error: IndexError | ValidationError) -> str:
    if isinstance(error, IndexError):
        return "it has too few cells"
    problem = error.errors()[0]
    return f"{_VALUES[int(problem['loc'][0])]}: {problem['msg']}"


@lru_cache(maxsize=1 << 14)
def _names(cells: tuple[str, ...]) -> Names:
    "".join(cells).encode()  # raises if the file was saved in another encoding
    node, model, clock, tags, flags = (from_text(cell.strip()) for cell in cells)
    return node, model, clock, tuple(split(tags)), tuple(split(flags))


def _values(cells: tuple[str, ...]) -> Values:
    unit, start, duration, mean, highest, background, lat, lon = cells
    # A spreadsheet's day number would be read as seconds since 1970.
    time = start.strip() if ":" in start else f"{start}?" if start else None
    numbers = (duration, mean, highest, background, *((lat, lon) if lat or lon else (None, None)))
    try:
        return _CELLS.validate_python((unit, time, *numbers))
    except ValidationError:
        # No value reaches 1000, so a comma can only be a decimal one.
        tidied = (cell and cell.strip().replace(",", ".").replace("\N{MINUS SIGN}", "-") for cell in numbers)
        return _CELLS.validate_python((unit.strip(), time, *tidied))


def _check_version(version: object, path: Path) -> None:
    if isinstance(version, int | float) and version > 1:
        raise InputError(
            f"{path} has records of schema {version:g}, from a newer geoat; upgrade to read them"
        )
