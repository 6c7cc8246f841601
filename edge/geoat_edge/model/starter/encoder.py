"""CLAP's audio encoder (HTS-AT, a Swin transformer) as ONNX nodes, made straight from its weights.

The encoder sees a window as four strips of 2.5 s, stacked into a square image. Here its tokens stay in a flat
list, and one Gather for each block puts them in the order of its attention windows. That lets the encoder
leave out the tokens of the highest mel bands.
"""

import itertools

import numpy as np

from geoat_edge.model.starter.graph import Graph
from geoat_edge.model.starter.weights import Weights, under

FRAMES, STRIPS, WIDTH = 1024, 4, 768
_DEPTHS = (2, 2, 6, 2)
BLOCKS = [f"layers.{stage}.blocks.{block}." for stage, depth in enumerate(_DEPTHS) for block in range(depth)]
HEAD_WIDTH = 24
WINDOW = 8
LAST_BLOCKS, LAST_WINDOW = BLOCKS[-2:], np.arange(WINDOW**2)[None]
_PATCH = 4
_MASKED = -100.0
_EPSILON = 1e-5


def early_stages(graph: Graph, weights: Weights, logmel: str, mels: int) -> str:
    """The lowest `mels` bands of 1,024 frames in; 64 tokens out: 4 strips, 2 frequencies, 8 times."""
    x = _embed_patches(graph, weights, logmel, mels)
    side, rows = FRAMES // STRIPS // _PATCH, mels // _PATCH  # of the image, and heard in each strip
    order = _heard(side, rows)  # the place in the image of each token in the list

    def reorder(x: str, wanted: np.ndarray) -> str:
        if np.array_equal(order, wanted):
            return x
        return graph.op("Gather", x, np.argsort(order)[np.searchsorted(np.sort(order), wanted)])

    for stage, depth in enumerate(_DEPTHS[:-1]):
        for block in range(depth):
            groups = _windows(side, order, shifted=block % 2 == 1)
            wanted = np.concatenate([group.ravel() for group in groups])
            x, order = reorder(x, wanted), wanted
            x = _block(graph, under(weights, f"layers.{stage}.blocks.{block}."), x, groups, side)
        merged = _heard(side // 2, (rows + 1) // 2)
        squares = _tiles(side, 2).transpose(0, 2, 1)[merged].ravel()
        # Where a square's upper row is not heard, its lower row stands in.
        x = reorder(x, np.where(np.isin(squares, order), squares, squares - side))
        side, rows, order = side // 2, (rows + 1) // 2, merged
        own = under(weights, f"layers.{stage}.downsample.")
        x = _norm(graph, own, "norm", graph.op("Reshape", x, [len(order), -1]))
        x = graph.op("MatMul", x, own["reduction.weight"].T)
        graph.stages.append(x)
    return x


def last_stage(graph: Graph, weights: Weights, x: str) -> str:
    for block in LAST_BLOCKS:
        x = _block(graph, under(weights, block), x, [LAST_WINDOW], WINDOW)
    return _norm(graph, weights, "norm", x)


def project(graph: Graph, weights: Weights, x: str) -> str:
    """Means of tokens in; unit vectors in the space that CLAP shares with text out."""
    own = under(weights, "audio_projection.")
    x = graph.op("Relu", graph.linear(x, own["linear1.weight"], own["linear1.bias"]))
    x = graph.linear(x, own["linear2.weight"], own["linear2.bias"])
    return graph.op("Div", x, graph.op("ReduceL2", x, [1]))


def gelu(graph: Graph, x: str) -> str:
    """In the form that ONNX Runtime fuses."""
    gate = graph.op("Add", graph.op("Erf", graph.op("Div", x, 2**0.5)), 1.0)
    return graph.op("Mul", graph.op("Mul", x, gate), 0.5)


def attention_bias(weights: Weights, windows: np.ndarray, side: int) -> np.ndarray:
    """Of shape (windows, heads, tokens, tokens), or one window where all are alike."""
    rows, columns = (axis[:, :, None] - axis[:, None, :] for axis in np.divmod(windows, side))
    # Shifted windows wrap around the image's edges, and tokens must not see across those.
    near = (abs(rows) < WINDOW) & (abs(columns) < WINDOW)
    offsets = (rows + WINDOW - 1) * (2 * WINDOW - 1) + columns + WINDOW - 1
    table = weights["attention.self.relative_position_bias_table"]
    bias = np.where(near[..., None], table[offsets * near], _MASKED).transpose(0, 3, 1, 2)
    return bias[:1] if (bias == bias[0]).all() else bias


def _embed_patches(graph: Graph, weights: Weights, logmel: str, mels: int) -> str:
    norm = {name: array[:mels] for name, array in under(weights, "batch_norm.").items()}
    scale = norm["weight"] / np.sqrt(norm["running_var"] + _EPSILON)
    with graph.full_precision():
        x = graph.op("Add", graph.op("Mul", logmel, scale), norm["bias"] - norm["running_mean"] * scale)
        x = graph.op("Reshape", x, [STRIPS, -1, _PATCH, mels // _PATCH, _PATCH])
        x = graph.op("Reshape", graph.op("Transpose", x, perm=[0, 3, 1, 2, 4]), [-1, _PATCH**2])
        kernel = weights["patch_embed.proj.weight"][:, 0].transpose(0, 2, 1).reshape(-1, _PATCH**2)
        x = graph.linear(x, kernel, weights["patch_embed.proj.bias"])
    return _norm(graph, weights, "patch_embed.norm", x)


def _block(graph: Graph, weights: Weights, x: str, groups: list[np.ndarray], side: int) -> str:
    x = graph.op("Add", x, _attend(graph, weights, x, groups, side))
    hidden = gelu(graph, _dense(graph, weights, "intermediate", _norm(graph, weights, "layernorm_after", x)))
    graph.neurons.append(hidden)
    return graph.op("Add", x, _dense(graph, weights, "output", hidden))


def _attend(graph: Graph, weights: Weights, x: str, groups: list[np.ndarray], side: int) -> str:
    x = _norm(graph, weights, "layernorm_before", x)
    ends = np.cumsum([0, *(windows.size for windows in groups)])
    parts = (
        [x]
        if len(groups) == 1
        else [graph.op("Slice", x, [a], [b], [0]) for a, b in itertools.pairwise(ends)]
    )
    parts = [
        _attend_within(graph, weights, part, attention_bias(weights, windows, side))
        for part, windows in zip(parts, groups, strict=True)
    ]
    x = parts[0] if len(parts) == 1 else graph.op("Concat", *parts, axis=0)
    return _dense(graph, weights, "attention.output", x)


def _attend_within(graph: Graph, weights: Weights, x: str, bias: np.ndarray) -> str:
    heads, size = bias.shape[1:3]

    def heads_of(name: str, scale: float = 1) -> str:
        own = under(weights, f"attention.self.{name}.")
        y = graph.linear(x, own["weight"] * scale, own["bias"] * scale)
        return graph.op("Reshape", y, [-1, size, heads, HEAD_WIDTH])

    queries = graph.op("Transpose", heads_of("query", HEAD_WIDTH**-0.5), perm=[0, 2, 1, 3])
    scores = graph.op("MatMul", queries, graph.op("Transpose", heads_of("key"), perm=[0, 2, 3, 1]))
    shares = graph.op("Softmax", graph.op("Add", scores, bias), axis=-1)
    y = graph.op("MatMul", shares, graph.op("Transpose", heads_of("value"), perm=[0, 2, 1, 3]))
    return graph.op("Reshape", graph.op("Transpose", y, perm=[0, 2, 1, 3]), [-1, heads * HEAD_WIDTH])


def _heard(side: int, rows: int) -> np.ndarray:
    """The places in the lowest `rows` of each strip."""
    return np.arange(side * side).reshape(STRIPS, -1, side)[:, :rows].ravel()


def _windows(side: int, heard: np.ndarray, shifted: bool) -> list[np.ndarray]:
    """The heard places in each attention window: an array of shape (windows, size) for each size."""
    tiles = _tiles(side, WINDOW, shifted * WINDOW // 2)
    windows = sorted((tile[np.isin(tile, heard)] for tile in tiles), key=len)
    return [np.stack(list(alike)) for _, alike in itertools.groupby(windows, key=len)]


def _tiles(side: int, size: int, shift: int = 0) -> np.ndarray:
    """The places in each square tile of the image."""
    image = np.roll(np.arange(side * side).reshape(side, side), (-shift, -shift), (0, 1))
    return image.reshape(side // size, size, -1, size).transpose(0, 2, 1, 3).reshape(-1, size, size)


def _dense(graph: Graph, weights: Weights, name: str, x: str) -> str:
    return graph.linear(x, weights[f"{name}.dense.weight"], weights[f"{name}.dense.bias"])


def _norm(graph: Graph, weights: Weights, name: str, x: str) -> str:
    return graph.op(
        "LayerNormalization", x, weights[f"{name}.weight"], weights[f"{name}.bias"], epsilon=_EPSILON
    )
