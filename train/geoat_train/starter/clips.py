"""The openly licensed clips that the starter is fitted on."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr

from geoat_edge.audio.sound_files import read_clip
from geoat_edge.core.errors import InputError

RATE = 16_000
_COLUMNS = (
    "file",
    "split",
    "open",
    "labels",
    "unsure",
    "group",
    "source",
    "freesound_id",
    "author",
    "licence",
)

Row = dict[str, str]


@dataclass(frozen=True)
class Clip:
    samples: np.ndarray
    labels: tuple[str, ...]  # none for a sound outside the classes
    unsure: tuple[str, ...]  # labels that may or may not be audible
    group: str  # clips of one recording or one maker


def read_sound(path: Path) -> np.ndarray:
    return soxr.resample(*read_clip(path), RATE)


def open_rows(table: Path) -> list[Row]:
    """The rows that shipped parameters may be fitted on."""
    with table.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file, delimiter="\t")
        if missing := [column for column in _COLUMNS if column not in (reader.fieldnames or ())]:
            raise InputError(f"{table} lacks the column {missing[0]}")
        return [row for row in reader if row["split"] == "fit" and row["open"] == "yes"]


def recorded_clip(row: Row, folder: Path) -> Clip:
    labels, unsure = (tuple(filter(None, row[column].split(";"))) for column in ("labels", "unsure"))
    return Clip(read_sound(folder / row["file"]), labels, unsure, row["group"])


def credits(rows: list[Row]) -> str:
    """A table of recordists, with the licence and the Freesound numbers of their recordings."""
    numbers = defaultdict(set)
    for row in rows:
        numbers[row["author"], row["source"], row["licence"]].add(row["freesound_id"])
    lines = ["\t".join([*maker, " ".join(sorted(ids))]).rstrip() for maker, ids in numbers.items()]
    return "\n".join(["recordist\tset\tlicence\tfreesound.org/s/", *sorted(lines, key=str.lower), ""])
