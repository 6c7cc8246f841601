"""Adapting the starter to SONYC's streets.

python -m benchmarks.adapt [labels] [priors] [clap] [time] --starter DIR

DIR holds a starter that was fitted without SONYC: leave --streets out of the fit in docs/starter.md.
labels, priors and clap leave out each sensor in turn, and score all 152 clips together.
time: 500 clips from a CSV to a bundle, through the programs and with the starter that ships.
"""

import argparse
import csv
import logging
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit
from sklearn.metrics import average_precision_score, f1_score

from geoat_edge.clips.choosing import doubts
from geoat_edge.model.bundle import open_bundle
from geoat_edge.model.starter.cache import starter_bundle
from geoat_train.adapt.change import Priors
from geoat_train.adapt.model import logits_of
from geoat_train.adapt.start import Start
from geoat_train.adapt.task import make_task
from geoat_train.backbones.weights import fill, read_weights
from geoat_train.data.clips import Clip, Dataset, targets_of
from geoat_train.data.loading import heard
from geoat_train.data.splits import Split
from geoat_train.encoders import Encoders
from geoat_train.fitting import Fitter
from geoat_train.fusion import GeoModel
from geoat_train.run import HEAD, load_run
from geoat_train.settings import TrainingSettings
from tests.support.processes import run_program
from tests.support.shared import SHARED

NEW = "non-machinery-impact"
# Model-written. A SONYC class scores as the highest of its labels.
GROUPS = {
    "engine": ["Road traffic", "Car", "Bus", "Truck", "Motorcycle"],
    "human-voice": ["Speech", "Shout or scream", "Laughter"],
    "alert-signal": ["Siren", "Vehicle horn", "Alarm"],
    "music": ["Music", "Musical instrument", "Singing"],
    "dog": ["Dog"],
    NEW: [NEW],
}
DRAWS = 5
HEADER = f"| Model | AP of five | Unlevelled | F1 | {' | '.join(GROUPS)} |\n" + "|---" * 10 + "|"


def street_rows(*sets):
    with (SHARED / "streets/clips.tsv").open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file, delimiter="\t") if row["set"] in sets]


class Sonyc:
    def __init__(self, starter, work):
        clips = [
            Clip(
                row["file"],
                SHARED / "streets" / row["file"],
                labels=frozenset(row["labels"].split(";")).intersection(GROUPS),
                site=row["site"],
            )
            for row in street_rows("sonyc")
        ]
        self.work, self.start = work, Start(starter)
        self.data = Dataset(SHARED, heard(clips, []), list(GROUPS))
        self.truth = targets_of(clips, list(GROUPS))
        self.sites = np.array([clip.site for clip in clips])
        self.labels = [*self.start.labels, NEW]
        self.hearing = self.start.hear(self.data.clips, len(self.labels), work / "cache")
        by_label = [dict(zip(self.labels, row, strict=True)) for row in expit(self.hearing.logits)]
        self.doubt = np.array([max(doubts(own, self.start.head.thresholds).values()) for own in by_label])
        ticked = list(map(in_our_words, self.data.clips, by_label))
        self.ticked = Dataset(SHARED, ticked, [label for own in GROUPS.values() for label in own])
        self.moved = 0  # scores of classes without enough labels that changed

    def draws(self, count, unsure, seed):
        """For each sensor: the clips of the others that are labelled, and its own."""
        random = np.random.default_rng(seed)
        for site in np.unique(self.sites):
            pool = random.permutation(np.flatnonzero(self.sites != site))
            drawn, rest = pool[: count - unsure], pool[count - unsure :]
            chosen = rest[np.argsort(-self.doubt[rest])[:unsure]]
            yield np.concatenate([drawn, chosen]), np.flatnonzero(self.sites == site)

    def adapted(self, count, unsure, seed, priors):
        logits, levels = np.zeros((2, *self.hearing.logits.shape))
        for taught, held in self.draws(count, unsure, seed):
            task = make_task(self.ticked, self.start.labels, "audio", taught)
            change = task.fit(self.hearing, taught, priors)
            logits[held] = logits_of(self.hearing.of(held), task.contexts[held], task.table, change)
            levels[held] = task.mean_shift(self.hearing, change)
            self.moved += (logits != self.hearing.logits)[held][:, ~task.learnt].sum()
        return self.grouped(logits, levels)

    def grouped(self, logits, levels):
        """Each SONYC class's logit with its fold's mean shift taken out, its logit, and its tag."""
        tags = expit(logits) >= [self.start.head.thresholds.get(label, 0.5) for label in self.labels]
        columns = [list(map(self.labels.index, own)) for own in GROUPS.values()]
        return [
            np.column_stack([by_label[:, own].max(axis=1) for own in columns])
            for by_label in (logits - levels + levels.mean(axis=0), logits, tags)
        ]

    def report(self, name, results):
        each, pooled = (
            np.array([average_precision_score(self.truth, own[way], average=None) for own in results])
            for way in (0, 1)
        )
        f1 = np.mean([f1_score(self.truth[:, :-1], tags[:, :-1], average="macro") for *_, tags in results])
        five = each[:, :-1].mean(axis=1)
        spread = f" ± {five.std(ddof=1):.3f}" if len(results) > 1 else ""
        figures = [f"{five.mean():.3f}{spread}", f"{pooled[:, :-1].mean():.3f}", f"{f1:.2f}"]
        print("|", " | ".join([name, *figures, *(f"{ap:.2f}" for ap in each.mean(axis=0))]), "|", flush=True)


def in_our_words(clip, scores):
    """SONYC does not say which of a class's labels is heard. The likeliest is ticked, and the rest unsure."""
    ticked = frozenset(max(GROUPS[group], key=scores.get) for group in clip.labels)
    return replace(clip, labels=ticked, unsure=frozenset().union(*map(GROUPS.get, clip.labels)) - ticked)


def labels(sonyc):
    sonyc.report("Starter", [sonyc.grouped(sonyc.hearing.logits, 0 * sonyc.hearing.logits)])
    for count in (50, 100):
        for name, unsure, draws in (
            ("random", 0, DRAWS),
            ("half unsure", count // 2, DRAWS),
            ("unsure", count, 1),
        ):
            results = [sonyc.adapted(count, unsure, seed, Priors()) for seed in range(draws)]
            sonyc.report(f"Adapted, {count} {name}", results)
    print(f"\n{sonyc.moved} scores changed in classes with too few labels.\n")


def priors(sonyc):
    for factor in (0.5, 2):
        scaled = Priors(sound=factor * Priors.sound, new_sound=factor * Priors.new_sound)
        results = [sonyc.adapted(100, 0, seed, scaled) for seed in range(DRAWS)]
        sonyc.report(f"Adapted, 100 random, features' prior x {factor}", results)


def clap(sonyc):
    """It learns SONYC's classes as they are, from 85 clips, and validates on 15."""
    data = sonyc.data
    encoders = Encoders(data.clips, TrainingSettings(frozen=True, cache_dir=sonyc.work / "cache"), {})
    fitter, results = Fitter(encoders), []
    embeddings = torch.from_numpy(encoders.embeddings("clap")(data.clips))
    for seed in range(3):
        logits, levels, tags = np.zeros((3, *sonyc.truth.shape))
        for number, (taught, held) in enumerate(sonyc.draws(100, 0, seed)):
            parts = {"train": taught[:85], "validation": taught[85:], "test": held}
            split = Split("site", {part: [data.clips[row].id for row in own] for part, own in parts.items()})
            fitter.fit(data, split, "clap", "audio", seed, out := sonyc.work / f"clap-{seed}-{number}")
            head = GeoModel("audio", None, embeddings.shape[1], 1, len(GROUPS), frozen=True)
            fill(head, read_weights(out / HEAD), out)
            of_all = head.eval()(embeddings, torch.zeros(len(embeddings), 1)).detach().numpy()
            logits[held], levels[held] = of_all[held], of_all.mean(axis=0)
            tags[held] = expit(logits[held]) >= list(load_run(out).thresholds.values())
        results.append((logits - levels, logits, tags))
    sonyc.report("`clap --frozen`, 100 random", results)


def timed(work):
    """Only the time counts here, so vehicles and SONYC's clips are simply put together."""
    names = {group: own[0] for group, own in GROUPS.items()}
    with (work / "500.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "labels", "site", "offset_s"])
        for row in street_rows("sonyc", "kerb")[:500]:
            ticked = ";".join(names.get(label, label) for label in row["labels"].split(";"))
            writer.writerow([SHARED / "streets" / row["file"], ticked, row["site"], 0])
    for program, *arguments in (
        [
            "geoat-train",
            "fit",
            work / "500.csv",
            "--backbone",
            "starter",
            "--fusion",
            "audio",
            "--out",
            work / "run",
        ],
        ["geoat-export", "bundle", work / "run", "--out", work / "model"],
    ):
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        result = run_program(program, *arguments, "--cache-dir", work / "cold", timeout=3600)
        assert result.returncode == 0, result.stderr
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        print(result.stdout)
        print(f"{program}: {cpu_s:.0f} s of CPU, {time.monotonic() - started:.0f} s on the clock")
        print(f"Most memory so far: {after.ru_maxrss / 1024:.0f} MB\n")
    bundle, on_the_node = open_bundle(work / "model"), starter_bundle().files.values()
    fetched = [
        name for name, sha256 in bundle.manifest.files_for_a_cpu().items() if sha256 not in on_the_node
    ]
    print(
        f"A node with a CPU fetches {sum((bundle.folder / n).stat().st_size for n in fetched) / 1e6:.2f} MB"
    )


def main():
    steps = {"labels": labels, "priors": priors, "clap": clap}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("steps", nargs="*", default=[*steps, "time"])
    parser.add_argument("--starter", type=Path)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        if wanted := [step for name, step in steps.items() if name in arguments.steps]:
            if not arguments.starter or Start(arguments.starter).head.provenance["street_clips"]:
                parser.error("--starter must name one that was fitted without SONYC")
            sonyc = Sonyc(arguments.starter, Path(scratch))
            print(HEADER)
            for step in wanted:
                step(sonyc)
        if "time" in arguments.steps:
            timed(Path(scratch))


if __name__ == "__main__":
    main()
