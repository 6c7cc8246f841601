"""What a frozen CLAP loses by learning from INT8 embeddings, on held-out clips of any data set."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from geoat_train.data.clips import targets_of
from geoat_train.data.loading import load_dataset
from geoat_train.data.splits import make_split
from geoat_train.encoders import Encoders
from geoat_train.fitting import Fitter
from geoat_train.hardware import CPU
from geoat_train.metrics import macro_map, micro_map
from geoat_train.run import load_run
from geoat_train.scoring import contexts_of, model_scorer
from geoat_train.settings import TrainingSettings

PRECISIONS = {"FP32": "off", "INT8": "auto"}


def held_out_maps(run, embeddings):
    model, clips = run.model(), run.clips("test")
    model.backbone = None
    scores = model_scorer(model, embeddings, CPU)(clips, contexts_of(clips, run.pair_table())[None])[0]
    return [metric(targets_of(clips, run.config.labels), scores) for metric in (macro_map, micro_map)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="as for geoat-train fit")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cache-dir", type=Path)
    options = parser.parse_args()
    where = {"cache_dir": options.cache_dir} if options.cache_dir else {}
    data, maps = load_dataset(options.data), {}
    encoders = {
        name: Encoders(
            data.clips, TrainingSettings(**where, frozen=True, accelerator="cpu", mixed_precision=flag), {}
        )
        for name, flag in PRECISIONS.items()
    }
    with tempfile.TemporaryDirectory() as work:
        for learnt in encoders:
            fitter = Fitter(encoders[learnt])
            for seed in range(1, options.seeds + 1):
                fitter.fit(
                    data, make_split(data, seed), "clap", "audio", seed, out := Path(work, f"{learnt}{seed}")
                )
                for heard in encoders:
                    found = held_out_maps(load_run(out), encoders[heard].embeddings("clap"))
                    maps.setdefault((learnt, heard), []).append(found)
    print("| Learnt from | Scored in | Macro mAP | Change | Micro mAP | Change |\n" + "|---" * 6 + "|")
    for names, values in maps.items():
        changes = np.subtract(values, maps["FP32", "FP32"])
        cells = [
            f"{value.mean():.4f} | {change.mean():+.4f} ± {change.std(ddof=1):.4f}"
            for value, change in zip(np.transpose(values), changes.T, strict=True)
        ]
        print(f"| {' | '.join([*names, *cells])} |")


if __name__ == "__main__":
    main()
