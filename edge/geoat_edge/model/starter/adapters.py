"""What fits CLAP's encoder to streets and to small boards, and the ONNX nodes that use it.

The adapters know no classes and no city. Any number of heads can share them.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from geoat_edge.model.starter.encoder import STRIPS, WIDTH, early_stages, gelu, last_stage, project
from geoat_edge.model.starter.graph import Graph
from geoat_edge.model.starter.hearing import BANDWIDTH_HZ, FRONT_END, HEARD_MELS, level_out
from geoat_edge.model.starter.pruning import pruned
from geoat_edge.model.starter.weights import FOLDER, Weights, load_arrays, save_arrays, under

ADAPTERS = "adapters.npz"
# A span's features are its unit vector in the space that CLAP shares with text, and details that this drops.
MEANING_WIDTH, DETAIL_WIDTH = 512, 256


@dataclass(frozen=True)
class Adapters:
    name: ClassVar = "starter"
    folder: ClassVar = FOLDER
    front_end: ClassVar = FRONT_END
    bandwidth_hz: ClassVar = BANDWIDTH_HZ

    arrays: Weights

    @classmethod
    def load(cls, folder: Path = FOLDER) -> "Adapters":
        return cls(load_arrays(folder / ADAPTERS))

    def save(self, folder: Path) -> None:
        save_arrays(folder / ADAPTERS, self.arrays)

    def prune(self, weights: Weights) -> Weights:
        return pruned(weights, under(self.arrays, "cuts."))

    def adapt(self, weights: Weights) -> Weights:
        """CLAP's weights, pruned and with our low-rank updates."""
        weights = self.prune(weights)
        for name, up in under(self.arrays, "up.").items():
            # In float64, so that every machine gets the same bytes.
            update = up.astype(np.float64) @ self.arrays[f"down.{name}"].astype(np.float64)
            weights[f"{name}.weight"] = weights[f"{name}.weight"] + update.astype(np.float32)
        return weights

    def span_features(self, graph: Graph, weights: Weights, logmel: str) -> tuple[str, str]:
        """The features of each span, the first being the whole window; and the window's level in decibels."""
        weights, own = self.adapt(weights), self.arrays
        with graph.shared():
            frames, level = level_out(graph, logmel)
            early = early_stages(graph, weights, frames, HEARD_MELS)
            late = last_stage(graph, weights, early)
            with graph.full_precision():
                early = graph.op("LayerNormalization", early, np.ones(WIDTH), np.zeros(WIDTH))
                late, early = (graph.op("MatMul", span_means(), tokens) for tokens in (late, early))
                both = graph.op("Concat", late, early, axis=1)
                hidden = gelu(graph, graph.op("MatMul", both, own["mixer.in"].T))
                mixed = graph.op("Add", late, graph.op("MatMul", hidden, own["mixer.out"].T))
                details = graph.linear(both, own["details.weight"], own["details.bias"])
                return graph.op("Concat", project(graph, weights, mixed), details, axis=1), level


def span_means() -> np.ndarray:
    """Averages of the 64 tokens: all, each 2.5 s, each 1.25 s, and each half of the spectrum for 2.5 s."""
    tokens = np.eye(64, dtype=np.float32).reshape(STRIPS, 2, 2, 4, 64)
    return np.vstack(
        [tokens.mean(axes).reshape(-1, 64) for axes in ((0, 1, 2, 3), (1, 2, 3), (1, 3), (2, 3))]
    )
