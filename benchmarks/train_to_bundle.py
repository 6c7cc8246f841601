"""From a CSV of clips to a bundle, with a frozen CLAP and empty caches, as a first-time user does it."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.train_scenes import EXTRACTS, run_program
from benchmarks.train_speed import write_sheet
from geoat_edge.model.bundle import open_bundle


def measure(programs, work, folder, clips):
    write_sheet(work, folder / "clips.csv", clips)
    fit = ("fit", folder / "clips.csv", "--map", EXTRACTS[0], "--frozen", "--out", folder / "run")
    export = ("bundle", folder / "run", "--out", folder / "bundle")
    costs = [
        run_program(programs / "geoat-train", folder, *fit),
        run_program(programs / "geoat-export", folder, *export),
    ]
    metrics = open_bundle(folder / "bundle").manifest.metrics
    int8 = metrics["export"]["graphs"]["int8"]
    cells = [
        f"{clips}, {metrics['export']['clips']}",
        *(f"{cost.cpu_s:.0f} s, {cost.peak_mb:.0f} MB" for cost in costs),
        f"{sum(cost.cpu_s for cost in costs):.0f} s",
        f"{metrics['test']['macro_map']:.3f}",
        f"{int8['cpu_ms']:.0f} ms, {int8['verdict']}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, nargs="+", default=[100, 600])
    parser.add_argument("--work", type=Path, help="keep the scenes, runs and bundles here")
    parser.add_argument(
        "--programs", type=Path, default=Path(sys.executable).parent, help="the bin/ of another release"
    )
    options = parser.parse_args()
    print(
        "| Clips, for validation | Fit | Export | In all | Test macro mAP | INT8 graph |\n" + "|---" * 6 + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        work = options.work or Path(scratch)
        work.mkdir(parents=True, exist_ok=True)
        for clips in options.clips:
            measure(options.programs, work, Path(tempfile.mkdtemp(prefix=f"{clips}-", dir=work)), clips)


if __name__ == "__main__":
    main()
