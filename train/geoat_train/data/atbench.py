"""The Geo-ATBench layout: a metadata.json, and ID.wav for each entry. `prepare` adds a few keys."""

import functools
import logging
import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from geoat_edge.core.errors import InputError, first_problem
from geoat_edge.core.messages import WINDOW_S
from geoat_edge.maps.osm_pairs import SquareRule, canonical, spell
from geoat_train.data.clips import Clip, Dataset
from geoat_train.documents import Versioned, read_document, read_json, write_json

log = logging.getLogger(__name__)

METADATA = "metadata.json"
CLASS_LABELS = "class_labels.json"
PREPARED = "prepared.json"
CHOSEN = "chosen"
_CURLY = re.compile("[“”].*[“”]", re.DOTALL)
_POI_TEXT = re.compile(
    r'\s*"(.+?)"\s*:\s*"(.*)"\s*|\s*([“”].+?[“”])\s*:\s*([“”].*[“”])\s*|([^"=]+)=(.*)|([^"]+?):\s(.*)',
    re.DOTALL,
)


class Prepared(Versioned):
    """How the pairs beside this file were looked up."""

    square: SquareRule


@functools.lru_cache(maxsize=1 << 16)  # clips then share one copy of each pair
def pair_of(text: str) -> str:
    """Curly quotes stay around the value, since the authors' BERT reads such a text without any quotes."""
    if not (match := _POI_TEXT.fullmatch(text)):
        raise ValueError(f'{text!r} is not written as "key": "value"')
    key, value = (part for part in match.groups() if part is not None)
    return canonical(spell(key.strip().strip("“”"), value))


def poi_text(pair: str) -> str:
    key, _, value = pair.partition("=")
    return f"“{key}”: {value}" if _CURLY.fullmatch(value) else f'"{key}": "{value}"'


def _starts_a_window(offset_s: float) -> float:
    if offset_s % WINDOW_S:
        raise ValueError(f"{offset_s:g} is not a multiple of {WINDOW_S}")
    return offset_s


class Located(BaseModel):
    """What an entry and a CSV's row may both say of a clip."""

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True, allow_inf_nan=False)

    offset_s: Annotated[float, Field(ge=0), AfterValidator(_starts_a_window)] | None = None
    site: str | None = None
    origin: str | None = None
    latitude: float | None = Field(default=None, ge=-90, le=90)
    longitude: float | None = Field(default=None, ge=-180, le=180)

    def clip(self, **fields: Any) -> Clip:
        if (self.latitude is None) != (self.longitude is None):
            raise ValueError("give both latitude and longitude, or neither")
        position = (
            None if self.latitude is None or self.longitude is None else (self.latitude, self.longitude)
        )
        window = None if self.offset_s is None else int(self.offset_s // WINDOW_S)
        chosen = (self.origin or "").casefold() == CHOSEN
        return Clip(window=window, site=self.site or None, position=position, chosen=chosen, **fields)


class Segment(BaseModel):
    label: str = Field(pattern=r"\S")


class Entry(Located):
    id: str = Field(min_length=1)
    segments: list[Segment]  # empty where none of the labels is heard
    poi_texts: list[Annotated[str, AfterValidator(pair_of)]] | None = None
    unsure: list[str] | None = None
    file: str | None = None


def read_metadata(path: Path, audio_dir: Path | None, problems: list[str]) -> list[Clip]:
    entries = read_json(path)
    if not isinstance(entries, list):
        raise InputError(f"{path}: expected a list of entries, each with an id, poi_texts and segments")
    usual = path.parent / "audio"
    folder = audio_dir or (usual if usual.is_dir() else path.parent)
    clips = []
    places: dict[frozenset[str], frozenset[str]] = {}  # clips of one place share one set
    unlabelled = 0
    for number, document in enumerate(entries, start=1):
        if isinstance(document, dict) and document.get("segments") is None:
            unlabelled += 1
            continue
        try:
            entry = Entry.model_validate(document)
            pairs = frozenset(entry.poi_texts or ())
            clip = entry.clip(
                id=entry.id,
                path=(audio_dir or path.parent) / entry.file if entry.file else folder / f"{entry.id}.wav",
                labels=frozenset(segment.label for segment in entry.segments),
                unsure=frozenset(entry.unsure or ()),
                pairs=places.setdefault(pairs, pairs),
            )
            clips.append(clip)
        except ValueError as error:
            reason = first_problem(error) if isinstance(error, ValidationError) else error
            problems.append(f"{path}, entry {number}: {reason}")
    if unlabelled:
        log.warning(f"{path}: leaving out {unlabelled} of {len(entries)} entries, which have no segments")
    return clips


def read_square(folder: Path) -> SquareRule | None:
    return read_document(folder / PREPARED, Prepared).square if (folder / PREPARED).exists() else None


def read_class_labels(*folders: Path) -> list[str] | None:
    """The labels in the first of `folders` that declares any."""
    for path in (folder / CLASS_LABELS for folder in folders):
        if path.exists():
            labels = read_json(path)
            if not (isinstance(labels, list) and all(isinstance(label, str) for label in labels)):
                raise InputError(f"{path}: expected a list of labels")
            return labels
    return None


def refuse_to_overwrite(folder: Path) -> None:
    if taken := [name for name in (METADATA, CLASS_LABELS) if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} exists; remove it, or choose another --out")


def write_dataset(data: Dataset, folder: Path) -> None:
    """The audio stays where it is."""
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / PREPARED, Prepared(square=data.square).model_dump())
    write_json(folder / CLASS_LABELS, data.labels)
    write_json(folder / METADATA, [_entry(clip, folder.resolve()) for clip in data.clips])


def _entry(clip: Clip, folder: Path) -> dict[str, Any]:
    latitude, longitude = clip.position or (None, None)
    entry = {
        "id": clip.id,
        "file": Path(os.path.relpath(clip.path, folder)).as_posix(),
        "offset_s": None if clip.window is None else clip.window * WINDOW_S,
        "site": clip.site,
        "origin": CHOSEN if clip.chosen else None,
        "latitude": latitude,
        "longitude": longitude,
        "segments": [{"label": label} for label in sorted(clip.labels)],
        "unsure": sorted(clip.unsure),
        "poi_texts": [poi_text(pair) for pair in sorted(clip.pairs)],
    }
    return {key: value for key, value in entry.items() if value is not None}
