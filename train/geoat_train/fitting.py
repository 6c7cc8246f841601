"""From a checked data set to a finished run."""

import contextlib
import copy
import hashlib
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from filelock import FileLock, Timeout

from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.core.files import sync, write_atomically
from geoat_edge.maps.osm_pairs import OSM_KEYS, key_of
from geoat_edge.model.context import PairTable
from geoat_train import run as files
from geoat_train.backbones import BACKBONES, load_pretrained
from geoat_train.backbones.base import Architecture, Backbone, Weights
from geoat_train.data.clips import Clip, Dataset, targets_of
from geoat_train.data.places import with_only_keys
from geoat_train.data.splits import Split
from geoat_train.documents import read_document, write_json
from geoat_train.features import Sounds, cached_embeddings, cached_logmels, no_sound
from geoat_train.fusion import GeoModel
from geoat_train.hardware import choose_hardware, is_main_process
from geoat_train.metrics import best_thresholds, summarise
from geoat_train.run import POOLING, Recipe, RunConfig
from geoat_train.scoring import assess, contexts_of, model_scorer
from geoat_train.settings import BackboneName, FusionName, TrainingSettings
from geoat_train.text import bert_rows
from geoat_train.training import Examples, Learner, train

log = logging.getLogger(__name__)

LOCK = ".lock"


def make_recipe(settings: TrainingSettings, fusion: FusionName, seed: int, train_clips: int) -> Recipe:
    """The paper's recipe or the frozen one, with what the user has changed."""
    if settings.frozen:
        # Smaller batches for fewer clips, so that 15 epochs are still enough steps.
        epochs, patience, rate, batch = 15, 4, 1e-3, int(np.clip(train_clips // 32, 8, 64))
    else:
        epochs, patience, rate, batch = (100, 15, 1e-4, 64) if fusion == "gsc" else (100, 15, 1e-5, 16)
    return Recipe(
        frozen=settings.frozen,
        seed=seed,
        epochs=settings.epochs or epochs,
        patience=settings.patience or patience,
        monitor="macro_map" if settings.frozen else "samples_f1",
        learning_rate=settings.learning_rate or rate,
        weight_decay=1e-4,
        batch_size=settings.batch_size or batch,
        context_dropout=settings.context_dropout,
        auxiliary_loss=settings.auxiliary_loss,
        context_noise=1.5 if settings.frozen and fusion in ("inter", "late") else 0,
        fusion_rate_share=0.2 if settings.frozen else 1,
    )


class Workshop:
    """Fits models to the same sounds, and shares between them what does not change."""

    def __init__(
        self,
        clips: Sequence[Clip],
        settings: TrainingSettings,
        weights: dict[str, str],
        log_epochs: bool = False,
    ) -> None:
        self.clips = clips
        self.settings = settings
        self.weights = weights
        self.hardware = choose_hardware(settings.accelerator, settings.mixed_precision)
        self.bandwidth_hz = _bandwidth(clips, settings.bandwidth)
        self._log_epochs = log_epochs
        self._warned: set[str] = set()
        self._pretrained: dict[str, tuple[Backbone, Architecture]] = {}
        self._embeddings: dict[str, Sounds] = {}
        self._frozen_files: dict[str, Path] = {}

    def source(self, name: str) -> str:
        return self.weights.get(name, BACKBONES[name].default_weights)

    def pretrained(self, name: str) -> tuple[Backbone, Architecture]:
        if name not in self._pretrained:
            self._pretrained[name] = load_pretrained(name, self.weights.get(name))
        return self._pretrained[name]

    def embed(self, encoder: torch.nn.Module, name: str) -> Sounds:
        """Every clip through `encoder`, which takes the log-mel of the backbone `name`."""
        front_end, cache_dir = BACKBONES[name].front_end, self.settings.cache_dir
        return cached_embeddings(self.clips, encoder, front_end, self.bandwidth_hz, self.hardware, cache_dir)

    def embeddings(self, name: str) -> Sounds:
        if name not in self._embeddings:
            self._embeddings[name] = self.embed(self.pretrained(name)[0], name)
        return self._embeddings[name]

    def fit(
        self,
        data: Dataset,
        split: Split,
        backbone: BackboneName | None,
        fusion: FusionName,
        seed: int,
        out: Path,
    ) -> None:
        """Train into `out`, or resume there. Does nothing if it holds this very run, finished."""
        parts = split.clips(data)
        keys = _keys(parts["train"], fusion)
        parts = {part: with_only_keys(clips, keys) for part, clips in parts.items()}
        table = self._pair_table(parts)
        name = None if fusion == "gsc" else backbone
        config = RunConfig(
            backbone=name,
            fusion=fusion,
            recipe=make_recipe(self.settings, fusion, seed, len(parts["train"])),
            labels=data.labels,
            split=split.protocol,
            weights=name and _absolute(self.source(name)),
            bert=_absolute(self.settings.bert) if keys else None,
            architecture=self.pretrained(name)[1] if name else {},
            context_width=len(table.unknown),
            front_end=BACKBONES[name or "clap"].front_end,
            bandwidth_hz=self.bandwidth_hz,
            square=data.square.model_copy(update={"keys": keys or data.square.keys}),
            data_digest=_digest(parts),
        )
        _check_parts(parts)
        for doubt in _doubts(parts, data.labels, keys):
            if doubt not in self._warned and is_main_process():
                log.warning(doubt)
            self._warned.add(doubt)
        with _claimed(out, config):
            if not (out / files.METRICS).exists():
                self._train(config, parts, table, out)

    def _pair_table(self, parts: dict[str, list[Clip]]) -> PairTable:
        """Its vector for "place unknown" is the mean of the training clips' vectors."""
        pairs = sorted(frozenset().union(*(clip.pairs for clips in parts.values() for clip in clips)))
        if not pairs:
            return PairTable([], np.zeros((0, 1)), np.zeros(1), POOLING)
        rows = bert_rows(pairs, self.settings.bert, self.settings.cache_dir)
        placed = contexts_of(
            [clip for clip in parts["train"] if clip.pairs], PairTable(pairs, rows, rows[0], POOLING)
        )
        return PairTable(pairs, rows, placed.mean(axis=0, dtype=np.float64), POOLING)

    def _inputs(self, config: RunConfig) -> tuple[Sounds, Backbone | None, int]:
        """What the model is fed, the backbone that it trains, and the width of its audio embedding."""
        if config.backbone is None:
            return no_sound, None, 0
        backbone = self.pretrained(config.backbone)[0]
        if config.recipe.frozen:
            return self.embeddings(config.backbone), None, backbone.width
        logmels = cached_logmels(self.clips, config.front_end, self.bandwidth_hz, self.settings.cache_dir)
        return logmels, copy.deepcopy(backbone).cpu(), backbone.width

    def _train(self, config: RunConfig, parts: dict[str, list[Clip]], table: PairTable, out: Path) -> None:
        sounds, backbone, width = self._inputs(config)
        training, validation = (
            Examples(clips, sounds, contexts_of(clips, table), targets_of(clips, config.labels))
            for clips in (parts["train"], parts["validation"])
        )
        torch.manual_seed(config.recipe.seed)
        model = GeoModel(
            config.fusion, backbone, width, config.context_width, len(config.labels), config.recipe.frozen
        )
        model.start_from(*map(torch.from_numpy, (table.unknown, training.contexts, training.targets)))
        learner = Learner(model, config.recipe, training, validation)
        trainer = train(learner, self.hardware, self.settings, out / files.CHECKPOINT, self._log_epochs)
        if trainer.is_global_zero:
            self._save_weights(config, learner.best_weights, out)
            table.save(out / files.PAIR_TABLE)
            sync(out / files.PAIR_TABLE)
            files.write_clips(out, parts)
            self._finish(learner, parts["test"], table, config.labels, out)
        trainer.strategy.barrier()

    def _save_weights(self, config: RunConfig, weights: Weights, out: Path) -> None:
        inside = {name: tensor for name, tensor in weights.items() if name.startswith("backbone.")}
        _write_weights(out / files.HEAD, {name: weights[name] for name in weights.keys() - inside.keys()})
        path = out / files.BACKBONE
        if inside:
            _write_weights(path, {name.removeprefix("backbone."): tensor for name, tensor in inside.items()})
        elif config.backbone in self._frozen_files:
            _link_or_copy(self._frozen_files[config.backbone], path)
        elif config.backbone:
            _write_weights(path, self.pretrained(config.backbone)[0].state_dict())
            self._frozen_files[config.backbone] = path

    def _finish(
        self, learner: Learner, test: list[Clip], table: PairTable, labels: list[str], out: Path
    ) -> None:
        validation = learner.validation_examples
        scorer = model_scorer(learner.model, validation.sounds, self.hardware)
        scores = scorer(validation.clips, validation.contexts[None])[0]
        thresholds = best_thresholds(validation.targets, scores, labels)
        write_json(out / files.THRESHOLDS, thresholds)
        metrics = {
            **assess(scorer, test, table, labels, thresholds),
            "validation": summarise(validation.targets, scores, labels, thresholds),
            "best_epoch": learner.best_epoch,
            "history": learner.history,
        }
        write_json(out / files.METRICS, metrics)
        (out / files.CHECKPOINT).unlink(missing_ok=True)


def _keys(train_clips: list[Clip], fusion: FusionName) -> tuple[str, ...]:
    if fusion == "audio":
        return ()
    found = set(map(key_of, frozenset().union(*(clip.pairs for clip in train_clips))))
    if not found:
        raise UsageError(
            f"{fusion} needs to know where clips were recorded, and no training clip has tags; "
            "give coordinates and --map, or train on sound alone with the fusion audio"
        )
    return (*(key for key in OSM_KEYS if key in found), *sorted(found - set(OSM_KEYS)))


def _bandwidth(clips: Sequence[Clip], given: float | None) -> float:
    """The lowest, or a model could tell labels apart by the recorders that they come from."""
    lowest = min(clips, key=lambda clip: clip.rate)
    if given is None and any(clip.rate > 1.1 * lowest.rate for clip in clips):
        log.warning(
            f"{lowest.path} is sampled at {lowest.rate} Hz, below other clips, so the model will ignore "
            f"sound above {lowest.rate // 2} Hz in all of them; --bandwidth sets another limit"
        )
    return min(given, max(clip.rate for clip in clips) / 2) if given else lowest.rate / 2


def _check_parts(parts: dict[str, list[Clip]]) -> None:
    for part, clips in parts.items():
        if not any(clip.labels for clip in clips):
            raise InputError(f"the {part} part of the split has no labelled clip; label more clips or sites")


def _doubts(parts: dict[str, list[Clip]], labels: list[str], keys: tuple[str, ...]) -> Iterator[str]:
    if unseen := sorted(set(labels).difference(*(clip.labels for clip in parts["train"]))):
        yield f"no training clip has {', '.join(unseen)}, so the model will not learn to hear that"
    if unmapped := [key for key in keys if key not in OSM_KEYS]:
        yield f"a node's map has no tags with the key {', '.join(unmapped)}, which the training data has"
    if keys and (
        placeless := sorted(clip.id for clips in parts.values() for clip in clips if not clip.pairs)
    ):
        yield f"{len(placeless)} clip(s), such as {placeless[0]}, have no tags: their place is unknown"


def _absolute(source: str) -> str:
    path = Path(source).expanduser()
    return str(path.resolve()) if path.exists() else source


def _digest(parts: dict[str, list[Clip]]) -> str:
    digest = hashlib.sha256()
    for part, clips in parts.items():
        for clip in clips:
            digest.update(
                repr((part, clip.digest, *map(sorted, (clip.labels, clip.unsure, clip.pairs)))).encode()
            )
    return digest.hexdigest()


@contextlib.contextmanager
def _claimed(out: Path, config: RunConfig) -> Iterator[None]:
    """Holds `out` for this run, unless it has other content or another trainer."""
    if not is_main_process():
        yield
        return
    out.mkdir(parents=True, exist_ok=True)
    if not files.is_run(out) and _content(out):
        raise UsageError(f"{out} is not empty and is not a run; choose another --out")
    try:
        lock = FileLock(out / LOCK, timeout=0).acquire()
    except Timeout:
        raise UsageError(f"another geoat-train is working in {out}") from None
    with lock:
        if _content(out) - {files.CONFIG}:
            _refuse_another(read_document(out / files.CONFIG, RunConfig), config, out)
        else:  # new, or it ended before it had anything to keep
            write_json(out / files.CONFIG, config.model_dump())
        yield


def _content(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir() if not path.name.startswith(".")}


def _refuse_another(found: RunConfig, wanted: RunConfig, out: Path) -> None:
    before, now = (
        {**dict(config.recipe), **config.model_dump(exclude={"recipe"})} for config in (found, wanted)
    )
    for name in ("backbone", "fusion", *now):
        if before[name] != now[name]:
            change = "other data" if name == "data_digest" else f"{name} {before[name]}, not {now[name]}"
            raise UsageError(f"{out} holds a run with {change}; remove it, or choose another --out")


def _write_weights(path: Path, weights: Weights) -> None:
    write_atomically(
        path, safetensors.torch.save({name: value.cpu().contiguous() for name, value in weights.items()})
    )


def _link_or_copy(source: Path, target: Path) -> None:
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:  # a file system without hard links
        shutil.copyfile(source, target)
