"""How many clips with voices pass a node's filter, on SONYC's street clips, and what sampling costs.

    python -m benchmarks.voices [--model DIR]

The starter was fitted on these clips. For a fair figure, give a starter that was fitted without them.
"""

import argparse
import csv
import time

import numpy as np

from geoat_edge.audio.sound_files import read_clip
from geoat_edge.clips.choosing import HINT_SHARE, has_hint, voices_among
from geoat_edge.clips.sealing import ClipNote, compress, seal
from geoat_edge.model.loading import load_tagger
from geoat_edge.model.settings import ModelSettings
from geoat_hub.fleet.keyring import PrivateKey
from tests.support.shared import SHARED

CODED = 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="starter")
    tagger = load_tagger(ModelSettings(model=parser.parse_args().model, backend="cpu"))
    labels, thresholds = tagger.bundle.manifest.labels, tagger.bundle.manifest.thresholds
    with (SHARED / "streets/clips.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["set"] == "sonyc"]
    voiced = np.array(["human-voice" in row["labels"].split(";") for row in rows])
    scores, sizes, cpu_s, shifts, key = [], [], [], [], PrivateKey.new().public
    for row in rows:
        samples, rate = read_clip(SHARED / "streets" / row["file"])
        scores.append(dict(zip(labels, tagger.scores(samples, rate).round(4).tolist(), strict=True)))
        if len(sizes) < CODED:
            started = time.process_time()
            clip = compress(
                ClipNote(id="", why="random", scores=scores[-1], thresholds=thresholds), samples, rate
            )
            sizes.append(len(seal(clip, "pole-17", key)))
            cpu_s.append(time.process_time() - started)
            shifts.append(np.abs(tagger.scores(*clip.as_heard()) - list(scores[-1].values())).max())

    cpu = np.median(cpu_s)
    print(f"{tagger.id}: {voiced.sum()} clips with voices, {(~voiced).sum()} without")
    for name, share in (("a hint (the node's filter)", HINT_SHARE), ("the model's threshold", 1)):
        passed = np.array([not has_hint(voices_among(labels), each, thresholds, share) for each in scores])
        print(f"screened at {name}: {passed[voiced].sum()} with voices pass, {passed[~voiced].sum()} without")
    print(f"a clip: {np.mean(sizes) / 1000:.0f} kB, at most {max(sizes) / 1000:.0f}; {cpu:.2f} CPU s")
    print(f"Opus moves scores by at most {np.median(shifts):.3f} (median), {max(shifts):.3f} (worst)")


if __name__ == "__main__":
    main()
