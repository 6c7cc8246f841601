"""CPU time a window on one thread, from file to scores, and the built-in models' work, memory and start."""

import json
import math
import resource
import subprocess
import time
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
import soundfile
import soxr

from benchmarks.starter.peers import stock_clap, yamnet
from geoat_edge.model.catalogue import BUILT_IN
from geoat_edge.model.starter.build import build_starter, shipped
from geoat_edge.model.starter.cache import encoder_weights
from tests.support.processes import BIN, edge, json_lines
from tests.support.shared import SHARED

RATES = (16000, 48000)
ROUNDS, WINDOWS, PEER_S = 5, 200, 0.8
STOCK = "transformers' CLAP"


def cost(scratch, _):
    city, city_rate = soundfile.read(SHARED / "recordings/city.opus")
    peers = {
        "YAMNet": yamnet(),
        STOCK: stock_clap(),
        "Its processor, and a plain FP32 ONNX export": stock_clap(scratch / "plain.onnx"),
    }
    times = {name: {rate: [] for rate in RATES} for name in (*BUILT_IN, *peers)}
    for rate in RATES:
        one, many = scratch / f"one-{rate}.wav", scratch / f"many-{rate}.wav"
        sound = soxr.resample(city, city_rate, rate)
        soundfile.write(one, sound[: 10 * rate], rate)
        soundfile.write(many, np.resize(sound, 10 * rate * (WINDOWS + 1)), rate)
        for model in BUILT_IN:
            _replay_cpu(one, model)  # the first use
        for _ in range(ROUNDS):  # in turns, so that all meet the same load
            for model in BUILT_IN:
                times[model][rate].append((_replay_cpu(many, model) - _replay_cpu(one, model)) / WINDOWS)
            for name, tag in peers.items():
                times[name][rate].append(_peer_cpu(tag, one))

    ms = {name: 1000 * np.median(list(by_rate.values()), axis=1) for name, by_rate in times.items()}
    print("\n| One thread; 16 kHz, 48 kHz | CPU ms a window | YAMNet's over it | Stock CLAP's over it |")
    print("|---|--:|--:|--:|")
    for name, own in ms.items():
        cells = (", ".join(f"{x:.2f}" for x in pair) for pair in (own, ms["YAMNet"] / own, ms[STOCK] / own))
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"\nThe plain export makes {_multiply_adds(scratch / 'plain.onnx') / 1e9:.2f} G multiply-adds.")
    for model in BUILT_IN:
        bundle = build_starter(encoder_weights(), *shipped(model), scratch / model, ["fp32"])
        first_s, megabytes = np.median([_first_record(many, model) for _ in range(ROUNDS)], axis=0)
        print(
            f"{model} makes {_multiply_adds(bundle.graph('fp32')) / 1e9:.2f} G. "
            f"A warm start reaches its first record in {first_s:.2f} s, and then holds {megabytes:.0f} MB."
        )


def _replay_cpu(path, model):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    json_lines(edge("replay", path, "--jobs", 1, "--model", model))
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _peer_cpu(tag, path):
    tag(path)
    start, windows = time.process_time(), 0
    while time.process_time() - start < PEER_S:
        tag(path)
        windows += 1
    return (time.process_time() - start) / windows


def _multiply_adds(path):
    """Of a graph's matrix products and convolutions, by the shapes that ONNX Runtime's profiler sees."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.enable_profiling, options.profile_file_prefix = True, str(path)
    session = onnxruntime.InferenceSession(path, options)
    session.run(None, {given.name: np.zeros(given.shape, np.float32) for given in session.get_inputs()})
    total = 0
    for event in json.loads(Path(session.end_profiling()).read_bytes()):
        if (kind := event["args"].get("op_name")) in ("MatMul", "Gemm", "Conv"):
            (first, second, *_), (result,) = (
                [shape for typed in event["args"][f"{side}_type_shape"] for shape in typed.values()]
                for side in ("input", "output")
            )
            total += math.prod(result) * (math.prod(second[1:]) if kind == "Conv" else first[-1])
    return total


def _first_record(path, model):
    start = time.perf_counter()
    command = [BIN / "geoat-edge", "replay", path, "--jobs", "1", "--model", model]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        seconds = time.perf_counter() - start
        for _ in range(5):
            process.stdout.readline()
        memory = psutil.Process(process.pid).memory_info().rss
        process.terminate()
    return seconds, memory / 1e6
