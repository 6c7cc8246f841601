"""Records with sensible defaults, for tests of what consumes them."""

import contextlib
from collections import Counter
from datetime import datetime, timedelta, timezone

from geoat_edge.core.messages import Level, Record, Tag
from geoat_edge.replay.outlets import open_pipeline
from geoat_edge.settings import ReplaySettings

NOON = datetime(2026, 5, 4, 12, tzinfo=timezone.utc)


def sample_record(index=0, scores=None, level=60.0, unit="dB SPL", first=NOON, node="pole-1", **fields):
    """Window number `index` of a run that began at `first`. Scores from 0.5 up become tags."""
    levels = dict.fromkeys(["LAeq", "LCeq", "LZeq", "LA10", "LA90"], level)
    defaults = {
        "id": f"{node}/run/{index}",
        "node": node,
        "start": first and first + timedelta(seconds=10 * index),
        "duration_s": 10.0,
        "clock": "ntp",
        "position": None,
        "context": "none",
        "tags": [Tag(label=label, score=score) for label, score in (scores or {}).items() if score >= 0.5],
        "level": Level(unit=unit, LAFmax=level + 5, LCpeak=level + 20, **levels),
        "flags": [],
        "model": "tiny-1",
        "scores": scores,
    }
    return Record(**defaults | fields)


@contextlib.contextmanager
def replay_pipeline(output, thresholds, job="job", lengths_s=None, **settings):
    """The pipeline and sinks of `replay --output`, and how many windows an earlier try has done."""
    with contextlib.ExitStack() as stack:
        pipeline, journal = open_pipeline(
            stack, ReplaySettings(output=output, **settings), thresholds, job, lengths_s or {}
        )
        yield pipeline, Counter(record.file for record in journal.records()) if journal else {}
