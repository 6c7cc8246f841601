"""Scoring a run or a bundle on clips that it has not learnt from."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.core.labels import COARSE_GROUPS
from geoat_edge.core.progress import progress_bar
from geoat_edge.model.bundle import MANIFEST, Bundle, open_bundle
from geoat_edge.model.cpu import load_cpu_backend
from geoat_edge.model.logmel import LogMel
from geoat_train.data.clips import Clip, Dataset, moved, refuse_if_any
from geoat_train.data.labels import coarsened, folded
from geoat_train.data.loading import heard, load_dataset
from geoat_train.data.places import with_map_pairs, with_only_keys
from geoat_train.hardware import choose_hardware
from geoat_train.reports.tables import CONDITIONS
from geoat_train.run import CONFIG, Run, is_run, load_run
from geoat_train.scoring import Scorer, assess
from geoat_train.settings import EvaluateSettings

log = logging.getLogger(__name__)


def evaluate(folder: Path, source: Path | None, settings: EvaluateSettings) -> dict[str, Any]:
    """`source` is a data set, or a run whose clips to use; by default the model's own."""
    model = _open_model(folder)
    about = model.config if isinstance(model, Run) else model.manifest
    if source is None and isinstance(model, Bundle):
        raise UsageError("a bundle lists no clips; give the run that it came from, or a data set, after it")
    source = source or folder
    if is_run(source) and not (run := load_run(source)).clips(settings.part):
        if source.resolve() != folder.resolve() or settings.part != "test" or settings.map:
            raise UsageError(
                f"{source} was cross-validated, and has no {settings.part} clips; give new clips"
            )
        log.info("the run has learnt from all its clips, so these are the figures of its cross-validation")
        return {condition: run.metrics[condition] for condition in CONDITIONS}
    data = _clips_of_run(source, settings) if is_run(source) else load_dataset(source, settings)
    if source.resolve() != folder.resolve():
        data = _without_learnt(data, model)
    if not is_run(source):
        data = _without_chosen(data)
    if settings.map:
        data = with_map_pairs(data, settings.map, about.square)
    elif any(clip.position and not clip.pairs for clip in data.clips) and not is_run(source):
        log.warning("some clips have coordinates but no tags, so they are scored without place; give --map")
    if data.square.side_m != about.square.side_m and any(clip.pairs for clip in data.clips):
        log.warning(
            f"the clips' tags are of {data.square.side_m:g} m squares, and the model learnt from "
            f"{about.square.side_m:g} m ones; give --map to look them up again"
        )
    if about.labels == list(COARSE_GROUPS):
        data = coarsened(data)
    clips = with_only_keys(data.clips, about.square.keys)
    if isinstance(model, Run):
        table = model.pair_table(frozenset().union(*(clip.pairs for clip in clips)), settings.cache_dir)
        scorer = model.scorer(choose_hardware(settings.accelerator, "off"), settings.cache_dir)
        thresholds = model.thresholds
    else:
        table, scorer, thresholds = model.pair_table(), bundle_scorer(model), model.manifest.thresholds
    columns = _shared_labels(data, about.labels)
    return assess(
        lambda clips, contexts: scorer(clips, contexts)[..., list(columns.values())],
        clips,
        table,
        list(columns),
        {label: thresholds[about.labels[column]] for label, column in columns.items()},
    )


def _open_model(folder: Path) -> Run | Bundle:
    if is_run(folder):
        return load_run(folder)
    if (folder / MANIFEST).exists() or not folder.exists():
        return open_bundle(folder)
    raise InputError(f"{folder} is neither a run nor a bundle: it has no {CONFIG} and no {MANIFEST}")


def _clips_of_run(folder: Path, settings: EvaluateSettings) -> Dataset:
    run, problems = load_run(folder), list[str]()
    clips = heard(moved(run.clips(settings.part), settings.audio_dir), problems)
    refuse_if_any(problems, folder)
    return Dataset(folder, clips, run.config.labels, run.config.square)


def _without_learnt(data: Dataset, model: Run | Bundle) -> Dataset:
    if isinstance(model, Bundle):
        if not is_run(data.source):
            log.info(
                "a bundle lists no training clips, so all clips are scored; give its run for held-out ones"
            )
        elif model.manifest.provenance.get("data_digest") not in (
            None,
            load_run(data.source).config.data_digest,
        ):
            log.warning(
                f"{model.folder} was not exported from {data.source}, so it may have learnt from these "
                "clips; give its own run for held-out ones"
            )
        return data
    learnt = {clip.digest for part in ("train", "validation") for clip in model.clips(part)}
    clips = [clip for clip in data.clips if clip.digest not in learnt]
    if not clips:
        raise InputError(f"{model.folder} has learnt from every clip of {data.source}")
    if left_out := len(data.clips) - len(clips):
        log.info(f"leaving out {left_out} clip(s) that the run has learnt from")
    return replace(data, clips=clips)


def _without_chosen(data: Dataset) -> Dataset:
    fair = [clip for clip in data.clips if not clip.chosen]
    if not fair:
        log.warning("every clip was chosen for its scores, so these figures do not hold for other sound")
    elif left_out := len(data.clips) - len(fair):
        log.info(f"leaving out {left_out} chosen clip(s), which are no fair sample")
    return replace(data, clips=fair or data.clips)


def _shared_labels(data: Dataset, known: list[str]) -> dict[str, int]:
    """The data's labels that the model has, with their places in its output."""
    column_of = {folded(label): column for column, label in enumerate(known)}
    columns = {label: column_of[folded(label)] for label in data.labels if folded(label) in column_of}
    if not columns:
        raise InputError(f"the model has none of the labels of {data.source}, such as {data.labels[0]!r}")
    if others := [label for label in data.labels if label not in columns]:
        log.warning(f"the model has no {', '.join(others)}; no figure counts that")
    return columns


def bundle_scorer(bundle: Bundle) -> Scorer:
    """As a node without a GPU would score."""
    backend = load_cpu_backend(bundle)
    logmel = LogMel(bundle.manifest.front_end, bundle.manifest.bandwidth_hz)
    log.info(f"scoring {bundle.id} on {backend.name}")

    def score(clips: Sequence[Clip], contexts: np.ndarray) -> np.ndarray:
        logits = []
        with progress_bar() as progress:
            for row in progress.track(range(len(clips)), description="Scoring clips"):
                frames = logmel(*clips[row].read())
                logits.append([backend.logits(frames, context) for context in contexts[:, row]])
        return 0.5 + 0.5 * np.tanh(np.stack(logits, axis=1).astype(np.float64) / 2)

    return score
