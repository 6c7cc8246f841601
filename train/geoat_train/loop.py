"""The loop over epochs, on Lightning."""

import logging
import math
import time
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import lightning
import numpy as np
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from geoat_edge.core.errors import GeoatError, InputError, UsageError
from geoat_edge.core.files import atomic
from geoat_edge.core.progress import progress_bar
from geoat_train import metrics
from geoat_train.data.clips import UNSURE, Clip
from geoat_train.features import Sounds
from geoat_train.fusion import GeoModel, LateHead
from geoat_train.hardware import Hardware, is_main_process
from geoat_train.run import Recipe
from geoat_train.settings import TrainingSettings

log = logging.getLogger(__name__)

GRADIENT_CLIP = 1.0
_EPOCH_LINE = (
    "epoch {epoch}: loss {train_loss:.4f}; validation loss {validation_loss:.4f}, macro mAP {macro_map:.3f}"
)
_PRECISIONS: dict[str, Any] = {"bf16": "bf16-mixed", "fp16": "16-mixed", "off": "32-true"}


class Batch(NamedTuple):
    sound: Tensor
    context: Tensor
    targets: Tensor
    rows: Tensor


class Examples(Dataset):
    """One part of a split. Its sound stays on disk until a batch needs it."""

    def __init__(
        self, clips: Sequence[Clip], sounds: Sounds, contexts: np.ndarray, targets: np.ndarray
    ) -> None:
        self.clips, self.sounds, self.contexts, self.targets = clips, sounds, contexts, targets

    def __len__(self) -> int:
        return len(self.clips)

    def __getitems__(self, rows: list[int]) -> Batch:
        sound = self.sounds([self.clips[row] for row in rows])
        return Batch(*map(torch.from_numpy, (sound, self.contexts[rows], self.targets[rows], np.array(rows))))


def masked_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Binary cross-entropy over the cells that are not unsure."""
    sure = (targets != UNSURE).float()
    total = functional.binary_cross_entropy_with_logits(logits.float(), targets * sure, sure, reduction="sum")
    return total / sure.sum().clamp(min=1)


class Learner(lightning.LightningModule):
    """Trains `model`, and keeps the weights of its best epoch."""

    def __init__(self, model: GeoModel, recipe: Recipe, train: Examples, validation: Examples) -> None:
        super().__init__()
        self.model = model
        self.recipe = recipe
        self.train_examples = train
        self.validation_examples = validation
        self.history: list[dict[str, float]] = []
        self.best_weights: dict[str, Tensor] = {}
        self._losses: list[Tensor] = []
        self._validated: list[tuple[Tensor, Tensor]] = []

    @property
    def best_epoch(self) -> int:
        # F1 can stay at zero for the first epochs, so the loss breaks ties.
        best = max(self.history, key=lambda epoch: (epoch[self.recipe.monitor], -epoch["validation_loss"]))
        return int(best["epoch"])

    def _loader(self, examples: Examples, training: bool) -> DataLoader:
        trainer = self.trainer
        sampler: DistributedSampler = DistributedSampler(
            examples, trainer.world_size, trainer.global_rank, shuffle=training, seed=self.recipe.seed
        )
        sampler.set_epoch(trainer.current_epoch)  # on resuming, Lightning does so one epoch late
        size = min(self.recipe.batch_size, len(sampler))
        # Batch normalisation cannot learn from a last batch of one.
        return DataLoader(
            examples, size, sampler=sampler, drop_last=training, collate_fn=lambda batch: batch,
            generator=torch.Generator(),  # or starting an epoch would draw from the seeded one
        )  # fmt: skip

    def train_dataloader(self) -> DataLoader:
        return self._loader(self.train_examples, training=True)

    def val_dataloader(self) -> DataLoader:
        return self._loader(self.validation_examples, training=False)

    def configure_optimizers(self) -> Any:
        # FP16's gradients are scaled, and a fused optimiser would unscale them only after the clipping.
        fused = self.trainer.precision != "16-mixed"
        recipe, fusion = self.recipe, self.model.head.fusion_parameters()
        apart = set(fusion)
        groups: list[dict[str, Any]] = [
            {"params": [parameter for parameter in self.parameters() if parameter not in apart]},
            {"params": fusion, "lr": recipe.learning_rate * recipe.fusion_rate_share},
        ]
        optimizer = torch.optim.AdamW(
            groups, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=fused
        )
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.recipe.epochs)]

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        # Lightning's own clipping refuses a fused optimiser under any mixed precision.
        torch.nn.utils.clip_grad_norm_(self.parameters(), GRADIENT_CLIP)

    def on_train_epoch_start(self) -> None:
        # Seeding each epoch makes a resumed run repeat an unbroken one.
        entropy = np.random.SeedSequence([self.recipe.seed, self.current_epoch, self.global_rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))

    def training_step(self, batch: Batch) -> Tensor:
        withheld = torch.rand(len(batch.context), 1, device=self.device) < self.recipe.context_dropout
        given = torch.where(withheld, self.model.context_norm.centre, batch.context)
        audio, context = self.model.encode(batch.sound, given)
        if self.recipe.context_noise:
            # Random blends of the batch's places keep the head from learning sites by heart.
            blend = torch.randn(len(context), len(context), device=self.device) / len(context) ** 0.5
            context = context + ~withheld * self.recipe.context_noise * (blend @ context)
        if self.recipe.auxiliary_loss and isinstance(self.model.head, LateHead):
            fused, heard, expected = self.model.head.branches(audio, context)
            auxiliary = masked_loss(heard, batch.targets) + 0.1 * expected.tanh().square().mean()
            loss = masked_loss(fused, batch.targets) + 0.1 * auxiliary
        else:
            loss = masked_loss(self.model.head(audio, context), batch.targets)
        self._losses.append(loss.detach())
        return loss

    def validation_step(self, batch: Batch) -> None:
        self._validated.append((batch.rows.cpu(), self.model(batch.sound, batch.context).float().cpu()))

    def _validation_logits(self) -> Tensor:
        """From all processes, in the order of the examples."""
        shards: list[Any] = [self._validated] * self.trainer.world_size
        if len(shards) > 1:
            torch.distributed.all_gather_object(shards, self._validated)
        logits = torch.zeros(self.validation_examples.targets.shape)
        for rows, values in (batch for shard in shards for batch in shard):
            logits[rows] = values
        self._validated = []
        return logits

    def on_validation_epoch_end(self) -> None:
        logits, targets = self._validation_logits(), self.validation_examples.targets
        if not logits.isfinite().all():
            raise GeoatError("training diverged; lower --learning-rate, or try --mixed-precision off")
        scores = logits.double().sigmoid().numpy()
        epoch = {
            "epoch": len(self.history) + 1,
            "train_loss": torch.stack(self._losses).mean().item(),
            "validation_loss": masked_loss(logits, torch.from_numpy(targets)).item(),
            "macro_map": metrics.macro_map(targets, scores),
            "samples_f1": metrics.samples_f1(targets, scores),
        }
        self._losses = []
        self.history.append(epoch)
        if self.best_epoch == len(self.history):
            self.best_weights = {
                name: value.to("cpu", copy=True) for name, value in self.model.state_dict().items()
            }
        self.trainer.should_stop = len(self.history) - self.best_epoch >= self.recipe.patience

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["learner"] = [self.history, self.best_weights]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self.best_weights = checkpoint["learner"]


class Checkpoints(lightning.Callback):
    """Replaces one file at the end of an epoch, so that a kill at any moment leaves a whole checkpoint."""

    def __init__(self, path: Path, every_s: float) -> None:
        self.path, self.every_s = path, every_s
        self._saved = time.monotonic()

    def on_train_epoch_end(self, trainer: lightning.Trainer, learner: lightning.LightningModule) -> None:
        due = trainer.strategy.broadcast(time.monotonic() - self._saved >= self.every_s)
        if due and not trainer.should_stop and trainer.current_epoch + 1 != trainer.max_epochs:
            # Every process must call it, and only the first writes.
            with atomic(self.path) if trainer.is_global_zero else nullcontext(self.path) as draft:
                trainer.save_checkpoint(draft, weights_only=False)
            self._saved = time.monotonic()


class Progress(lightning.Callback):
    """A bar for the batches, and a line for each epoch if `lines`."""

    def __init__(self, shown: bool, lines: bool) -> None:
        self.bar = progress_bar(shown)
        self._lines = shown and lines
        self._task = self.bar.add_task("Training")

    def on_train_epoch_start(self, trainer: lightning.Trainer, learner: lightning.LightningModule) -> None:
        description = f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}"
        self.bar.reset(self._task, total=trainer.num_training_batches, description=description)

    def on_train_batch_end(self, *_: Any) -> None:
        self.bar.advance(self._task)

    def on_train_epoch_end(self, trainer: lightning.Trainer, learner: Any) -> None:
        if self._lines:
            log.info(_EPOCH_LINE.format(**learner.history[-1]))


def run_epochs(
    learner: Learner, hardware: Hardware, settings: TrainingSettings, checkpoint: Path, log_epochs: bool
) -> lightning.Trainer:
    """Resumes from `checkpoint` if it exists, and leaves the best epoch's weights in the model."""
    processes = settings.devices * settings.machines
    if math.ceil(len(learner.train_examples) / processes) < 2:
        raise UsageError(
            f"{len(learner.train_examples)} training clips are too few for {processes} process(es)"
        )
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    progress = Progress(is_main_process(), log_epochs)
    with warnings.catch_warnings(), progress.bar:
        warnings.filterwarnings("ignore", module="lightning")  # advice on options that are not the user's
        try:
            trainer = lightning.Trainer(
                accelerator=hardware.accelerator,
                devices=settings.devices,
                num_nodes=settings.machines,
                strategy="ddp" if processes > 1 else "auto",
                precision=_PRECISIONS[hardware.mixed_precision],
                max_epochs=learner.recipe.epochs,
                callbacks=[Checkpoints(checkpoint, settings.checkpoint_every), progress],
                logger=False,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                num_sanity_val_steps=0,
                use_distributed_sampler=False,
            )
        except MisconfigurationException as error:
            raise UsageError(f"--devices: {' '.join(str(error).split())}") from None
        try:
            trainer.fit(learner.train(), ckpt_path=_readable(checkpoint), weights_only=True)
        except SIGTERMException:  # which would exit with 0
            raise GeoatError("training was stopped; give the same command again to resume it") from None
        except SystemExit:  # Lightning's silent answer to Ctrl-C
            if trainer.interrupted:
                raise KeyboardInterrupt from None
            raise
    learner.model.load_state_dict(learner.best_weights)
    return trainer


def _readable(checkpoint: Path) -> Path | None:
    if not checkpoint.exists():
        return None
    try:
        epochs = len(torch.load(checkpoint, "cpu", weights_only=True, mmap=True)["learner"][0])
    except Exception:  # a damaged archive fails in many ways
        raise InputError(f"{checkpoint} is damaged; delete it to start this run again") from None
    log.info(f"resuming {checkpoint.parent} after epoch {epochs}")
    return checkpoint
