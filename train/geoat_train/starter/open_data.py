"""The sets that the shipped starter is fitted on: `python -m geoat_train.starter.open_data TEST_DATA OUT`."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import soundfile
import soxr
import tomli
import typer

from geoat_edge.core.labels import ROAD_VEHICLES
from geoat_edge.core.messages import WINDOW_S
from geoat_edge.core.program import new_app, run_app
from geoat_train.data.clips import Clip
from geoat_train.starter.sounds import RATE
from geoat_train.starter.teacher import Teacher

Row = dict[str, str]
Scores = Mapping[str, float]

# The teacher's scores from which a class may be there, and from which one that it knows well is there.
_HINT, _FAINT_HINT, _SURE, _SURE_OF_TRAFFIC, _CLEAR = 0.1, 0.04, 0.5, 0.25, 0.8
_KNOWN_WELL = ("Speech", "Music", "Bird sounds", "Crickets", "Waves", "Metro")
_OFTEN_FAINT = ("Speech", "Music", "Bird sounds", "Footsteps", "Laughter", "Shout or scream")
# Heard in any rumble, so the teacher's word counts only at the places that open_data.toml lists.
_MISHEARD = ("Boat", "Tram", "Train", "Metro", "Waves", "Explosion")
# What SONYC's classes do not cover.
_BESIDE_SONYC = ("Bird sounds", "Footsteps", "Bell", "Falling water/Rain", "Wind", "Plane", "Helicopter")
_MAPPING: dict[str, Any] = tomli.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Entry:
    """A row of the trainer's CSV."""

    file: Path
    labels: frozenset[str]
    unsure: frozenset[str]
    site: str
    offset_s: int = 0


def fit_rows(data: Path) -> tuple[list[Row], list[Row]]:
    """The rows of sounds/ and of streets/ that shipped parameters may be fitted on."""
    sounds, streets = (_read(data / name / "clips.tsv") for name in ("sounds", "streets"))
    return (
        [row for row in sounds if (row["split"], row["open"]) == ("fit", "yes")],
        [row for row in streets if row["use"] == "fit"],
    )


def credits(sounds: list[Row], streets: list[Row]) -> str:
    """A table of recordists, with the licence and the Freesound numbers of their recordings."""
    numbers = defaultdict(set)
    for row in sounds:
        numbers[row["author"], row["source"], row["licence"]].add(row["freesound_id"])
    for row in streets:
        source, _, number = row["source"].partition("Freesound ")
        maker = row["author"], "Freesound" if number else source or row["set"], row["licence"]
        numbers[maker].add(number)
    lines = ["\t".join([*maker, " ".join(sorted(ids))]).rstrip() for maker, ids in numbers.items()]
    return "\n".join(["recordist\tset\tlicence\tfreesound.org/s/", *sorted(lines, key=str.lower), ""])


def write_sets(
    data: Annotated[Path, typer.Argument(metavar="TEST_DATA", help="Folder with sounds, streets and peers.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="Folder for the CSVs and synthesised sound.")],
) -> None:
    """Write sounds.csv, floors.csv, streets.csv and credits.tsv, from the openly licensed `fit` clips."""
    out.mkdir(parents=True, exist_ok=True)
    sound_rows, street_rows = fit_rows(data)
    sounds = [*_synthesised(out), *(_single_sound(row, data / "sounds") for row in sound_rows)]
    floors, streets = [], []
    teacher = Teacher(data / "peers")
    for row in street_rows:
        for entry, scores in _windows(row, data / "streets", teacher):
            hints = _hints(scores)
            if row["set"] == "sonyc":
                unsure = hints.intersection(_BESIDE_SONYC) | {"Ventilation"}
                streets.append(replace(entry, labels=_names(row["labels"]), unsure=unsure))
            elif row["set"] == "places":
                floors.append(entry := _taught(entry, scores))
                if max(scores["Music"], scores["Speech"] - 0.15, scores["Metro"]) > _CLEAR:
                    sounds.append(entry)
            else:
                entry, is_floor = _titled(entry, row, hints)
                sounds.append(entry)
                floors += [entry] * is_floor
    for name, entries in (("sounds", sounds), ("floors", floors), ("streets", streets)):
        _write(out / f"{name}.csv", entries)
    (out / "credits.tsv").write_text(credits(sound_rows, street_rows), encoding="utf-8")


def _single_sound(row: Row, folder: Path) -> Entry:
    more = _MAPPING["originals"].get(row["original"], {})
    labels, unsure = (_names(row[column]).union(more.get(column, ())) for column in ("labels", "unsure"))
    return Entry(folder / row["file"], labels, unsure, row["group"])


def _synthesised(out: Path) -> Iterator[Entry]:
    from geoat_train.starter.machines import machine_sounds
    from geoat_train.starter.synthesis import synthetic_sounds

    (out / "made").mkdir(exist_ok=True)
    for number, (samples, label, unsure, maker) in enumerate([*synthetic_sounds(), *machine_sounds()]):
        soundfile.write(path := out / f"made/{number}.flac", 0.5 * samples / np.abs(samples).max(), RATE)
        yield Entry(path, _names(label), frozenset(unsure), maker)


def _windows(row: Row, folder: Path, teacher: Teacher) -> Iterator[tuple[Entry, Scores]]:
    path = folder / row["file"]
    for window in range(max(1, math.floor(soundfile.info(path).duration / WINDOW_S + 0.1))):
        samples = soxr.resample(*Clip("", path, window).read(), RATE)
        scores = teacher(np.pad(samples, (0, max(0, RATE - len(samples)))))
        yield Entry(path, frozenset(), frozenset(), row["site"], window * WINDOW_S), scores


def _hints(scores: Scores) -> frozenset[str]:
    hinted = (label for label, s in scores.items() if s > (_FAINT_HINT if label in _OFTEN_FAINT else _HINT))
    return frozenset(hinted).difference(_MISHEARD)


def _taught(entry: Entry, scores: Scores) -> Entry:
    possible = {label for label, places in _MAPPING["places"].items() if entry.file.stem in places}
    labels = {
        label
        for label in _KNOWN_WELL
        if scores[label] > _SURE and (label in possible or label not in _MISHEARD)
    }
    unsure = _hints(scores) | possible | {"Ventilation"}
    if "Road traffic" in possible and scores["Road traffic"] > _SURE_OF_TRAFFIC:
        labels |= {"Road traffic", "Car"} if scores["Car"] > _SURE_OF_TRAFFIC else {"Road traffic"}
        unsure |= set(ROAD_VEHICLES)
    if "Metro" in possible:
        unsure |= {"Train"}
    if labels & {"Metro", "Waves"}:
        unsure -= {"Road traffic", *ROAD_VEHICLES}
    return replace(entry, labels=frozenset(labels), unsure=unsure - labels)


def _titled(entry: Entry, row: Row, hints: frozenset[str]) -> tuple[Entry, bool]:
    """The entry of a vehicle or an ambience, and whether it may lie under other sounds."""
    if row["set"] == "kerb":
        known = _MAPPING["kerb"][row["labels"]]
        is_floor = "Tram" not in known["labels"]
    else:
        known = next(own for part, own in _MAPPING["ambience"].items() if part in row["title"].lower())
        is_floor = known.get("floor", False)
    unsure = hints.intersection(_OFTEN_FAINT).union(known.get("unsure", ()))
    # The cars are of two recordists, who would each count as one recording.
    site = f"{entry.site} {entry.file.stem[-1]}" if row["labels"] == "car" else entry.site
    return replace(entry, labels=frozenset(known.get("labels", ())), unsure=unsure, site=site), is_floor


def _names(cell: str) -> frozenset[str]:
    return frozenset(filter(None, cell.split(";")))


def _read(table: Path) -> list[Row]:
    with table.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def _write(table: Path, entries: Iterable[Entry]) -> None:
    with table.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "labels", "unsure", "site", "offset_s"])
        for entry in entries:
            names = (";".join(sorted(own)) for own in (entry.labels, entry.unsure))
            writer.writerow([entry.file.resolve(), *names, entry.site, entry.offset_s])


if __name__ == "__main__":
    app = new_app("")
    app.command()(write_sets)
    run_app(app)
