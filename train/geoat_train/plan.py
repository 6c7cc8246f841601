"""All that is decided about a run before its first epoch."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.maps.osm_pairs import OSM_KEYS, key_of
from geoat_edge.model.context import PairTable
from geoat_train.backbones import BACKBONES
from geoat_train.data.clips import Clip, Dataset
from geoat_train.data.places import with_only_keys
from geoat_train.data.splits import Split
from geoat_train.encoders import Encoders
from geoat_train.run import POOLING, Recipe, RunConfig
from geoat_train.scoring import contexts_of
from geoat_train.settings import BackboneName, FusionName, TrainingSettings
from geoat_train.text import bert_rows


@dataclass(frozen=True)
class Plan:
    config: RunConfig
    parts: dict[str, list[Clip]]
    table: PairTable
    doubts: list[str]  # for the user to hear of


def plan_run(
    encoders: Encoders,
    data: Dataset,
    split: Split,
    backbone: BackboneName | None,
    fusion: FusionName,
    seed: int,
) -> Plan:
    settings = encoders.settings
    parts = split.clips(data)
    keys = keys_read(parts["train"], fusion)
    parts = {part: with_only_keys(clips, keys) for part, clips in parts.items()}
    table = _pair_table(parts, settings)
    name = None if fusion == "gsc" else backbone
    config = RunConfig(
        backbone=name,
        fusion=fusion,
        recipe=make_recipe(settings, fusion, seed, len(parts["train"])),
        labels=data.labels,
        split=split.protocol,
        weights=name and _absolute(encoders.source(name)),
        bert=_absolute(settings.bert) if keys else None,
        architecture=encoders.pretrained(name)[1] if name else {},
        context_width=len(table.unknown),
        front_end=BACKBONES[name or "clap"].front_end,
        bandwidth_hz=encoders.bandwidth_hz,
        square=data.square.model_copy(update={"keys": keys or data.square.keys}),
        data_digest=data_digest(parts),
    )
    _check_parts(parts)
    return Plan(config, parts, table, list(_doubts(parts, data.labels, keys)))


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


def _pair_table(parts: dict[str, list[Clip]], settings: TrainingSettings) -> PairTable:
    """Its vector for "place unknown" is the mean of the training clips' vectors."""
    pairs = sorted(frozenset().union(*(clip.pairs for clips in parts.values() for clip in clips)))
    if not pairs:
        return PairTable([], np.zeros((0, 1)), np.zeros(1), POOLING)
    rows = bert_rows(pairs, settings.bert, settings.cache_dir)
    placed = contexts_of(
        [clip for clip in parts["train"] if clip.pairs], PairTable(pairs, rows, rows[0], POOLING)
    )
    return PairTable(pairs, rows, placed.mean(axis=0, dtype=np.float64), POOLING)


def keys_read(train_clips: list[Clip], fusion: FusionName) -> tuple[str, ...]:
    if fusion == "audio":
        return ()
    found = set(map(key_of, frozenset().union(*(clip.pairs for clip in train_clips))))
    if not found:
        raise UsageError(
            f"{fusion} needs to know where clips were recorded, and no training clip has tags; "
            "give coordinates and --map, or train on sound alone with the fusion audio"
        )
    return (*(key for key in OSM_KEYS if key in found), *sorted(found - set(OSM_KEYS)))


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


def data_digest(parts: dict[str, list[Clip]]) -> str:
    digest = hashlib.sha256()
    for part, clips in parts.items():
        for clip in clips:
            digest.update(
                repr((part, clip.digest, *map(sorted, (clip.labels, clip.unsure, clip.pairs)))).encode()
            )
    return digest.hexdigest()
