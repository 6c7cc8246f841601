"""The light model's encoder, as ONNX nodes: a small network, taught to give the starter's features.

Its tokens stay in a flat list, band after band, so that each convolution is a Gather and an INT8 product.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from geoat_edge.model.logmel import FrontEnd
from geoat_edge.model.starter.adapters import DETAIL_WIDTH, MEANING_WIDTH, span_means
from geoat_edge.model.starter.encoder import STRIPS
from geoat_edge.model.starter.graph import Graph
from geoat_edge.model.starter.hearing import FRONT_END, HEARD_MELS, level_out
from geoat_edge.model.starter.weights import LIGHT_FOLDER, Weights, load_arrays, save_arrays, under

ARRAYS = "encoder.npz"
FRAMES = 512
TYPICAL_DB, SPREAD_DB = -15.0, 15.0  # of the levelled frames
PATCH, OVERLAP, PATCH_WIDTH = 4, 1, 64
# A stage merges squares of 2 by 2 tokens into one of its width. Each of its layers sees so many bands and
# times at once, and has so many hidden neurons.
STAGES = (
    (128, (((3, 1), 128), ((1, 3), 128))),
    (384, (((3, 1), 224), ((1, 3), 256), ((1, 3), 160))),
)
BANDS, TIMES, TOKEN_WIDTH = 3, 32, STAGES[-1][0]  # of the last stage's tokens


@dataclass(frozen=True)
class Light:
    name: ClassVar = "light"
    folder: ClassVar = LIGHT_FOLDER
    # The starter's bands, at half its frame rate.
    front_end: ClassVar = FrontEnd(
        sample_rate=16000,
        frame_length=512,
        fft_size=512,
        hop=320,
        mels=HEARD_MELS,
        mel_scale="htk",
        low_hz=50,
        high_hz=6400,
        shortest_repeated_s=FRONT_END.shortest_repeated_s,
    )
    bandwidth_hz: ClassVar = 8000

    arrays: Weights

    @classmethod
    def load(cls, folder: Path = LIGHT_FOLDER) -> "Light":
        return cls(load_arrays(folder / ARRAYS))

    def save(self, folder: Path) -> None:
        save_arrays(folder / ARRAYS, self.arrays)

    @classmethod
    def levelled(cls, graph: Graph, logmel: str) -> tuple[str, str]:
        return level_out(graph, logmel, padding=(cls.front_end.frames, FRAMES))

    def span_features(self, graph: Graph, _clap: Weights, logmel: str) -> tuple[str, str]:
        """As the starter's `Adapters` give them, but without any of CLAP's weights."""
        own = self.arrays
        with graph.shared():
            frames, level = self.levelled(graph, logmel)
            x = _embed_patches(graph, own, frames)
            places = np.arange(HEARD_MELS * FRAMES // PATCH**2).reshape(HEARD_MELS // PATCH, -1)
            for number in range(len(STAGES)):
                x, places = _stage(graph, under(own, f"stages.{number}."), x, places, number)
            x = graph.op("Relu", _dense(graph, own, "detect", x))
            with graph.full_precision():
                x = graph.op("MatMul", token_means(), x)
            x = _dense(graph, own, "describe", x)
            with graph.full_precision():
                meaning = graph.op("Slice", x, [0], [MEANING_WIDTH], [1])
                details = graph.op("Slice", x, [MEANING_WIDTH], [MEANING_WIDTH + DETAIL_WIDTH], [1])
                meaning = graph.op("Div", meaning, graph.op("ReduceL2", meaning, [1]))
                return graph.op("Concat", meaning, details, axis=1), level


def token_means() -> np.ndarray:
    """The starter's spans, as averages of these tokens. The lower half has two of the three bands."""
    halves = span_means().reshape(-1, STRIPS, 2, TIMES // STRIPS).transpose(0, 2, 1, 3)
    return (halves[:, [0, 0, 1]] * np.array([0.5, 0.5, 1], np.float32)[:, None, None]).reshape(
        -1, BANDS * TIMES
    )


def _embed_patches(graph: Graph, own: Weights, frames: str) -> str:
    side = PATCH + 2 * OVERLAP
    kernel = own["embed.weight"].reshape(-1, 1, side, side)
    with graph.full_precision():
        x = graph.op("Div", graph.op("Sub", graph.op("Transpose", frames), TYPICAL_DB), SPREAD_DB)
        x = graph.op("Unsqueeze", x, [0, 1])
        x = graph.op("Conv", x, kernel, own["embed.bias"], strides=[PATCH] * 2, pads=[OVERLAP] * 4)
        return graph.op("Transpose", graph.op("Reshape", graph.op("Relu", x), [PATCH_WIDTH, -1]))


def _stage(graph: Graph, own: Weights, x: str, places: np.ndarray, number: int) -> tuple[str, np.ndarray]:
    """`places` has each token's index in the list, by band and time."""
    width, layers = STAGES[number]
    squares = sliding_window_view(places, (2, 2))[::2, ::2]
    places = np.arange(places.size // 4).reshape(squares.shape[:2])
    x = graph.op("Reshape", _dense(graph, own, "merge", _gathered(graph, x, squares)), [*places.shape, width])
    x = graph.op("Reshape", graph.op("Add", x, own["bands"]), [-1, width])
    for index, (kernel, _) in enumerate(layers):
        # Beyond the edges lies one more token, of zeros.
        edged = np.pad(places, [(size // 2,) * 2 for size in kernel], constant_values=places.size)
        y = graph.op("Concat", _norm(graph, x, width), np.zeros((1, width)), axis=0)
        y = _dense(
            graph, own, f"layers.{index}.widen", _gathered(graph, y, sliding_window_view(edged, kernel))
        )
        x = graph.op("Add", x, _dense(graph, own, f"layers.{index}.narrow", graph.op("Relu", y)))
    return _norm(graph, x, width), places


def _gathered(graph: Graph, x: str, neighbours: np.ndarray) -> str:
    bands, times = neighbours.shape[:2]
    return graph.op("Reshape", graph.op("Gather", x, neighbours.ravel()), [bands * times, -1])


def _dense(graph: Graph, own: Weights, name: str, x: str) -> str:
    return graph.linear(x, own[f"{name}.weight"], own[f"{name}.bias"])


def _norm(graph: Graph, x: str, width: int) -> str:
    return graph.op("LayerNormalization", x, np.ones(width), np.zeros(width))
