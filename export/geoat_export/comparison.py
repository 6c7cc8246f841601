"""Each graph against PyTorch on validation clips, and the verdict on it."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from geoat_edge.core.progress import progress_bar
from geoat_edge.model.backend import TOLERANCE, Backend, known_answer_error
from geoat_edge.model.bundle import KnownAnswer, Precision
from geoat_edge.model.tagger import sigmoid
from geoat_train.data.clips import Clip
from geoat_train.metrics import macro_map, micro_map

PYTORCH = "pytorch"
MOST_MAP_LOSS = 0.005
MOST_FP32_DIFFERENCE = 1e-3  # in a score; rounding alone stays under 1e-4
# Another processor rounds differently, and the node refuses a graph that misses the known answer.
KNOWN_ANSWER_MARGIN = 2 / 3
# All but INT8 are slow on a CPU, and a wrong graph is wrong on any clip. They hear this many at first.
SAMPLE_CLIPS = 8
# FP16 hears all clips if its error on the sample is over this share of the logits' spread between clips.
# INT8's is ten times that, and costs about 0.002 of mAP.
HARMLESS_ERROR = 0.01

_METRICS = ("macro_map", "micro_map")
_LOWERED = {"int8", "fp16"}

Inputs = tuple[np.ndarray, np.ndarray]  # one window's log-mel and context
Result = dict[str, Any]  # as bundle.json stores it


class EagerBackend:
    """The reference: the model as the trainer runs it."""

    name = PYTORCH
    precision: Precision = "fp32"

    def __init__(self, model: nn.Module, device: str = "cpu") -> None:
        self._model, self._device = model.to(device), device

    @torch.no_grad()
    def logits(self, logmel: np.ndarray, context: np.ndarray) -> np.ndarray:
        inputs = (torch.from_numpy(array[None]).to(self._device) for array in (logmel, context))
        return self._model(*inputs)[0].cpu().numpy()


def compare(
    backends: dict[str, Backend],
    clips: Sequence[Clip],
    inputs_of: Callable[[Clip], Inputs],
    targets: np.ndarray,
    trained: Result | None,
) -> dict[str, Result]:
    """`trained` has the mAPs that the trainer found on these clips. A graph on a sample alone gets no mAP."""

    def maps_of(name: str) -> Result:
        return _maps(_hear({name: backends[name]}, clips, inputs_of)[0][name], targets)

    whole, peaks = _hear({name: backends[name] for name in backends.keys() & {"int8"}}, clips, inputs_of)
    # FP16 is likeliest to overflow on the loudest clip or the quietest.
    ranked = dict.fromkeys([int(peaks.argmax()), int(peaks.argmin()), *range(len(clips))])
    rows = sorted(list(ranked)[:SAMPLE_CLIPS])
    sample, _ = _hear(backends, [clips[row] for row in rows], inputs_of)
    if len(rows) == len(clips):
        whole = sample
    results = {
        name: result_of(logits, sigmoid(sample[PYTORCH]), None)
        | (_maps(whole[name], targets) if name in whole else {})
        for name, logits in sample.items()
    }
    if "fp16" in sample and "fp16" not in whole and not _is_harmless(sample["fp16"], sample[PYTORCH]):
        results["fp16"] |= maps_of("fp16")

    settled = trained and all(_reaches(results[name], trained) for name in backends.keys() & _LOWERED)
    if not settled and "fp32" not in whole:
        results["fp32"] |= maps_of("fp32")
    return results


def mark_for(result: Result, trained: Result | None, fp32: Result) -> Result:
    """The mAPs that a graph is judged by. The clips may have changed, so a stored figure drops no graph."""
    return trained if trained and _reaches(result, trained) else fp32


def stored_maps(summary: Result | None) -> Result | None:
    return summary and {metric: summary[metric] for metric in _METRICS}


def _reaches(result: Result, reference: Result) -> bool:
    return _loss(result, reference) <= MOST_MAP_LOSS


def _hear(
    backends: dict[str, Backend], clips: Sequence[Clip], inputs_of: Callable[[Clip], Inputs]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each back end's logits, and each log-mel's peak. A clip is read once, and not kept."""

    def hear(clip: Clip) -> tuple[dict[str, np.ndarray], float]:
        inputs = inputs_of(clip)
        return {name: backend.logits(*inputs) for name, backend in backends.items()}, inputs[0].max()

    with _one_thread_a_clip() as pool, progress_bar() as progress:
        heard = progress.track(pool.map(hear, clips), len(clips), description="Comparing graphs")
        logits, peaks = zip(*heard, strict=True)
    return {name: np.stack([clip[name] for clip in logits]) for name in backends}, np.array(peaks)


def _is_harmless(logits: np.ndarray, exact: np.ndarray) -> bool:
    return bool(np.linalg.norm(logits - exact) <= HARMLESS_ERROR * np.linalg.norm(exact - exact.mean(axis=0)))


def result_of(logits: np.ndarray, reference: np.ndarray, targets: np.ndarray | None) -> Result:
    return {"score_difference": float(np.abs(sigmoid(logits) - reference).max()), **_maps(logits, targets)}


def _maps(logits: np.ndarray, targets: np.ndarray | None) -> Result:
    """An overflow counts as the largest difference that scores can have."""
    scores = np.nan_to_num(sigmoid(logits))
    return {
        "clips": len(logits),
        "macro_map": None if targets is None else macro_map(targets, scores),
        "micro_map": None if targets is None else micro_map(targets, scores),
        **({} if np.isfinite(logits).all() else {"score_difference": 1.0}),
    }


def _loss(result: Result, reference: Result) -> float:
    return max((reference[name] - result[name] for name in _METRICS if result[name] is not None), default=0)


def cpu_ms(backend: Backend, inputs: Inputs) -> float:
    """CPU time on one thread, which other work on the machine hardly changes."""

    def timed() -> float:
        start = time.thread_time()
        backend.logits(*inputs)
        return 1000 * (time.thread_time() - start)

    with _one_thread_a_clip():
        return round(statistics.median(timed() for _ in range(3)), 2)


def objection(
    backend: Backend, result: Result, reference: Result, answer: KnownAnswer, extremes: Sequence[Inputs]
) -> str | None:
    """Why a graph must not be shipped, if it must not."""
    if not all(np.isfinite(backend.logits(*inputs)).all() for inputs in extremes):
        return "it overflows on silence or clipping"
    if backend.precision == "fp32" and result["score_difference"] > MOST_FP32_DIFFERENCE:
        return f"a score differs from PyTorch's by {result['score_difference']:.4f}"
    if result["score_difference"] == 1:
        return "it overflows on a validation clip"
    if backend.precision in _LOWERED and (loss := _loss(result, reference)) > MOST_MAP_LOSS:
        return f"it loses {loss:.4f} mAP, more than {MOST_MAP_LOSS}"
    error = known_answer_error(backend, answer)
    if not error <= KNOWN_ANSWER_MARGIN * TOLERANCE[backend.precision]:
        return f"it misses the known answer by {error:.1%}"
    return None


def as_table(report: dict[str, Any]) -> str:
    headings = f"{'MB':>7}{'CPU ms':>9}{'clips':>7}{'macro mAP':>11}{'micro mAP':>11}{'score diff':>12}"
    lines = [f"{'graph':8}{headings}  verdict"]
    for name, row in report["graphs"].items():
        maps = "".join(f"{'-':>11}" if row[metric] is None else f"{row[metric]:11.4f}" for metric in _METRICS)
        figures = f"{row['mb']:7.1f}{row['cpu_ms']:9.1f}{row['clips']:7}{maps}{row['score_difference']:12.1e}"
        lines.append(f"{name:8}{figures}  {row['verdict']}")
    part = report.get("part", "validation")
    lines.append(f"On {report['clips']} {part} clips and one thread. A CPU only emulates fp16.")
    if run := report.get("run"):
        lines.append("The fit found {macro_map:.4f} macro and {micro_map:.4f} micro mAP there.".format(**run))
    return "\n".join(lines)


@contextmanager
def _one_thread_a_clip() -> Iterator[ThreadPoolExecutor]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
