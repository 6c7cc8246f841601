"""What every back end offers, and the test that each must pass before it tags."""

from typing import Protocol

import numpy as np

from geoat_edge.core.errors import ServiceError
from geoat_edge.model.bundle import Bundle, KnownAnswer, Precision

# The share of the FP32 logits' norm by which a back end may be off. A broken kernel is off by about 1.
TOLERANCE: dict[Precision, float] = {"int8": 0.15, "fp16": 0.03, "fp32": 0.005}


class Backend(Protocol):
    name: str  # such as "cpu-int8"
    precision: Precision

    def logits(self, logmel: np.ndarray, context: np.ndarray) -> np.ndarray:
        """One window: (frames, mels) and (width,) in, (labels,) out."""
        ...


def known_answer_error(backend: Backend, answer: KnownAnswer) -> float:
    logits = np.stack([backend.logits(*case) for case in zip(answer.logmel, answer.context, strict=True)])
    return float(np.linalg.norm(logits - answer.logits)) / max(float(np.linalg.norm(answer.logits)), 1.0)


def check_known_answer(backend: Backend, bundle: Bundle) -> None:
    error = known_answer_error(backend, bundle.known_answer())
    if not error <= TOLERANCE[backend.precision]:
        raise ServiceError(f"{backend.name} fails the known-answer test of {bundle.id}: off by {error:.1%}")
