"""`fit --backbone starter`: from a checked data set, through cross-validation, to a finished run."""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.core.files import atomic
from geoat_edge.core.progress import progress_bar
from geoat_edge.maps.osm_pairs import SquareRule
from geoat_edge.model.starter.hearing import BANDWIDTH_HZ, FRONT_END
from geoat_train import run as files
from geoat_train.adapt.change import MOST_STEPS, Priors
from geoat_train.adapt.judging import judge
from geoat_train.adapt.model import logits_of
from geoat_train.adapt.start import Hearing, Start
from geoat_train.adapt.task import FEWEST_CLIPS, Task, make_task
from geoat_train.data.clips import Dataset
from geoat_train.data.folds import Folds, make_folds
from geoat_train.documents import write_json
from geoat_train.metrics import best_thresholds
from geoat_train.plan import data_digest, keys_read
from geoat_train.run import Recipe, RunConfig
from geoat_train.run_folder import claimed
from geoat_train.scoring import place_variants
from geoat_train.settings import STARTER, FitSettings

log = logging.getLogger(__name__)


def adapt(data: Dataset, settings: FitSettings) -> None:
    """Does nothing if `settings.out` holds this very run, finished."""
    side = SquareRule().side_m
    if data.square.side_m != side and any(clip.pairs for clip in data.clips):
        raise UsageError(f"the starter's rules are for squares of {side:g} m; give --side {side:g} and --map")
    keys_read(data.clips, settings.fusion)  # refuses late and inter without any place
    start = Start(Path(settings.weights).expanduser()) if settings.weights else Start()
    folds = make_folds(data, settings.seed, settings.split, settings.split_dir)
    task = make_task(data, start.labels, settings.fusion, folds.final)
    _warn(task)
    taught = set(folds.final.tolist())
    parts = {
        "train": [task.clips[row] for row in folds.final],
        "validation": [],
        "test": [task.clips[row] for row in folds.scored if row not in taught],
    }
    priors, out = Priors(), settings.out
    with claimed(out, _config(task, start, folds, priors, settings.seed, data_digest(parts))):
        if (out / files.METRICS).exists():
            return
        hearing = start.hear(task.clips, len(task.labels), settings.cache_dir)
        thresholds, metrics = _cross_validate(task, hearing, folds, priors, start)
        files.write_weights(out / files.HEAD, task.fit(hearing, folds.final, priors))
        start.save(out / files.START)
        with atomic(out / files.PAIR_TABLE) as draft:
            task.table.save(draft)
        files.write_clips(out, parts)
        write_json(out / files.THRESHOLDS, thresholds)
        write_json(out / files.METRICS, metrics)


def _warn(task: Task) -> None:
    if task.left_out:
        log.warning(
            f"leaving out {', '.join(task.left_out)}: a new class needs {FEWEST_CLIPS} clips with it "
            f"and {FEWEST_CLIPS} without"
        )
    if task.fusion != "audio" and task.contexts.shape[1] == len(task.labels) + 1:
        log.warning("no tag is at two sites and absent from two, so only the sound is learnt")


def _cross_validate(
    task: Task, hearing: Hearing, folds: Folds, priors: Priors, start: Start
) -> tuple[dict[str, float], dict[str, Any]]:
    """Each clip is scored by a change that has not met its site."""
    variants = place_variants(task.contexts, task.table)
    after = np.zeros((len(variants), *task.targets.shape))
    levels = np.zeros(task.targets.shape)
    with progress_bar() as progress:
        for taught, held in progress.track(folds.rounds, description="Cross-validating"):
            change = task.fit(hearing, taught, priors)
            levels[held] = task.mean_shift(hearing, change)
            after[:, held] = [logits_of(hearing.of(held), own[held], task.table, change) for own in variants]
    rows = np.array([row for row in folds.scored if not task.clips[row].chosen], dtype=int)
    unbiased = bool((task.targets[rows] == 1).any())
    rows = rows if unbiased else folds.scored
    if not (task.targets[rows] == 1).any():
        raise InputError("no held-out clip has a label that the model has; label more clips or sites")
    # A rare new class seldom reaches 0.5. Its threshold comes from clips that the final change learns from.
    known = np.intersect1d(folds.scored, folds.final)
    thresholds = best_thresholds(task.targets[known], expit(after[0, known]), task.labels)
    thresholds |= start.head.thresholds
    before = logits_of(hearing, task.contexts, task.table, None)
    metrics = judge(
        replace(task, targets=task.targets[rows]), before[rows], after[:, rows], levels[rows], thresholds
    )
    metrics["adaptation"] |= {
        "split": folds.protocol,
        "clips": len(folds.final),
        "chosen": sum(task.clips[row].chosen for row in folds.scored),
        "unbiased": unbiased,
    }
    return thresholds, metrics


def _config(task: Task, start: Start, folds: Folds, priors: Priors, seed: int, digest: str) -> RunConfig:
    # L-BFGS takes all clips in each step, and needs no rate; the priors stand in for decay and stopping.
    recipe = Recipe(
        frozen=True, seed=seed, epochs=MOST_STEPS, patience=MOST_STEPS, monitor="macro_map", learning_rate=1,
        weight_decay=0, batch_size=len(folds.final), context_dropout=0, auxiliary_loss=False,
    )  # fmt: skip
    return RunConfig(
        backbone=STARTER,
        fusion=task.fusion,
        recipe=recipe,
        labels=task.labels,
        split=folds.protocol,
        weights=start.digest,
        bert=None,
        architecture=asdict(priors),
        context_width=task.contexts.shape[1],
        front_end=FRONT_END,
        bandwidth_hz=BANDWIDTH_HZ,
        square=SquareRule(),
        data_digest=digest,
    )
