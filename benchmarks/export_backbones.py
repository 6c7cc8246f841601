"""Each backbone at its published size, with random weights: export, parity and a TensorRT build."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from geoat_edge.model.cpu import CpuBackend
from geoat_edge.model.tagger import Tagger
from geoat_export import comparison
from geoat_export.bundling import export_bundle
from geoat_export.settings import BundleSettings
from geoat_train.settings import BACKBONE_NAMES, FUSION_NAMES
from tests.support.tensorrt_checks import assert_tensorrt_10_3_has_its_operators, assert_tensorrt_builds
from tests.support.tiny_training import make_tiny_run


def measure(work, backbone, fusion):
    run = make_tiny_run(work, backbone, fusion, tiny=False, clips=18, epochs=1, frozen=fusion != "early")
    settings = BundleSettings(
        out=work / f"{backbone}-{fusion}", cache_dir=work / "cache", precisions="int8,fp16,fp32"
    )
    began = time.process_time()
    bundle = export_bundle(run.folder, [], settings)
    export_s = time.process_time() - began
    report = bundle.manifest.metrics["export"]
    clips = run.clips("test")[:2]
    tagger = Tagger(bundle, CpuBackend(bundle.graph("fp32"), "fp32"))
    error = np.abs([tagger.scores(*clip.read(), clip.pairs) for clip in clips] - run.scores(clips)).max()
    assert_tensorrt_10_3_has_its_operators(bundle.graph("fp16"))
    assert_tensorrt_builds(bundle.graph("fp16"))
    print(
        f"\n{backbone}-{fusion}: exported in {export_s:.0f} s of CPU", comparison.as_table(report), sep="\n"
    )
    print(
        f"FP32 scores from the WAV differ by {error:.1e}; TensorRT built an engine from the FP16 graph.",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbones", nargs="+", choices=BACKBONE_NAMES, default=BACKBONE_NAMES)
    parser.add_argument("--fusion", choices=FUSION_NAMES, default="late")
    options = parser.parse_args()
    comparison.MOST_MAP_LOSS = 1  # the mAP of random weights on a few clips is noise
    with tempfile.TemporaryDirectory() as work:
        for backbone in options.backbones:
            measure(Path(work), backbone, options.fusion)


if __name__ == "__main__":
    main()
