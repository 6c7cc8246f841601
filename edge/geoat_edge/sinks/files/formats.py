"""The file formats. Each writes messages as they come, so memory does not grow with the job."""

import csv
import json
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import TextIO

from geoat_edge.core.errors import UsageError
from geoat_edge.core.messages import Event
from geoat_edge.sinks.files.rows import Row, as_text, columns, flatten
from geoat_edge.sinks.sink import Findings

# Raven wants a frequency range for its boxes. A tag has none, so they span that of most everyday sound.
_RAVEN_TOP_HZ = 8000


class JsonLines:
    def __init__(self, file: TextIO, topic: str, lengths_s: Mapping[str | None, float]) -> None:
        self.file, self.topic, self.lengths_s, self.count = file, topic, lengths_s, 0
        self.begin()

    def begin(self) -> None:
        pass

    def take(self, findings: Findings) -> None:
        for message in findings.messages(self.topic):
            self.write(message)
            self.count += 1

    def write(self, message: Row) -> None:
        self.file.write(message.model_dump_json() + "\n")

    def finish(self) -> None:
        pass


class Csv(JsonLines):
    def write(self, message: Row) -> None:
        row = flatten(message)
        if not self.count:
            self._writer = csv.DictWriter(self.file, columns(self.topic) or list(row))
            self._writer.writeheader()
        self._writer.writerow({name: as_text(cell) for name, cell in row.items()})

    def finish(self) -> None:
        """A quiet recording has no events, and its table still needs a header."""
        if not self.count and (names := columns(self.topic)):
            csv.writer(self.file).writerow(names)


class GeoJson(JsonLines):
    def begin(self) -> None:
        self.file.write('{"type": "FeatureCollection", "features": [')

    def write(self, message: Row) -> None:
        place = message.position
        point = {"type": "Point", "coordinates": [place.lon, place.lat]} if place else None
        feature = {"type": "Feature", "geometry": point, "properties": flatten(message)}
        self.file.write(("," if self.count else "") + "\n" + json.dumps(feature, ensure_ascii=False))

    def finish(self) -> None:
        self.file.write("\n]}\n")


class Audacity(JsonLines):
    """Events, with their start and end in seconds were the recordings laid end to end."""

    def begin(self) -> None:
        self._file_starts: dict[str | None, float] = {}
        self._elapsed = self._last_end = 0.0

    def take(self, findings: Findings) -> None:
        for event in findings.events:
            self.count += 1
            begin = self._file_starts[event.file] + (event.offset_s or 0)
            self.file.write(_tabbed(self.cells(event, f"{begin:.3f}", f"{self._last_end:.3f}")))
        if record := findings.record:
            start, end = self._file_starts.setdefault(record.file, self._elapsed), record.offset_s or 0
            # A recording can be longer than its windows, since a very short tail is not tagged.
            self._elapsed = start + self.lengths_s.get(record.file, end + record.duration_s)
            self._last_end = start + end + record.duration_s

    def cells(self, event: Event, begin: str, end: str) -> Iterable[object]:
        return begin, end, event.label


class Raven(Audacity):
    def begin(self) -> None:
        super().begin()
        self.file.write(
            "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\t"
            "Begin File\tBegin Path\tFile Offset (s)\tAnnotation\tScore\n"
        )

    def cells(self, event: Event, begin: str, end: str) -> Iterable[object]:
        box, path = (begin, end, 0, _RAVEN_TOP_HZ), event.file or ""
        source = (PurePath(path).name, path, event.offset_s)
        return self.count, "Spectrogram 1", 1, *box, *source, event.label, event.peak_score


_FORMATS = {
    (".selections.txt", ".raven.txt", ".raven"): Raven,
    (".txt",): Audacity,
    (".jsonl", ".ndjson"): JsonLines,
    (".csv",): Csv,
    (".geojson",): GeoJson,
}


def format_of(path: Path) -> type[JsonLines]:
    for endings, kind in _FORMATS.items():
        if path.name.lower().endswith(endings):
            return kind
    raise UsageError(
        f"{path}: the name must end in .jsonl, .csv, .geojson, .selections.txt (Raven) or .txt (Audacity)"
    )


def _tabbed(cells: Iterable[object]) -> str:
    """Neither program knows quoting, so a tab or line break in a cell becomes a space."""
    return "\t".join(str(cell).translate({9: " ", 10: " ", 13: " "}) for cell in cells) + "\n"
