"""Fitting the starter's head: `python -m geoat_train.starter.fit CLIPS.tsv OUT`. See docs/starter.md."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import tomli
import torch
import typer
from torch import Tensor
from torch.nn import functional

from geoat_edge.core.labels import LABELS
from geoat_edge.core.program import new_app, run_app
from geoat_edge.core.progress import progress_bar
from geoat_edge.model.bundle import LOGMEL
from geoat_edge.model.starter.cache import encoder_weights
from geoat_edge.model.starter.encoder import WIDTH, early_stages, last_stage, project
from geoat_edge.model.starter.graph import Graph
from geoat_edge.model.starter.head import SHARPNESS, Head, classify
from geoat_edge.model.starter.hearing import FRONT_END, HEARD_MELS
from geoat_edge.model.starter.pruning import pruned
from geoat_edge.model.starter.weights import Weights
from geoat_train.starter.calibration import calibrated
from geoat_train.starter.clips import Clip, credits, open_rows, recorded_clip
from geoat_train.starter.listening import choose_cuts, listener
from geoat_train.starter.network import Network
from geoat_train.starter.scenes import MOST_CLIPS, Mixer
from geoat_train.starter.text import TextEncoder, unit

SCENES, STEPS, BATCH = 10_000, 1250, 24
_SCENES_FOR_CUTS, _CALIBRATION_SHARE = 96, 0.12
_HEAD_RATE, _ADAPTER_RATE = 1e-2, 1.5e-3
_OFFSET_PENALTY = 0.01
# The weights of two losses that know no classes: that each clip be found as CLAP hears it alone, and that no
# span stray far from where CLAP put it.
_TEACHER, _ANCHOR = 3.0, 8.0


@dataclass(frozen=True)
class Heard:
    """Scenes, after the encoder's early stages."""

    tokens: np.ndarray  # (scenes, 64, WIDTH)
    clips: np.ndarray  # (scenes, MOST_CLIPS): indices, padded with -1


def fit_head(weights: Weights, clips: Sequence[Clip], scenes: int = SCENES, steps: int = STEPS) -> Head:
    mixer = Mixer(clips)
    cuts = choose_cuts(weights, [mixer.scene(number)[0] for number in range(min(scenes, _SCENES_FOR_CUTS))])
    heard = hear_scenes(pruned(weights, cuts), mixer, range(scenes))
    arrays = train(weights, cuts, clips, hear_alone(weights, clips), heard, steps)
    fresh = range(scenes, scenes + math.ceil(scenes * _CALIBRATION_SHARE))
    fitted = {label for clip in clips for label in clip.labels}
    return calibrated(arrays, *score_scenes(weights, arrays, clips, fresh), fitted)


def score_scenes(
    weights: Weights, arrays: Weights, clips: Sequence[Clip], numbers: range
) -> tuple[np.ndarray, list[list[Clip]]]:
    """The logits of each scene, as a node computes them, and its clips."""
    listen = listener(lambda graph, _: [classify(graph, weights, Head({}, {}, arrays), LOGMEL)])
    mixer, logits, members = Mixer(clips), [], []
    for row in _counting(len(numbers), "Calibrating"):
        samples, chosen = mixer.scene(numbers[row])
        logits.append(listen(samples)[0][0])
        members.append([clips[index] for index in chosen])
    return np.array(logits), members


def hear_scenes(weights: Weights, mixer: Mixer, numbers: range) -> Heard:
    listen = listener(lambda graph, x: [early_stages(graph, weights, x, HEARD_MELS)])
    heard = Heard(np.empty((len(numbers), 64, WIDTH), np.float16), np.full((len(numbers), MOST_CLIPS), -1))
    for row in _counting(len(numbers), "Mixing scenes"):
        samples, chosen = mixer.scene(numbers[row])
        heard.tokens[row], heard.clips[row, : len(chosen)] = listen(samples)[0], chosen
    return heard


def hear_alone(weights: Weights, clips: Sequence[Clip]) -> np.ndarray:
    """Each clip's vector, from the whole of CLAP."""

    def whole(graph: Graph, x: str) -> list[str]:
        tokens = last_stage(graph, weights, early_stages(graph, weights, x, FRONT_END.mels))
        with graph.full_precision():
            return [project(graph, weights, graph.op("ReduceMean", tokens, [0]))]

    listen = listener(whole, FRONT_END.mels)
    return np.vstack([listen(clips[row].samples)[0] for row in _counting(len(clips), "Hearing each clip")])


def train(
    weights: Weights, cuts: Weights, clips: Sequence[Clip], alone: np.ndarray, heard: Heard, steps: int
) -> Weights:
    torch.manual_seed(0)
    # bfloat16 is four times quicker where the processor has it, and many times slower where it does not.
    dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    network = Network(pruned(weights, cuts), *_text_vectors(), dtype)
    unfitted = copy.deepcopy(network).eval().requires_grad_(False)
    tokens, members, teacher = map(torch.from_numpy, (heard.tokens, heard.clips, alone))
    present = _marks(clip.labels for clip in clips)[members].any(1)
    counted = (present | ~_marks(clip.unsure for clip in clips)[members].any(1)) & present.any(0)

    head = [network.offsets, network.biases, network.mix, network.shared_bias]
    adapters = [parameter for parameter in network.parameters() if all(parameter is not own for own in head)]
    optimiser = torch.optim.Adam([{"params": head}, {"params": adapters}])
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, [_HEAD_RATE, _ADAPTER_RATE], total_steps=steps, pct_start=0.1, cycle_momentum=False
    )
    order = torch.cat([torch.randperm(len(tokens)) for _ in range(steps * BATCH // len(tokens) + 1)])
    anchors: dict[int, Tensor] = {}
    for step in _counting(steps, "Fitting"):
        batch = order[step * BATCH : (step + 1) * BATCH]
        if new := [scene for scene in batch.tolist() if scene not in anchors]:
            anchors.update(zip(new, unfitted.embed(tokens[new]), strict=True))
        spans = network.embed(tokens[batch])
        loss = _OFFSET_PENALTY * network.offsets.square().sum()
        for text_only in (False, True):  # classes without clips have only their text
            errors = functional.binary_cross_entropy_with_logits(
                network.logits(spans, text_only), present[batch].float(), reduction="none"
            )
            loss += (errors * counted[batch]).sum() / BATCH
        cosines = torch.einsum("bsd,bcd->bcs", spans, teacher[members[batch]])
        best = ((SHARPNESS * cosines).softmax(-1) * cosines).sum(-1)
        loss += _TEACHER * ((1 - best) * (members[batch] >= 0)).sum() / BATCH
        loss += (
            _ANCHOR * (1 - (spans * torch.stack([anchors[scene] for scene in batch.tolist()])).sum(-1)).mean()
        )
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(adapters, 1.0)
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        typical = network.eval().embed(tokens[:256])[:, 0].mean(0).numpy()
    return network.arrays() | {"typical": typical} | {f"cuts.{name}": array for name, array in cuts.items()}


def _text_vectors() -> tuple[np.ndarray, np.ndarray]:
    prompts = tomli.loads(Path(__file__).with_name("prompts.toml").read_text(encoding="utf-8"))
    encode = TextEncoder()
    classes = np.stack([encode(prompts["classes"][label]).mean(axis=0) for label in LABELS])
    return unit(classes), encode(prompts["others"]["sounds"])


def _marks(names: Iterable[Sequence[str]]) -> Tensor:
    """(clips + 1, labels). The last row is the padding's."""
    return torch.tensor([[label in own for label in LABELS] for own in (*names, ())])


def _counting(total: int, what: str) -> Iterable[int]:
    with progress_bar() as progress:
        yield from progress.track(range(total), description=what)


def fit(
    table: Annotated[Path, typer.Argument(metavar="CLIPS.tsv", help="The table of labelled clips.")],
    out: Annotated[
        Path, typer.Argument(metavar="OUT", help="Folder for head.npz, head.json and credits.tsv.")
    ],
) -> None:
    """Fit the starter's head on the table's openly licensed `fit` clips, and on synthesised sound."""
    from geoat_train.starter.synthesis import synthetic_clips

    rows = open_rows(table)
    clips = [recorded_clip(row, table.parent) for row in rows] + synthetic_clips()
    out.mkdir(parents=True, exist_ok=True)
    fit_head(encoder_weights(), clips).save(out)
    (out / "credits.tsv").write_text(credits(rows), encoding="utf-8")


if __name__ == "__main__":
    app = new_app("")
    app.command()(fit)
    run_app(app)
