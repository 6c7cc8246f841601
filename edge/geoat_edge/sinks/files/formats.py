"""The file formats. Each writes messages as they come, so memory does not grow with the job."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import TextIO

from geoat_edge.core.errors import UsageError
from geoat_edge.core.messages import Event, Record
from geoat_edge.events import EventTracker
from geoat_edge.sinks.files.rows import EVENT_COLUMNS, as_text, flatten

Messages = Iterable[Record | Event]
# Raven wants a frequency range for its boxes. A tag has none, so they span that of most everyday sound.
_RAVEN_TOP_HZ = 8000


@dataclass(frozen=True)
class Results:
    """A job's messages, which can be read more than once."""

    scored_records: Callable[[], Iterator[Record]]
    thresholds: dict[str, float]
    keep_scores: bool
    lengths_s: Mapping[str | None, float]

    def records(self) -> Iterator[Record]:
        return (shown(record, self.keep_scores) for record in self.scored_records())

    def events(self) -> Iterator[Event]:
        return (event for event, _, _ in self.events_on_timeline())

    def events_on_timeline(self) -> Iterator[tuple[Event, float, float]]:
        """Each event with its start and end in seconds, were the recordings laid end to end."""
        tracker, elapsed, last_end = EventTracker(self.thresholds), 0.0, 0.0
        file_starts: dict[str | None, float] = {}

        def placed(events: list[Event]) -> Iterator[tuple[Event, float, float]]:
            return ((event, file_starts[event.file] + (event.offset_s or 0), last_end) for event in events)

        for record in self.scored_records():
            # A recording can be longer than its windows, since a very short tail is not tagged.
            length_s = self.lengths_s.get(record.file, (record.offset_s or 0) + record.duration_s)
            elapsed = file_starts.setdefault(record.file, elapsed) + length_s
            yield from placed(tracker.add(record, record.scores or {}))
            last_end = file_starts[record.file] + (record.offset_s or 0) + record.duration_s
        yield from placed(tracker.close())


Renderer = Callable[[Results, TextIO], None]


def shown(record: Record, keep_scores: bool) -> Record:
    return record if keep_scores else record.model_copy(update={"scores": None})


def renderer_for(path: Path, of_events: bool) -> Renderer:
    """Label formats hold events either way."""
    name, suffix = path.name.lower(), path.suffix.lower()
    if name.endswith((".selections.txt", ".raven.txt", ".raven")):
        return _write_raven
    if suffix == ".txt":
        return _write_audacity
    if suffix == ".csv" and of_events:
        return _write_events_csv
    if write := _WRITERS.get(suffix):
        return lambda results, file: write(results.events() if of_events else results.records(), file)
    raise UsageError(
        f"{path}: the name must end in .jsonl, .csv, .geojson, .selections.txt (Raven) or .txt (Audacity)"
    )


def _write_json_lines(messages: Messages, file: TextIO) -> None:
    file.writelines(message.model_dump_json() + "\n" for message in messages)


def _write_csv(messages: Messages, file: TextIO) -> None:
    writer = None
    for message in messages:
        row = flatten(message)
        if writer is None:
            writer = csv.DictWriter(file, list(row))
            writer.writeheader()
        writer.writerow({name: as_text(cell) for name, cell in row.items()})


def _write_events_csv(results: Results, file: TextIO) -> None:
    """A quiet recording has no events, and its table still needs a header."""
    _write_csv(results.events(), file)
    if not file.tell():
        csv.writer(file).writerow(EVENT_COLUMNS)


def _write_geojson(messages: Messages, file: TextIO) -> None:
    file.write('{"type": "FeatureCollection", "features": [')
    for index, message in enumerate(messages):
        place = message.position
        point = {"type": "Point", "coordinates": [place.lon, place.lat]} if place else None
        feature = {"type": "Feature", "geometry": point, "properties": flatten(message)}
        file.write(("," if index else "") + "\n" + json.dumps(feature, ensure_ascii=False))
    file.write("\n]}\n")


def _write_raven(results: Results, file: TextIO) -> None:
    file.write(
        "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\t"
        "Begin File\tBegin Path\tFile Offset (s)\tAnnotation\tScore\n"
    )
    for number, (event, begin, end) in enumerate(results.events_on_timeline(), 1):
        path = event.file or ""
        box = (f"{begin:.3f}", f"{end:.3f}", 0, _RAVEN_TOP_HZ)
        source = (PurePath(path).name, path, event.offset_s)
        file.write(_tabbed((number, "Spectrogram 1", 1, *box, *source, event.label, event.peak_score)))


def _write_audacity(results: Results, file: TextIO) -> None:
    for event, begin, end in results.events_on_timeline():
        file.write(_tabbed((f"{begin:.3f}", f"{end:.3f}", event.label)))


def _tabbed(cells: Iterable[object]) -> str:
    """Neither program knows quoting, so a tab or line break in a cell becomes a space."""
    return "\t".join(str(cell).translate({9: " ", 10: " ", 13: " "}) for cell in cells) + "\n"


_WRITERS = {
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".csv": _write_csv,
    ".geojson": _write_geojson,
}
