"""A run: the folder that holds one trained model. docs/training.md has the format."""

import gzip
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import safetensors.torch
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from torch import Tensor

from geoat_edge.core.errors import InputError, UsageError, first_problem
from geoat_edge.core.files import write_atomically
from geoat_edge.maps.osm_pairs import SquareRule
from geoat_edge.model.context import PairTable, Pooling
from geoat_edge.model.logmel import FrontEnd
from geoat_train.adapt.model import Adapted
from geoat_train.adapt.start import Start
from geoat_train.backbones import BACKBONES
from geoat_train.backbones.base import Architecture
from geoat_train.backbones.weights import fill, read_weights
from geoat_train.data.clips import Clip
from geoat_train.documents import Versioned, read_document, read_json
from geoat_train.features import fresh_logmels, no_sound
from geoat_train.fusion import GeoModel
from geoat_train.hardware import CPU, Hardware
from geoat_train.scoring import Scorer, contexts_of, model_scorer
from geoat_train.settings import STARTER, FitBackbone, FusionName, Protocol
from geoat_train.text import bert_rows

CONFIG = "run.json"
BACKBONE = "backbone.safetensors"
HEAD = "head.safetensors"
START = "starter"  # a folder, in place of BACKBONE
PAIR_TABLE = "tags.npz"
CLIPS = "clips.json.gz"
THRESHOLDS = "thresholds.json"
METRICS = "metrics.json"  # written last, so it marks a finished run
CHECKPOINT = "checkpoint.ckpt"
POOLING: Pooling = "mean"

_PARTS = TypeAdapter(dict[str, list[Clip]])
_THRESHOLDS = TypeAdapter(dict[str, Annotated[float, Field(ge=0, le=1)]])


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True)

    frozen: bool
    seed: int
    epochs: int
    patience: int
    monitor: Literal["samples_f1", "macro_map"]
    learning_rate: float
    weight_decay: float
    batch_size: int
    context_dropout: float
    auxiliary_loss: bool
    context_noise: float = 0  # as a multiple of the spread between places
    fusion_rate_share: float = 1  # of the learning rate, for Inter's attention layers


class RunConfig(Versioned):
    """All that is known before training starts. Only a run with an equal one is resumed."""

    backbone: FitBackbone | None  # None for gsc
    fusion: FusionName
    recipe: Recipe
    labels: list[str]
    split: Protocol
    weights: str | None
    bert: str | None  # None for audio
    architecture: Architecture
    context_width: int
    front_end: FrontEnd
    bandwidth_hz: float
    square: SquareRule
    data_digest: str

    @property
    def pooling(self) -> Pooling:
        return "max" if self.backbone == STARTER else POOLING


@dataclass(frozen=True)
class Run:
    folder: Path
    config: RunConfig
    thresholds: dict[str, float]
    metrics: dict[str, Any]

    def model(self) -> GeoModel:
        """On the CPU, in FP32 and ready to score: log-mel and context in, logits out."""
        config = self.config
        if config.backbone == STARTER:
            raise UsageError(f"{self.folder} adapts the starter, which has no PyTorch model; use --via onnx")
        backbone = BACKBONES[config.backbone](**config.architecture) if config.backbone else None
        width = backbone.width if backbone else 0
        model = GeoModel(
            config.fusion, backbone, width, config.context_width, len(config.labels), config.recipe.frozen
        )
        weights = read_weights(self.folder / HEAD)
        if backbone:
            weights |= {
                f"backbone.{name}": value for name, value in read_weights(self.folder / BACKBONE).items()
            }
        fill(model, weights, self.folder)
        return model.eval()

    def adapted(self) -> Adapted:
        """What `model` is to other runs, for one that adapts the starter."""
        start = Start(self.folder / START)
        if start.digest != self.config.weights:
            raise InputError(f"{self.folder / START} is not the starter that the run was fitted on")
        return Adapted(start, read_weights(self.folder / HEAD), self.pair_table())

    def pair_table(self, more_pairs: Iterable[str] = (), cache_dir: Path | None = None) -> PairTable:
        """The data's pairs, and BERT's rows for any of `more_pairs` that it lacked. Empty for audio-only."""
        try:
            table = PairTable.load(self.folder / PAIR_TABLE, self.config.pooling)
        except Exception as error:  # from zipfile, zlib or NumPy
            raise InputError(f"{self.folder / PAIR_TABLE} is damaged: {error}") from None
        added = sorted(table.missing(more_pairs))
        if not added or self.config.bert is None:
            return table
        rows = bert_rows([table.pairs[0], *added], self.config.bert, cache_dir)
        if rows[0].shape != table.rows[0].shape or not np.allclose(rows[0], table.rows[0], atol=1e-3):
            raise InputError(f"{self.config.bert} is no longer the BERT that {self.folder} was trained with")
        return PairTable(
            [*table.pairs, *added], np.concatenate([table.rows, rows[1:]]), table.unknown, POOLING
        )

    def clips(self, part: str) -> list[Clip]:
        """Those of `train`, `validation` or `test`. Their sound is read from where it was in training."""
        try:
            return _PARTS.validate_json(gzip.decompress((self.folder / CLIPS).read_bytes()))[part]
        except Exception as error:  # from gzip, zlib or pydantic
            raise InputError(f"{self.folder / CLIPS} is damaged: {error}".splitlines()[0]) from None

    def scorer(self, hardware: Hardware = CPU, cache_dir: Path | None = None) -> Scorer:
        config = self.config
        if config.backbone == STARTER:
            return self.adapted().scorer(cache_dir)
        sounds = fresh_logmels(config.front_end, config.bandwidth_hz) if config.backbone else no_sound
        return model_scorer(self.model(), sounds, hardware)

    def scores(self, clips: Sequence[Clip]) -> np.ndarray:
        """(clips, labels) from 0 to 1, in FP32 from the sound files on."""
        table = self.pair_table(pair for clip in clips for pair in clip.pairs)
        return self.scorer()(clips, contexts_of(clips, table)[None])[0]


def write_weights(path: Path, weights: Mapping[str, Tensor]) -> None:
    write_atomically(
        path, safetensors.torch.save({name: value.cpu().contiguous() for name, value in weights.items()})
    )


def write_clips(folder: Path, parts: dict[str, list[Clip]]) -> None:
    write_atomically(folder / CLIPS, gzip.compress(_PARTS.dump_json(parts, by_alias=True), compresslevel=1))


def is_run(folder: Path) -> bool:
    return (folder / CONFIG).is_file()


def load_run(folder: Path) -> Run:
    """Refuses a run that is unfinished, damaged or newer than this release."""
    if not is_run(folder):
        problem = f"it is not a folder with a {CONFIG}" if folder.exists() else "it does not exist"
        raise InputError(f"cannot open the run {folder}: {problem}")
    config = read_document(folder / CONFIG, RunConfig)
    if not (folder / METRICS).is_file():
        raise InputError(
            f"the run {folder} is unfinished; give the same geoat-train command again to resume it"
        )
    for name in (HEAD, PAIR_TABLE, CLIPS, THRESHOLDS, *([BACKBONE] if config.backbone in BACKBONES else [])):
        if not (folder / name).is_file():
            raise InputError(f"the run {folder} is incomplete: {name} is missing")
    try:
        thresholds = _THRESHOLDS.validate_python(read_json(folder / THRESHOLDS))
    except ValidationError as error:
        raise InputError(f"{folder / THRESHOLDS}: {first_problem(error)}") from None
    if odd := sorted(thresholds.keys() ^ set(config.labels)):
        raise InputError(
            f"{folder / THRESHOLDS} must have one threshold for each of the run's labels: see {odd[0]!r}"
        )
    return Run(folder, config, thresholds, read_json(folder / METRICS))
