"""The validation clips on which graphs are calibrated and compared."""

import random
from pathlib import Path

from geoat_edge.core.errors import InputError
from geoat_train.data.clips import Clip, moved
from geoat_train.run import Run
from geoat_train.settings import STARTER


def validation_clips(run: Run, most: int, audio_dir: Path | None) -> list[Clip]:
    """In a fixed random order, so that any leading part is a fair sample."""
    # An adapted starter is cross-validated, and keeps no clips apart.
    clips = moved(run.clips("train" if run.config.backbone == STARTER else "validation"), audio_dir)
    clips = random.Random(0).sample(clips, min(most, len(clips)))
    if run.config.backbone and (lost := next((clip for clip in clips if not clip.path.is_file()), None)):
        raise InputError(
            f"the validation clip {lost.path} is missing; name the clips' folder with --audio-dir"
        )
    if run.config.backbone != STARTER and not any(clip.labels for clip in clips):
        raise InputError(f"none of the {len(clips)} validation clips has a label; raise --clips")
    return clips
