"""Adapting the real starter, on made-up streets."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from geoat_edge.core.labels import BUILT_IN_LABELS
from geoat_edge.model.bundle import open_bundle
from geoat_edge.model.cpu import load_cpu_backend
from geoat_edge.model.starter.cache import starter_bundle
from geoat_edge.model.starter.prior import prior_table
from geoat_edge.model.tagger import Tagger
from geoat_export.bundling import export_bundle
from geoat_export.settings import BundleSettings
from geoat_train.adapt.judging import judge
from geoat_train.adapt.place_table import place_table, rule_shifts
from geoat_train.adapt.task import make_task
from geoat_train.data.atbench import poi_text
from geoat_train.data.clips import Clip, Dataset
from geoat_train.reports.adaptation import adaptation_report
from geoat_train.run import load_run
from tests.support.processes import edge

RATE = 16000
HARBOUR, INLAND = frozenset({"man_made=crane", "railway=tram"}), frozenset({"shop=bakery"})


@pytest.fixture(scope="module")
def streets(root):
    """In the hub's layout. Gate is a rattle, Alarm a beep, and Crane cannot be heard but has its places."""
    folder = root / "streets"
    folder.mkdir()
    random, time = np.random.default_rng(0), np.arange(10 * RATE) / RATE
    entries = []
    for number in range(48):
        site, gate, alarm = number // 8, number % 2, number // 2 % 2
        sound = random.normal(0, 0.02, len(time)) * (1 + gate * 8 * np.exp(-40 * (time % 0.3)))
        sound += alarm * 0.1 * np.sin(2 * np.pi * random.uniform(900, 1100) * time) * (time % 1 < 0.5)
        soundfile.write(folder / f"{number}.wav", sound, RATE)
        present = {"Gate": gate, "alarm": alarm, "Crane": site % 2, "Dog": number < 2, "Yeti": number < 3}
        entries.append({
            "id": str(number),
            "site": f"node-{site}",
            "origin": "chosen" if number % 8 == 7 else "random",
            "segments": [{"label": label} for label, there in present.items() if there],
            "poi_texts": [poi_text(pair) for pair in (HARBOUR if site % 2 else INLAND)],
        })  # fmt: skip
    (folder / "metadata.json").write_text(json.dumps(entries))
    (folder / "class_labels.json").write_text(json.dumps([*present, "Tram"]))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("fusion", ["audio", "late", "inter"])
def test_it_learns_what_has_labels_and_place_only_with_fusion(train, streets, tmp_path, fusion):
    result = train("fit", streets, "--backbone", "starter", "--fusion", fusion, "--out", tmp_path / "run")
    run = load_run(tmp_path / "run")
    assert run.config.labels == [*BUILT_IN_LABELS, "Gate", "Crane"]
    assert run.metrics["adaptation"]["changed"] == ["Alarm"]
    assert "leaving out Yeti" in result.stderr
    assert "Scored 42, each by a model that had not met its site" in result.stdout
    after = run.metrics["test"]
    assert after["ap"]["Gate"] > 0.95 and after["recall"]["Gate"] > 0.9 and after["recall"]["Alarm"] > 0.9
    assert after["ap"]["Dog"] == run.metrics["before"]["ap"]["Dog"]
    assert (after["ap"]["Crane"] > 0.8) == (fusion != "audio")

    assert json.loads(train("evaluate", run.folder, "--json").stdout)["test"] == after
    assert "has learnt from every clip" in train("evaluate", run.folder, streets, fails=True).stderr
    again = train("fit", streets, "--backbone", "starter", "--fusion", fusion, "--out", run.folder)
    assert again.stdout == result.stdout


@pytest.mark.slow
def test_its_bundle_is_a_small_update_that_leaves_other_classes_exactly_alone(train, root, streets, tmp_path):
    train("fit", streets, "--backbone", "starter", "--fusion", "inter", "--out", tmp_path / "run")
    export_bundle(
        tmp_path / "run",
        [],
        BundleSettings(out=tmp_path / "model", precisions=["int8"], cache_dir=root / "cache"),
    )
    bundle, starter = open_bundle(tmp_path / "model"), starter_bundle()
    fetched = [name for name, sha256 in bundle.files.items() if sha256 not in starter.files.values()]
    assert sum((bundle.folder / name).stat().st_size for name in fetched) < 3e6
    assert edge("model", "install", bundle.folder).returncode == 0

    ours, theirs = (Tagger(model, load_cpu_backend(model)) for model in (bundle, starter))
    sound = soundfile.read(streets / "3.wav", dtype="float32")[0]
    for pairs in (frozenset(), HARBOUR, INLAND, frozenset({"natural=coastline", "shop=bakery"})):
        after, before = (np.array(tagger.scores(sound, RATE, pairs)) for tagger in (ours, theirs))
        assert [BUILT_IN_LABELS[n] for n in np.flatnonzero(after[: len(before)] != before)] == ["Alarm"]
    assert max(ours.scores(np.zeros_like(sound), RATE, HARBOUR)) < 0.01

    table = train("evaluate", bundle.folder, streets)
    assert "leaving out 6 chosen" in table.stderr and "Precision of Gate" in table.stdout
    assert "was cross-validated" in train("evaluate", bundle.folder, tmp_path / "run", fails=True).stderr
    shutil.rmtree(tmp_path / "run/starter")
    assert (
        "does not hold a starter" in train("evaluate", tmp_path / "run", "--part", "train", fails=True).stderr
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--fusion", "early"], "use audio, inter or late"), (["--epochs", "3"], "--epochs does not apply")],
)
def test_flags_of_other_backbones_are_refused(train, tmp_path, flags, message):
    assert (
        message
        in train("fit", "x.csv", "--backbone", "starter", *flags, "--out", tmp_path, fails=True).stderr
    )


def test_added_pairs_do_not_disturb_the_rules():
    rules = prior_table(BUILT_IN_LABELS)
    table = place_table(BUILT_IN_LABELS, ["shop=bakery", rules.pairs[0]], [Clip("", Path(), pairs=INLAND)])
    random = np.random.default_rng(0)
    for count in range(12):
        pairs = [*random.choice(rules.pairs, count // 2), *["shop=bakery"] * (count % 2)]
        assert (rule_shifts(table.vector(pairs)[None], len(BUILT_IN_LABELS)) == rules.vector(pairs)).all()


def cars(count=40):
    clips = [Clip(str(n), Path(str(n)), labels=frozenset(["Car"] * (n % 2))) for n in range(count)]
    return Dataset(Path("clips.csv"), clips, ["Car"])


def test_a_car_counts_as_road_traffic():
    task = make_task(
        replace(cars(), labels=["Car", "road traffic"]), [*BUILT_IN_LABELS], "audio", np.arange(40)
    )
    assert task.targets[:4, task.labels.index("Road traffic")].tolist() == [0, 1, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "verdict"),
    [(0.1, "Better than"), (0.9, "Not clearly better"), (1, "No better"), (9, "Worse than")],
)
def test_the_verdict_follows_the_evidence(noise, verdict):
    task = make_task(cars(), [*BUILT_IN_LABELS], "audio", np.arange(40))
    errors = np.random.default_rng(0).normal(size=task.targets.shape)
    thresholds = dict.fromkeys(task.labels, 0.5)
    metrics = judge(
        task, task.targets + errors, (task.targets + noise * errors)[None], 0 * errors, thresholds
    )
    metrics["adaptation"] |= {"split": "site", "clips": 40, "chosen": 0, "unbiased": True}
    assert verdict in adaptation_report(metrics)


@pytest.mark.parametrize("shift", [0, -9])
def test_worse_tags_are_named_even_if_the_order_is_better(shift):
    task = make_task(cars(), [*BUILT_IN_LABELS], "audio", np.arange(40))
    errors = np.random.default_rng(0).normal(size=task.targets.shape)
    right, thresholds = task.targets - 0.5, dict.fromkeys(task.labels, 0.5)
    metrics = judge(task, right + errors, (right + shift)[None], 0 * errors, thresholds)
    metrics["adaptation"] |= {"split": "site", "clips": 40, "chosen": 0, "unbiased": True}
    report = adaptation_report(metrics)
    assert "Better than" in report and ("tags are worse" in report) == bool(shift)
