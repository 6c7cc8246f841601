"""The starter's classes, and the ONNX nodes that score them. docs/starter.md explains the design."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from geoat_edge.core.labels import ROAD_VEHICLES
from geoat_edge.model.starter.adapters import MEANING_WIDTH
from geoat_edge.model.starter.graph import Graph
from geoat_edge.model.starter.weights import FOLDER, Weights, load_arrays, save_arrays

ARRAYS, NOTES = "head.npz", "head.json"
# Cosines times this are logits.
SHARPNESS = 22.0
# Below a 16-bit recorder's own noise, which reads about -70.
_SILENCE_DB = -80.0
_NEVER = -1e4
# For adapted models: each label's lead over its rivals in each span, and what silence takes off every logit.
LEAD, SILENCE = "lead", "silence"


@dataclass(frozen=True)
class Head:
    """Of `arrays`, these have a last axis of labels:

    members   which of the vectors in `prompts` describe a label
    rivals    which of them it competes with
    weights   the fitted change to its match with a span, from the span's features
    mix       what counts for it: the whole window's lead over the rivals, the spans' lead, and their match
    bias
    """

    thresholds: dict[str, float]  # in the order of the logits
    provenance: dict[str, Any]
    arrays: Weights

    @classmethod
    def load(cls, folder: Path = FOLDER) -> "Head":
        return cls(**json.loads((folder / NOTES).read_bytes()), arrays=load_arrays(folder / ARRAYS))

    def save(self, folder: Path) -> None:
        save_arrays(folder / ARRAYS, self.arrays)
        notes = {"thresholds": self.thresholds, "provenance": self.provenance}
        (folder / NOTES).write_text(json.dumps(notes, indent=1) + "\n", encoding="utf-8")


def classify(graph: Graph, head: Head, features: str, level: str) -> str:
    """A logit for each label, from `span_features`."""
    own = head.arrays
    with graph.full_precision():
        meanings = graph.op("Slice", features, [0], [MEANING_WIDTH], [1])
        odds = graph.op("Exp", graph.op("MatMul", meanings, SHARPNESS * own["prompts"].T))
        described, rivalled = (
            graph.op("Log", graph.op("MatMul", odds, own[n])) for n in ("members", "rivals")
        )
        match = graph.op("Add", described, graph.op("MatMul", features, own["weights"]))
        lead = graph.op("Sub", match, rivalled, output=LEAD)
        evidence = (
            graph.op("Slice", lead, [0], [1], [0]),
            graph.op("ReduceLogSumExp", lead, [0]),
            graph.op("ReduceLogSumExp", match, [0]),
        )
        weighed = graph.op("Mul", graph.op("Concat", *evidence, axis=0), own["mix"])
        logits = graph.op("Add", graph.op("ReduceSum", weighed, [0]), own["bias"])
        logits = graph.op("Add", graph.op("Transpose", logits), _implications(list(head.thresholds)))
        logits = graph.op("ReduceMax", logits, [0])
        silence = graph.op("Min", graph.op("Sub", level, _SILENCE_DB), 0.0, output=SILENCE)
        return graph.op("Add", logits, silence)


def _implications(labels: list[str]) -> np.ndarray:
    """0 where the row's label implies the column's: Road traffic is as likely as its likeliest vehicle."""
    implied = [[a == b or (a in ROAD_VEHICLES and b == "Road traffic") for b in labels] for a in labels]
    return np.where(implied, 0.0, _NEVER)
