"""Accuracy through `geoat-edge replay`, on scenes mixed from clips that nothing was fitted on."""

import csv
import json
import runpy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from sklearn.metrics import average_precision_score, f1_score

from benchmarks.starter.peers import stock_clap, yamnet
from benchmarks.starter.replaying import replay
from geoat_edge.core.labels import LABELS
from tests.support.processes import run_program
from tests.support.shared import SHARED

TABLE = SHARED / "sounds/clips.tsv"
# No clip of these is openly licensed, so the starter has met only synthesised ones.
NEVER_MET = ("air_conditioner", "drilling", "jackhammer")
EXAMPLES = 5


@dataclass
class Scenes:
    files: list[Path]
    labels: list[str]
    present: np.ndarray  # (scenes, labels)
    sure: np.ndarray

    def precisions(self, scores):
        """Average precision of each label that occurs."""
        columns = zip(self.labels, self.present.T, self.sure.T, np.transpose(scores), strict=True)
        return {label: average_precision_score(y[sure], s[sure]) for label, y, sure, s in columns if y.any()}

    def summary(self, scores):
        micro = average_precision_score(self.present[self.sure], np.asarray(scores)[self.sure])
        return f"{np.mean(list(self.precisions(scores).values())):.3f} | {micro:.3f}"


def render(table, split, folder, labels, count=600):
    if not folder.exists():
        runpy.run_path(str(SHARED / "sounds/scenes.py"))["render"](table, split, folder, count)
    entries = json.loads((folder / "metadata.json").read_text())
    return Scenes(
        [folder / "audio" / f"{entry['id']}.wav" for entry in entries],
        list(labels),
        np.array([[{"label": label} in entry["segments"] for label in labels] for entry in entries]),
        np.array([[label not in entry["unsure"] for label in labels] for entry in entries]),
    )


def scores_and_tags(paths, labels, model):
    results = replay(paths, model).only(labels)
    return results.scores, results.tags


def scenes_accuracy(scratch, model):
    scenes = render(TABLE, "check", scratch / "check", LABELS)
    scores, tagged = scores_and_tags(scenes.files, LABELS, model)
    peer = list(map(yamnet(), scenes.files))
    print("\n| Model | Macro mAP | Micro mAP |\n|---|---|---|")
    print(f"| {model} | {scenes.summary(scores)} |\n| YAMNet | {scenes.summary(peer)} |")

    ours, theirs = scenes.precisions(scores), scenes.precisions(peer)
    print(f"\n| Class | {model} | YAMNet |\n|---|---|---|")
    for label in ours:
        print(f"| {label} | {ours[label]:.2f} | {theirs[label]:.2f} |")

    truth, said, chance = scenes.present[scenes.sure], tagged[scenes.sure], scores[scenes.sure]
    print(f"\nMicro F1 {f1_score(truth, said):.3f}")
    print(f"Precision {truth[said].mean():.2f}, recall {said[truth].mean():.2f}")
    empty = ~scenes.present.any(axis=1)
    print(f"No tag on {(~tagged[empty].any(axis=1)).sum()} of {empty.sum()} scenes with none of the classes")
    for fifth in range(5):
        within = np.minimum(chance * 5 // 1, 4) == fifth
        print(f"Scores of about {chance[within].mean():.2f} are right {truth[within].mean():.0%} of the time")

    quiet = [scratch / f"quiet-{path.name}" for path in scenes.files[:150]]
    for source, target in zip(scenes.files, quiet, strict=False):
        samples, rate = soundfile.read(source)
        soundfile.write(target, samples / 10, rate, "PCM_16")
    changed = scores_and_tags(quiet, LABELS, model)[1] != tagged[: len(quiet)]
    print(f"20 dB quieter, in 16 bits, {changed.sum()} of {tagged[: len(quiet)].sum()} tags come or go")


def stock_accuracy(scratch, _):
    scenes = render(TABLE, "check", scratch / "check", LABELS)
    print(f"\n| transformers' CLAP, zero-shot | {scenes.summary(list(map(stock_clap(), scenes.files)))} |")


def added_classes(scratch, model):
    """The clips outside the 28 classes become classes of their own, and are mixed with the rest."""
    with TABLE.open() as file:
        rows = [
            row | {"file": str(TABLE.parent / row["file"])} for row in csv.DictReader(file, delimiter="\t")
        ]
    kinds = sorted({row["original"] for row in rows if not row["labels"]} - {"cat"})  # too few cats
    table = scratch / "added.tsv"
    with table.open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter="\t")
        writer.writeheader()
        writer.writerows(
            row | {"labels": row["original"]} if row["original"] in kinds else row for row in rows
        )
    scenes = render(table, "check", scratch / "added", kinds)

    # One bundle holds each kind twice, since added classes do not affect one another.
    lines = []
    for kind in kinds:
        clips = {
            row["group"]: row["file"] for row in rows if (row["original"], row["split"]) == (kind, "fit")
        }
        description = f'descriptions = ["{kind.replace("_", " ")}"]'
        examples = json.dumps(list(clips.values())[:EXAMPLES])
        lines += [f"[{kind}]", description, f"[{kind}-shown]", description, f"examples = {examples}"]
    (scratch / "classes.toml").write_text("\n".join(lines))
    light = ["--light"] * (model == "light")
    made = run_program(
        "geoat-export", "starter", *light, "--classes", scratch / "classes.toml", "--out", scratch / "own"
    )
    assert made.returncode == 0, made.stderr
    results = scores_and_tags(scenes.files, [*kinds, *(f"{kind}-shown" for kind in kinds)], scratch / "own")

    print(f"\n| Added from | mAP, {len(kinds)} kinds | {' | '.join(NEVER_MET)} | chainsaw | Micro F1 |")
    print("|---" * 7 + "|")

    def precisions(scores):
        each = scenes.precisions(scores)
        figures = [np.mean(list(each.values())), *(each[kind] for kind in (*NEVER_MET, "chainsaw"))]
        return " | ".join(f"{figure:.2f}" for figure in figures)

    names = "The name alone", f"The name and up to {EXAMPLES} clips"
    for name, scores, tagged in zip(names, *(np.hsplit(result, 2) for result in results), strict=True):
        print(f"| {name} | {precisions(scores)} | {f1_score(scenes.present.ravel(), tagged.ravel()):.2f} |")
    stock = stock_clap(labels=[kind.replace("_", " ") for kind in kinds])
    print(f"| transformers' CLAP, from the name | {precisions(list(map(stock, scenes.files)))} | |")
