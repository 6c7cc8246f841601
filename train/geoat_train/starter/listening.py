"""Running parts of CLAP's encoder on sounds, as a node would, for fitting."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from geoat_edge.core.messages import WINDOW_S
from geoat_edge.model.bundle import LOGMEL
from geoat_edge.model.logmel import FrontEnd, LogMel
from geoat_edge.model.quantise import to_int8
from geoat_edge.model.starter.adapters import Adapters
from geoat_edge.model.starter.build import Encoder
from geoat_edge.model.starter.encoder import BLOCKS, STRIPS, early_stages, last_stage, project
from geoat_edge.model.starter.graph import Graph
from geoat_edge.model.starter.hearing import BANDWIDTH_HZ, FRONT_END, HEARD_MELS, level_out
from geoat_edge.model.starter.light.encoder import BANDS, TOKEN_WIDTH, Light
from geoat_edge.model.starter.weights import Weights
from geoat_train.starter.sounds import RATE, Sound, counting

Listener = Callable[[np.ndarray], list[np.ndarray]]
NamedListener = Callable[[np.ndarray], Weights]

# The share of a block's output variance that pruning may cost. The last stage's goes straight to the scores.
_PRUNED_SHARES = [0.02] * (len(BLOCKS) - 2) + [0.008] * 2
_NEURONS_AT_ONCE = 32  # matrix kernels like round sizes
_LAST_HEARD = slice(47, 50)  # the highest bands that a 16 kHz recording fills
_FALL_DB_A_BAND = 2


def listener(tap: Callable[[Graph, str], Sequence[str]], mels: int = HEARD_MELS) -> Listener:
    """`tap` adds nodes behind the encoder's input, and names the outputs. They are computed in INT8."""
    graph = Graph()
    run = _runner(graph, tap(graph, level_out(graph, LOGMEL, mels)[0]), FRONT_END)
    logmel = LogMel(FRONT_END, BANDWIDTH_HZ if mels == HEARD_MELS else RATE / 2)

    def listen(samples: np.ndarray) -> list[np.ndarray]:
        frames = logmel(samples, RATE)
        # CLAP mishears an empty upper band, so the spectrum is continued downhill.
        fall = _FALL_DB_A_BAND * np.arange(1, FRONT_END.mels - _LAST_HEARD.stop + 1)
        frames[:, _LAST_HEARD.stop :] = frames[:, _LAST_HEARD].mean(axis=1, keepdims=True) - fall
        return run(frames)

    return listen


def token_listener(weights: Weights) -> NamedListener:
    """What the early stages make of a sound. `weights` are pruned."""
    listen = listener(lambda graph, x: [early_stages(graph, weights, x, HEARD_MELS)])
    return lambda samples: {"tokens": listen(samples)[0]}


def feature_listener(weights: Weights, encoder: Encoder) -> NamedListener:
    graph, logmel = Graph(), LogMel(encoder.front_end, encoder.bandwidth_hz)
    run = _runner(graph, encoder.span_features(graph, weights, LOGMEL)[:1], encoder.front_end)
    return lambda samples: {"features": run(logmel(samples, RATE))[0]}


def lesson_listener(weights: Weights, adapters: Adapters) -> NamedListener:
    """The light model's input, the starter's features, and CLAP's tokens at the light model's own places."""
    teacher = listener(lambda graph, _: [adapters.span_features(graph, weights, LOGMEL)[0], graph.stages[1]])
    graph, logmel = Graph(), LogMel(Light.front_end, Light.bandwidth_hz)
    levelled = _runner(graph, Light.levelled(graph, LOGMEL)[:1], Light.front_end)

    def listen(samples: np.ndarray) -> Weights:
        features, tokens = teacher(samples)
        pairs = tokens.reshape(STRIPS, BANDS, -1, 2, TOKEN_WIDTH).mean(axis=3).swapaxes(0, 1)
        frames = levelled(logmel(samples, RATE))[0]
        return {"frames": frames, "tokens": pairs.reshape(-1, TOKEN_WIDTH), "features": features}

    return listen


def hear_alone(weights: Weights, sounds: Sequence[Sound]) -> np.ndarray:
    """Each sound's vector, from the whole of CLAP."""

    def whole(graph: Graph, x: str) -> list[str]:
        tokens = last_stage(graph, weights, early_stages(graph, weights, x, FRONT_END.mels))
        with graph.full_precision():
            return [project(graph, weights, graph.op("ReduceMean", tokens, [0]))]

    listen = listener(whole, FRONT_END.mels)
    repeated = (np.resize(sound.samples, WINDOW_S * RATE) for sound in counting(sounds, "Hearing each sound"))
    return np.vstack([listen(samples)[0] for samples in repeated])


def choose_cuts(weights: Weights, sounds: Sequence[np.ndarray]) -> Weights:
    """The neurons that matter least on `sounds`, in the form that `pruned` takes."""

    def neurons(graph: Graph, x: str) -> list[str]:
        last_stage(graph, weights, early_stages(graph, weights, x, HEARD_MELS))
        return graph.neurons

    heard = map(listener(neurons), sounds)
    moments = [[(layer.mean(axis=0), np.square(layer).mean(axis=0)) for layer in layers] for layers in heard]
    cuts: Weights = {}
    for block, share, of_block in zip(BLOCKS, _PRUNED_SHARES, zip(*moments, strict=True), strict=True):
        mean, square = np.mean(of_block, axis=0)
        variance = (square - mean**2) * np.square(weights[f"{block}output.dense.weight"]).sum(axis=0)
        order = variance.argsort()
        count = np.searchsorted(variance[order].cumsum(), share * variance.sum())
        chosen = order[: count - count % _NEURONS_AT_ONCE]
        cuts |= {f"{block}neurons": chosen.astype(np.int16), f"{block}means": mean[chosen]}
    return cuts


def _runner(graph: Graph, outputs: Sequence[str], front_end: FrontEnd) -> Listener:
    """From log-mel frames to `outputs`, in INT8."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as scratch:
        fp32, int8 = Path(scratch, "fp32.onnx"), Path(scratch, "int8.onnx")
        onnx.save(graph.model({LOGMEL: [1, front_end.frames, front_end.mels]}, dict.fromkeys(outputs)), fp32)
        to_int8(fp32, int8)
        session = onnxruntime.InferenceSession(int8, options, providers=["CPUExecutionProvider"])
    return lambda frames: session.run(outputs, {LOGMEL: frames[None]})
