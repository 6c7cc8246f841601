"""A window and its position become a record here, for both `run` and `replay`."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from geoat_edge.audio.flags import input_flags
from geoat_edge.audio.levels import measure
from geoat_edge.core.messages import Clock, Flag, Position, Record, Tag, is_deaf
from geoat_edge.maps.surroundings import Place
from geoat_edge.model.tagger import Tagger
from geoat_edge.privacy import coarsened, shown_labels
from geoat_edge.settings import RecordSettings


@dataclass(frozen=True)
class Window:
    """Mono samples at the source's own rate, and what the source knows of them."""

    name: str  # unique for this node
    samples: np.ndarray
    rate: int
    start: datetime | None
    clock: Clock
    position: Position | None
    place: Place
    calibration_db: float | None
    flags: tuple[Flag, ...] = ()
    file: str | None = None
    offset_s: float | None = None


def make_record(window: Window, tagger: Tagger, settings: RecordSettings) -> Record:
    """The record has every score, which events need; `as_published` drops them."""
    manifest = tagger.bundle.manifest
    flags = list(dict.fromkeys([*input_flags(window.samples), *window.flags]))
    heard = tagger.scores(window.samples, window.rate, window.place.pairs)
    if is_deaf(flags):
        heard = np.zeros_like(heard)
    by_label = dict(zip(manifest.labels, heard.round(4).tolist(), strict=True))
    scores = {label: by_label[label] for label in shown_labels(manifest.labels, settings.withhold)}
    tags = [
        Tag(label=label, score=score)
        for label, score in scores.items()
        if score >= manifest.thresholds[label]
    ]
    position = window.position
    return Record(
        id=f"{settings.node}/{window.name}",
        node=settings.node,
        start=window.start,
        duration_s=round(len(window.samples) / window.rate, 6),
        clock=window.clock,
        position=coarsened(position, settings.coarsen) if position and settings.coarsen else position,
        context=window.place.state,
        tags=sorted(tags, key=lambda tag: -tag.score),
        level=measure(window.samples, window.rate, window.calibration_db, settings.bands),
        flags=flags,
        model=tagger.id,
        scores=scores,
        file=window.file,
        offset_s=window.offset_s,
    )


def as_published(record: Record, settings: RecordSettings) -> Record:
    return record if settings.scores else record.model_copy(update={"scores": None})
