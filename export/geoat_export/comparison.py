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
) -> dict[str, Result]:
    """Each clip is read once and given to every back end, so memory does not grow with their number."""

    def hear(clip: Clip) -> np.ndarray:
        inputs = inputs_of(clip)
        return np.stack([backend.logits(*inputs) for backend in backends.values()])

    with _one_thread_a_clip() as pool, progress_bar() as progress:
        heard = list(progress.track(pool.map(hear, clips), len(clips), description="Comparing graphs"))
    logits = dict(zip(backends, np.stack(heard, axis=1), strict=True))
    reference = sigmoid(logits[PYTORCH])
    return {name: result_of(values, reference, targets) for name, values in logits.items()}


def result_of(logits: np.ndarray, reference: np.ndarray, targets: np.ndarray) -> Result:
    scores = np.nan_to_num(sigmoid(logits))
    return {
        "macro_map": macro_map(targets, scores),
        "micro_map": micro_map(targets, scores),
        "score_difference": float(np.abs(scores - reference).max()) if np.isfinite(logits).all() else 1.0,
    }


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
    loss = max(reference[metric] - result[metric] for metric in ("macro_map", "micro_map"))
    if backend.precision != "fp32" and loss > MOST_MAP_LOSS:
        return f"it loses {loss:.4f} mAP, more than {MOST_MAP_LOSS}"
    error = known_answer_error(backend, answer)
    if not error <= KNOWN_ANSWER_MARGIN * TOLERANCE[backend.precision]:
        return f"it misses the known answer by {error:.1%}"
    return None


def as_table(report: dict[str, Any]) -> str:
    lines = [
        f"{'graph':8}{'MB':>7}{'CPU ms':>9}{'macro mAP':>11}{'micro mAP':>11}{'score diff':>12}  verdict"
    ]
    for name, row in report["graphs"].items():
        figures = f"{row['macro_map']:11.4f}{row['micro_map']:11.4f}{row['score_difference']:12.1e}"
        lines.append(f"{name:8}{row['mb']:7.1f}{row['cpu_ms']:9.1f}{figures}  {row['verdict']}")
    part = report.get("part", "validation")
    lines.append(f"On {report['clips']} {part} clips and one thread. A CPU only emulates fp16.")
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
