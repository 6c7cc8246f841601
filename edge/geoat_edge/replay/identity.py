"""The digests that give records their ids, and tell whether an interrupted job is this one."""

import hashlib
import uuid
from collections.abc import Sequence

from geoat_edge.settings import RecordSettings, ReplaySettings
from geoat_edge.sources.recordings import RecordingSource

# A change to a setting that shapes records gives them new ids, and cannot resume an old job.
_FIRST = {
    "node",
    "withhold",
    "scores",
    "bands",
    "calibration_db",
    "coarsen",
    "position",
    "track",
    "map",
    "overpass",
}
# These came after the journal's first version. They count only when set, so that its jobs still resume.
_LATER = {*RecordSettings.model_fields, "channel"} - _FIRST - {"state_dir"}


def source_keys(sources: Sequence[RecordingSource], settings: ReplaySettings, model_id: str) -> list[str]:
    manner: tuple[str, ...] = model_id, settings.model_dump_json(include=_FIRST)
    if (later := settings.model_dump_json(include=_LATER, exclude_defaults=True)) != "{}":
        manner += (later,)
    return [_source_key(source, manner) for source in sources]


def job_key(sources: Sequence[RecordingSource], keys: Sequence[str], settings: ReplaySettings) -> str:
    edited = [path.stat().st_mtime_ns for path in (settings.track, settings.map) if path]
    return _digest(*keys, *edited, *(source.name for source in sources))


def _source_key(source: RecordingSource, manner: object) -> str:
    path, frames = source.recording.path, source.recording.frames
    if not frames:  # a pipe, which carries other sound each time
        return _digest(uuid.uuid4())
    return _digest(manner, path.resolve(), path.stat().st_mtime_ns, frames, source.start)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
