"""Opening a data set, and checking all of it before any work starts."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from geoat_edge.core.errors import InputError
from geoat_edge.core.progress import progress_bar
from geoat_train.data import atbench, spreadsheet
from geoat_train.data.clips import Clip, Dataset, moved, refuse_if_any
from geoat_train.data.labels import occurring, respelt, tidied
from geoat_train.data.splits import find_split_dir
from geoat_train.settings import DataSettings


def load_dataset(path: Path, settings: DataSettings | None = None, split_dir: Path | None = None) -> Dataset:
    """`path` is a CSV, a metadata.json or a folder with one. Logs every problem before it raises."""
    settings = settings or DataSettings()
    source = path / atbench.METADATA if path.is_dir() else path
    if not source.is_file():
        raise InputError(
            f"{source}: no such file; give a CSV of clips, or a folder with a {atbench.METADATA}"
        )
    problems: list[str] = []
    declared, square = settings.labels, None
    if source.suffix.lower() == ".json":
        if square := atbench.read_square(source.parent):  # its paths lead to where the clips were
            clips = moved(atbench.read_metadata(source, None, problems), settings.audio_dir)
        else:
            clips = atbench.read_metadata(source, settings.audio_dir, problems)
        splits = find_split_dir(source, split_dir)
        declared = declared or atbench.read_class_labels(
            source.parent, *([splits / "split_1"] if splits else [])
        )
    else:
        clips = spreadsheet.read_clips(source, settings.audio_dir, problems)
    labels = declared or occurring(clips)
    repeats = Counter(clip.id for clip in clips)
    problems += [
        f"{name} is listed {count} times; give all its labels at once"
        for name, count in repeats.items()
        if count > 1
    ]
    clips = heard(respelt(clips, labels, problems), problems)
    refuse_if_any(problems, source)
    if not any(clip.labels for clip in clips):
        raise InputError(f"{source} lists no labelled clips")
    data = Dataset(source, clips, labels) if declared else tidied(Dataset(source, clips, labels))
    return replace(data, square=square) if square else data


def heard(clips: Sequence[Clip], problems: list[str]) -> list[Clip]:
    """Decode every clip, and note its rate and a digest of its sound."""
    readable = []
    with progress_bar() as progress:
        for clip in progress.track(clips, description="Checking clips"):
            try:
                samples, rate = clip.read()
            except InputError as error:
                problems.append(str(error))
                continue
            digest = hashlib.sha256(b"%d " % rate + samples.tobytes()).hexdigest()[:32]
            readable.append(replace(clip, path=clip.path.resolve(), rate=rate, digest=digest))
    return readable
