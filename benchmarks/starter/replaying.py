"""Scores as users get them: from `geoat-edge replay`, in INT8, without a place."""

from dataclasses import dataclass

import numpy as np
import soundfile
import soxr

from tests.support.processes import edge, json_lines


@dataclass
class Results:
    """Of shape (windows, labels)."""

    labels: list[str]
    scores: np.ndarray
    tags: np.ndarray

    def score(self, labels):
        return self.scores[:, self._columns(labels)].max(axis=1)

    def tagged(self, labels):
        return self.tags[:, self._columns(labels)].any(axis=1)

    def only(self, labels):
        return Results(
            list(labels), self.scores[:, self._columns(labels)], self.tags[:, self._columns(labels)]
        )

    def __getitem__(self, windows):
        return Results(self.labels, self.scores[windows], self.tags[windows])

    def _columns(self, labels):
        return [self.labels.index(label) for label in labels]


def replay(paths, model):
    """The windows of `paths`, in that order."""
    records = json_lines(edge("replay", *paths, "--scores", "--jobs", 1, "--model", model))
    order = {str(path): number for number, path in enumerate(paths)}
    records.sort(key=lambda record: order[record["file"]])
    labels = list(next(record["scores"] for record in records if record.get("scores")))
    tags = [{tag["label"] for tag in record["tags"]} for record in records]
    scores = [[(record.get("scores") or {}).get(label, 0) for label in labels] for record in records]
    return Results(labels, np.array(scores), np.array([[label in own for label in labels] for own in tags]))


def joined(parts):
    return Results(
        parts[0].labels, *(np.vstack([getattr(p, name) for p in parts]) for name in ("scores", "tags"))
    )


def resampled(path, rate, folder):
    samples, own_rate = soundfile.read(path)
    soundfile.write(
        target := folder / f"{path.stem}-{rate}.wav", soxr.resample(samples, own_rate, rate), rate
    )
    return target
