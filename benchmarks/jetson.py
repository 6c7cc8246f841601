"""On a machine with a GPU: parity and latency of the TensorRT engine against eager PyTorch, at batch 1.

Each time runs from the log-mel and context in host memory to the logits in host memory.
"""

import argparse
import importlib.util
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from geoat_edge.audio.sound_files import describe, read_windows
from geoat_edge.core.errors import GeoatError
from geoat_edge.core.program import start_logging
from geoat_edge.core.settings import StateSettings
from geoat_edge.model.bundle import open_bundle
from geoat_edge.model.cpu import load_cpu_backend
from geoat_edge.model.info import median_ms
from geoat_edge.model.logmel import LogMel
from geoat_edge.model.tagger import sigmoid
from geoat_edge.model.tensorrt.engines import Engines
from geoat_edge.model.tensorrt.libraries import gpu_name, import_tensorrt
from geoat_export import comparison
from geoat_export.bundling import export_bundle
from geoat_export.comparison import EagerBackend
from geoat_export.settings import BundleSettings
from geoat_export.torch_engine import Deployed, torch_compiler, trained_model
from geoat_train.settings import BACKBONE_NAMES
from tests.support.shared import REPOSITORY

TARGET = 3  # times quicker than eager PyTorch
MOST_DIFFERENCE = 0.02  # in a score


def untrained_bundle(work, backbone):
    """At the published size, with random weights, so that nothing needs downloading."""
    from tests.support.tiny_training import make_tiny_run

    run = make_tiny_run(work, backbone, "late", tiny=False, clips=18, epochs=1, frozen=True)
    comparison.MOST_MAP_LOSS = 1  # the mAP of random weights on a few clips is noise
    return export_bundle(run.folder, [], BundleSettings(out=work / "bundle", cache_dir=work / "cache"))


def windows(bundle):
    recording = describe(REPOSITORY / "examples/street.flac")
    logmel = LogMel(bundle.manifest.front_end, bundle.manifest.bandwidth_hz)
    sounds = [logmel(samples, recording.rate) for samples in read_windows(recording)]
    return [(sound, context) for sound in sounds for context in bundle.known_answer().context]


def backends(bundle, run, work, device):
    model = trained_model(bundle, run)
    yield "PyTorch, FP32", EagerBackend(Deployed(model, "fp32"), device)
    yield "PyTorch, FP16", EagerBackend(Deployed(model, "fp16"), device)
    yield "ONNX Runtime on the CPU", load_cpu_backend(bundle)
    engines = Engines(StateSettings(state_dir=work / "state"))
    yield "TensorRT", engines.build(bundle)
    if importlib.util.find_spec("torch_tensorrt"):
        yield "Torch-TensorRT", engines.build(bundle, torch_compiler(bundle, run))


def measure(bundle, run, work, repeats, device="cuda"):
    cases = windows(bundle)
    reference = EagerBackend(trained_model(bundle, run))
    expected = sigmoid(np.stack([reference.logits(*case) for case in cases]))
    print(f"{bundle.id}\n{'':26}{'precision':>10}{'ms':>9}{'speed-up':>10}{'score diff':>12}")
    times, differences = {}, {}
    for name, backend in backends(bundle, run, work, device):
        differences[name] = np.abs(
            sigmoid(np.stack([backend.logits(*case) for case in cases])) - expected
        ).max()
        times[name] = median_ms(lambda backend=backend: backend.logits(*cases[0]), repeats)
        precision = "" if name.startswith("PyTorch") else backend.precision
        figures = f"{times[name]:9.2f}{times['PyTorch, FP32'] / times[name]:10.1f}{differences[name]:12.1e}"
        print(f"{name:26}{precision:>10}{figures}", flush=True)
    speed_up = times["PyTorch, FP32"] / times["TensorRT"]
    print(f"TensorRT is {speed_up:.1f} times as quick as eager FP32 PyTorch; the target is {TARGET}.")
    if wrong := [name for name in times if "TensorRT" in name and not differences[name] <= MOST_DIFFERENCE]:
        sys.exit(f"error: {wrong[0]} is more than {MOST_DIFFERENCE} from PyTorch in a score")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", nargs="?", type=Path, help="default: a full-size model with random weights")
    parser.add_argument("--run", type=Path, help="the run that the bundle was exported from")
    parser.add_argument("--backbone", choices=BACKBONE_NAMES, default="clap", help="without a bundle")
    parser.add_argument("--repeats", type=int, default=100)
    options = parser.parse_args()
    start_logging()
    try:
        print(f"{gpu_name()}, TensorRT {import_tensorrt().__version__}, PyTorch {torch.__version__}")
        if not torch.cuda.is_available():
            raise GeoatError("this PyTorch sees no GPU; install a CUDA build")
        with tempfile.TemporaryDirectory() as name:
            work = Path(name)
            bundle = (
                open_bundle(options.bundle) if options.bundle else untrained_bundle(work, options.backbone)
            )
            measure(bundle, options.run, work, options.repeats)
    except GeoatError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
