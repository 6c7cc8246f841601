"""A fit: from a checked data set, through the loop over epochs, to a finished run."""

import copy
import logging
import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import torch

from geoat_edge.core.files import atomic
from geoat_edge.model.context import PairTable
from geoat_train import run as files
from geoat_train.backbones.base import Backbone, Weights
from geoat_train.backbones.htsat import Clap
from geoat_train.data.clips import Clip, Dataset, targets_of
from geoat_train.data.splits import Split
from geoat_train.documents import write_json
from geoat_train.encoders import Encoders
from geoat_train.features import Sounds, cached_logmels, no_sound
from geoat_train.fusion import GeoModel
from geoat_train.hardware import is_main_process, reusing_freed_memory
from geoat_train.loop import Examples, Learner, run_epochs
from geoat_train.metrics import best_thresholds, summarise
from geoat_train.plan import Plan, plan_run
from geoat_train.run import RunConfig
from geoat_train.run_folder import claimed
from geoat_train.scoring import assess, contexts_of, model_scorer
from geoat_train.settings import BackboneName, FusionName

log = logging.getLogger(__name__)


class Fitter:
    """Fits models to the clips of `encoders`. Its frozen runs share one file of each backbone."""

    def __init__(self, encoders: Encoders, log_epochs: bool = False) -> None:
        self._encoders = encoders
        self._log_epochs = log_epochs
        self._warned: set[str] = set()
        self._frozen_files: dict[str, Path] = {}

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
        plan = plan_run(self._encoders, data, split, backbone, fusion, seed)
        for doubt in plan.doubts:
            if doubt not in self._warned and is_main_process():
                log.warning(doubt)
            self._warned.add(doubt)
        with claimed(out, plan.config):
            if not (out / files.METRICS).exists():
                self._fit(plan, out)

    def _inputs(self, config: RunConfig) -> tuple[Sounds, Backbone | None, int]:
        """What the model is fed, the backbone that it trains, and the width of its audio embedding."""
        if config.backbone is None:
            return no_sound, None, 0
        backbone = self._encoders.pretrained(config.backbone)[0]
        if config.recipe.frozen:
            return self._encoders.embeddings(config.backbone), None, backbone.width
        logmels = cached_logmels(
            self._encoders.clips,
            config.front_end,
            self._encoders.bandwidth_hz,
            self._encoders.settings.cache_dir,
        )
        return logmels, copy.deepcopy(backbone).cpu(), backbone.width

    def _fit(self, plan: Plan, out: Path) -> None:
        config, parts, table = plan.config, plan.parts, plan.table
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
        hardware, settings = self._encoders.hardware, self._encoders.settings
        # That raises the peak of memory, which is high already with the other backbones.
        reuse = hardware.accelerator == "cpu" and isinstance(backbone, Clap)
        with reusing_freed_memory() if reuse else nullcontext():
            trainer = run_epochs(learner, hardware, settings, out / files.CHECKPOINT, self._log_epochs)
        if trainer.is_global_zero:
            self._save_weights(config, learner.best_weights, out)
            with atomic(out / files.PAIR_TABLE) as draft:
                table.save(draft)
            files.write_clips(out, parts)
            self._finish(learner, parts["test"], table, config.labels, out)
        trainer.strategy.barrier()

    def _save_weights(self, config: RunConfig, weights: Weights, out: Path) -> None:
        inside = {name: tensor for name, tensor in weights.items() if name.startswith("backbone.")}
        files.write_weights(
            out / files.HEAD, {name: weights[name] for name in weights.keys() - inside.keys()}
        )
        path = out / files.BACKBONE
        if inside:
            files.write_weights(
                path, {name.removeprefix("backbone."): tensor for name, tensor in inside.items()}
            )
        elif config.backbone in self._frozen_files:
            _link_or_copy(self._frozen_files[config.backbone], path)
        elif config.backbone:
            files.write_weights(path, self._encoders.pretrained(config.backbone)[0].state_dict())
            self._frozen_files[config.backbone] = path

    def _finish(
        self, learner: Learner, test: list[Clip], table: PairTable, labels: list[str], out: Path
    ) -> None:
        validation = learner.validation_examples
        scorer = model_scorer(learner.model, validation.sounds, self._encoders.hardware)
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


def _link_or_copy(source: Path, target: Path) -> None:
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:  # a file system without hard links
        shutil.copyfile(source, target)
