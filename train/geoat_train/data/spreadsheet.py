"""CSV files as spreadsheets save them: a list of clips, and the split files."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from geoat_edge.core.errors import InputError, first_problem
from geoat_edge.core.tables import column_name, find_header
from geoat_edge.core.text import printable
from geoat_train.data.atbench import Located
from geoat_train.data.clips import Clip

log = logging.getLogger(__name__)

_SYNONYMS = {
    "filename": "file", "file_name": "file", "path": "file", "label": "labels", "class_name": "labels",
    "lat": "latitude", "lon": "longitude", "lng": "longitude", "long": "longitude",
}  # fmt: skip
_NUMBERS = ("latitude", "longitude", "offset_s")
_CLIP_COLUMNS = ("file", "labels", "unsure", "site", "origin", "id", *_NUMBERS)
_BLANKS = ("", "NA")  # R writes NA
_QUOTED = "'[^']*'|\"[^\"]*\""
_LIST = re.compile(rf"\[\s*(({_QUOTED})[\s,]*)*\]")  # as pandas and JSON write one


def read_rows(
    path: Path, needed: tuple[str, ...], wanted: tuple[str, ...], problems: list[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and the non-empty `wanted` cells of each row below the header."""
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    if not (found := find_header(lines, needed, _column)):
        raise InputError(f"{path}: found no header row that names {' and '.join(needed)}")
    delimiter, header, start = found.delimiter, found.columns, found.lines_above + 1
    try:
        if repeated := [name for name in wanted if header.count(name) > 1]:
            raise InputError(f"{path}: it has more than one column for {repeated[0]}")
        if ignored := [name for name in header if name and name not in wanted]:
            log.info(f"{path}: ignoring the column(s) {printable(', '.join(ignored))}")
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        widths = Counter(map(len, csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)))
        last = start
        for row in reader:
            first, last = last, start + reader.line_num
            cells = [cell.strip() for cell in row]
            if last - first > 1 and not _quotes_close(lines[first:last], delimiter):
                problems.append(f"{path}, line {first + 1}: a cell opens a double quote and never closes it")
            elif any(cells[len(header) :]) or (
                len(cells) > len(header) and widths[len(header)] and _labels_spill(header, cells)
            ):
                problems.append(
                    f"{path}, line {last}: it has more cells than the header; "
                    f"put a cell that holds {delimiter!r} in double quotes"
                )
            elif any(cells) and [_column(cell) for cell in cells[: len(header)]] != header:
                named = zip(header, cells, strict=False)
                yield last, {name: cell for name, cell in named if cell not in _BLANKS and name in wanted}
    except csv.Error as error:
        raise InputError(f"{path} is not a readable CSV file: {error}") from None


def _labels_spill(header: list[str], cells: list[str]) -> bool:
    """Whether an unquoted second label could have pushed a row's last, empty cell past the header."""
    after = zip(header, header[1:], cells[1:], strict=False)
    return any(
        name == "labels" and following in ("unsure", "site") and cell for name, following, cell in after
    )


def _quotes_close(lines: list[str], delimiter: str) -> bool:
    """A lenient reader takes the rows after a stray quote for the rest of its cell."""
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _column(title: str) -> str:
    name = column_name(title)
    return _SYNONYMS.get(name, name)


def _names(cell: str) -> frozenset[str]:
    if _LIST.fullmatch(cell):
        cell = ";".join(name[1:-1] for name in re.findall(_QUOTED, cell))
    return frozenset(name for name in re.split(r"[,;|\n]", cell) if name.strip())


def read_clips(path: Path, audio_dir: Path | None, problems: list[str]) -> list[Clip]:
    clips = []
    for line, row in read_rows(path, ("file", "labels"), _CLIP_COLUMNS, problems):
        # None of these numbers has thousands to group, so a comma in one is a decimal comma.
        numbers = {
            name: row[name].replace(",", ".").replace("\N{MINUS SIGN}", "-") for name in row.keys() & _NUMBERS
        }
        try:
            if "file" not in row:
                raise ValueError("it names no file")
            located = Located.model_validate(row | numbers)
            file = Path(row["file"].replace("\\", "/")).expanduser()
            name = file.as_posix() + (f"@{located.offset_s:.0f}" if located.offset_s else "")
            clip = located.clip(
                id=row.get("id", name),
                path=audio_dir / file if audio_dir else _beside(path.parent, file),
                labels=_names(row.get("labels", "")),
                unsure=_names(row.get("unsure", "")),
            )
            clips.append(clip)
        except ValidationError as error:
            problems.append(
                f"{path}, line {line}: {first_problem(error)}, not {error.errors()[0]['input']!r}"
            )
        except ValueError as error:
            problems.append(f"{path}, line {line}: {error}")
    return clips


def _beside(folder: Path, file: Path) -> Path:
    nested = folder / "audio" / file
    return nested if nested.exists() and not (folder / file).exists() else folder / file
