"""SONYC's clips, each scored by a head that has not met its sensor."""

import csv
import functools
import runpy

import numpy as np
from sklearn.metrics import average_precision_score, precision_recall_curve, precision_recall_fscore_support

from benchmarks.starter.peers import yamnet
from benchmarks.starter.replaying import joined, replay, resampled
from geoat_edge.clips.choosing import HINT_SHARE, VOICES
from geoat_edge.core.labels import BUILT_IN_LABELS
from geoat_edge.model.starter.build import build_starter, shipped
from geoat_train.starter.fit import CACHE, read_material
from geoat_train.starter.fit_head import fit_head
from geoat_train.starter.open_data import write_sets
from tests.support.shared import SHARED

STREETS = SHARED / "streets"
SCORER = runpy.run_path(str(STREETS / "score.py"))
GROUPS = SCORER["GROUPS"]
YAMNET = "YAMNet, at its best thresholds"


def street_rows(name):
    with (STREETS / "clips.tsv").open(encoding="utf-8") as table:
        return [row for row in csv.DictReader(table, delimiter="\t") if row["set"] == name]


ROWS = street_rows("sonyc")
FILES = [STREETS / row["file"] for row in ROWS]
SITES = np.array([row["site"] for row in ROWS])
TRUTH = np.array([[group in row["labels"].split(";") for group in GROUPS] for row in ROWS])


@functools.cache
def material():
    """As the shipped head's. Its scenes take about ten minutes to encode, once."""
    if not (CACHE / "sets/credits.tsv").exists():
        write_sets(SHARED, CACHE / "sets")
    return read_material(*([CACHE / f"sets/{name}.csv"] for name in ("sounds", "floors", "streets")))


def figures(scores, tags, clips=slice(None)):
    """AP, precision, recall and F1, each for every group."""
    truth = TRUTH[clips]
    precisions = average_precision_score(truth, scores[clips], average=None)
    return np.array([precisions, *precision_recall_fscore_support(truth, tags[clips], zero_division=0)[:3]])


def grouped(results):
    return [np.column_stack(list(map(way, GROUPS.values()))) for way in (results.score, results.tagged)]


def cells(values):
    return " | ".join(f"{value:.2f}" for value in values)


def sonyc(scratch, model):
    encoder, own = shipped(model)[0], material()
    mixed, streets = own.examples(encoder)
    wide, narrow = [], []
    for site in sorted(set(SITES)):
        head = fit_head(mixed, streets.without([site]), own.prompts, own.fitted)
        bundle = build_starter(own.weights, encoder, head, scratch / site, ["int8"])
        files = [path for path, at in zip(FILES, SITES, strict=True) if at == site]
        results = replay([*files, *(resampled(path, 8000, scratch) for path in files)], bundle.folder)
        wide.append(results[: len(files)])
        narrow.append(results[len(files) :])
    in_order = np.argsort(np.argsort(SITES, kind="stable"))
    wide, narrow = joined(wide)[in_order], joined(narrow)[in_order]

    print("\n| SONYC, sites left out | AP | Precision | Recall | F1 |\n|---|--:|--:|--:|--:|")
    rows = {model: grouped(wide), f"{model}, at 8 kHz": grouped(narrow), **_others()}
    for name, said in rows.items():
        print(f"| {name} | {' | '.join(f'{value:.3f}' for value in figures(*said).mean(axis=1))} |")
    print(
        "\n| Class | Clips | AP | Precision | Recall | F1 | YAMNet's AP | Volunteers' AP |"
        + "\n|---"
        + "|--:" * 7
        + "|"
    )
    ours, _, *peers = (figures(*said) for said in rows.values())
    for column, group in enumerate(GROUPS):
        row = [*ours[:, column], *(peer[0, column] for peer in peers)]
        print(f"| {group} | {TRUTH[:, column].sum()} | {cells(row)} |")
    draws = np.random.default_rng(0).integers(len(ROWS), size=(300, len(ROWS)))
    means, peers = (
        np.array([figures(*rows[name], clips).mean(axis=1)[[0, 3]] for clips in draws])
        for name in (model, YAMNET)
    )
    print("\n90% of resamples, AP | F1:", " to ".join(map(cells, np.quantile(means, [0.05, 0.95], axis=0))))
    print("Less YAMNet's:", " to ".join(map(cells, np.quantile(means - peers, [0.05, 0.95], axis=0))))
    print(f"Boat, Waves or Tram on {wide.tagged(SCORER['IMPOSSIBLE']).sum()} of {len(ROWS)} clips")
    print(f"No tag on {(~wide.tags.any(axis=1) & TRUTH.any(axis=1)).sum()} of {TRUTH.any(axis=1).sum()}")
    voiced = TRUTH[:, list(GROUPS).index("human-voice")]
    limits = HINT_SHARE * np.array([head.thresholds[label] for label in VOICES])
    passed = (wide.only(VOICES).scores < limits).all(axis=1)
    print(f"The voice filter passes {passed[voiced].sum()} of {voiced.sum()} clips with voices,", end=" ")
    print(f"and {passed[~voiced].sum()} of {(~voiced).sum()} without")
    tools = np.array(
        [bool({"machinery-impact", "powered-saw"} & {*row["labels"].split(";")}) for row in ROWS]
    )
    said = wide.tagged(["Construction"])
    print(f"Construction on {said[tools].sum()} of {tools.sum()} with it, and {said[~tools].sum()} without")


def _others():
    """YAMNet is given each class's best threshold. The volunteers tag by a majority of three."""
    scores = np.array(list(map(yamnet(BUILT_IN_LABELS, levelled=True), FILES)))
    scores = np.column_stack(
        [scores[:, np.isin(BUILT_IN_LABELS, own)].max(axis=1) for own in GROUPS.values()]
    )
    best = []
    for truth, own in zip(TRUTH.T, scores.T, strict=True):
        precision, recall, thresholds = precision_recall_curve(truth, own)
        best.append(thresholds[(precision * recall / (precision + recall + 1e-9))[:-1].argmax()])
    ballots = [dict(vote.split("=") for vote in row["votes"].split(";") if vote) for row in ROWS]
    votes = np.array([[int(ballot.get(group, 0)) for group in GROUPS] for ballot in ballots])
    return {
        YAMNET: (scores, scores >= best),
        "Three volunteers": (votes, votes >= 2),
    }
