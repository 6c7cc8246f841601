import csv
import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from playwright.sync_api import sync_playwright

from geoat_edge.core.labels import LABELS
from geoat_train.audioset import AUDIOSET_CLASSES
from geoat_train.data.loading import load_dataset
from geoat_train.encoders import Encoders
from geoat_train.reports.page import render_page
from geoat_train.reports.results import Result
from geoat_train.run import load_run
from geoat_train.settings import TrainingSettings
from geoat_train.zero_shot import zero_shot_scores
from tests.support.processes import assert_one_line_error
from tests.support.shared import REPOSITORY, shared
from tests.support.tiny_training import make_tone_data, make_weights

pytestmark = pytest.mark.slow

MARKUP = '</script><img src=x onerror="document.title=1"><a href="x">&amp; <b>'


def models_in(folder):
    return json.loads((folder / "comparison.json").read_text())["models"]


def test_a_grid_picks_up_where_it_stopped(train, tones, clap, tmp_path):
    out = tmp_path / "grid"
    command = (
        "compare",
        tones,
        "--frozen",
        "--weights",
        f"clap={clap}",
        "--seeds",
        2,
        "--epochs",
        2,
        "--zero-shot",
    )
    first = train(*command, "--out", out)
    (out / "fine/clap-late/seed-2/metrics.json").unlink()
    second = train(*command, "--out", out)
    assert second.stderr.count("already done") == 7
    assert first.stdout == second.stdout == (out / "comparison.md").read_text()
    models = {model["fusion"]: model["macro_map"] for model in models_in(out)}
    assert list(models) == ["gsc", "audio", "inter", "late", "zero-shot"]
    audio, late = (
        [load_run(out / f"fine/clap-{name}/seed-{seed}") for seed in (1, 2)] for name in ("audio", "late")
    )
    assert [clip.id for clip in audio[1].clips("test")] == [clip.id for clip in late[1].clips("test")]
    base, values = ([run.metrics["test"]["macro_map"] for run in runs] for runs in (audio, late))
    assert models["late"]["gain"] == pytest.approx(np.mean(values) - np.mean(base))
    assert f"{np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}" in first.stdout


def test_table_2_is_one_command(train, root, tmp_path):
    weights = ",".join(
        f"{name}={make_weights(root / f'{name}-tiny', name)}" for name in ("panns", "ast", "msclap")
    )
    data = make_tone_data(root / "tones-12", 12)
    train(
        "compare",
        data,
        "--table2",
        "--weights",
        weights,
        "--seeds",
        1,
        "--epochs",
        1,
        "--out",
        tmp_path / "grid",
    )
    cells = {(model["task"], model["backbone"], model["fusion"]) for model in models_in(tmp_path / "grid")}
    assert len(cells) == 2 * (3 * 4 + 1) and {("coarse", "msclap", "early"), ("fine", None, "gsc")} < cells


def test_missing_weights_stop_a_grid_before_its_first_run(train, tones, clap, tmp_path):
    flags = ("--backbones", "clap,panns", "--weights", f"clap={clap},panns={tmp_path}/gone.pth")
    assert_one_line_error(train("compare", tones, *flags, "--out", tmp_path / "grid", fails=True), "gone.pth")
    assert not (tmp_path / "grid").exists()


def test_the_sweep_looks_up_each_side(train, tones, tmp_path):
    rows = [f"audio/{n}.wav,{'Tram' if n % 2 else 'Speech'},{45 + n / 5000},-29.998,{n}" for n in range(20)]
    (tmp_path / "clips.csv").write_text("\n".join(["file,labels,lat,lon,site", *rows]))
    result = train(
        "compare", tmp_path / "clips.csv", "--audio-dir", tones, "--map", REPOSITORY / "examples/town.osm",
        "--fusions", "gsc", "--sides", "2000,200", "--seeds", 1, "--epochs", 1, "--out", tmp_path / "grid",
    )  # fmt: skip
    small, large = (load_run(tmp_path / f"grid/fine/gsc-{side}m/seed-1") for side in (200, 2000))
    assert small.config.square.side_m == 200 and "gsc 2000 m" in result.stdout
    assert all(a.pairs < b.pairs for a, b in zip(small.clips("test"), large.clips("test"), strict=True))


@pytest.mark.filterwarnings("ignore:At least one mel filter")
def test_zero_shot_takes_the_mapped_outputs_of_the_audioset_head(root, tones):
    clips = load_dataset(tones).clips[:2]
    weights = {name: str(make_weights(root / f"{name}-tiny", name)) for name in ("ast", "panns")}
    encoders = Encoders(clips, TrainingSettings(cache_dir=root / "cache", mixed_precision="off"), weights)
    features = transformers.ASTFeatureExtractor()(
        [c.read()[0] for c in clips], sampling_rate=16000, return_tensors="pt"
    )
    with torch.no_grad():
        heard = transformers.ASTForAudioClassification.from_pretrained(weights["ast"])(
            **features
        ).logits.sigmoid()
    expected = np.column_stack([heard[:, 137], heard[:, 294:296].amax(dim=1)])
    assert zero_shot_scores(encoders, "ast", ["Music", "waves"]) == pytest.approx(expected, abs=1e-4)
    scores = zero_shot_scores(encoders, "panns", ["Natural Sounds", *LABELS[:7]])
    assert np.array_equal(scores[:, 0], scores[:, 1:].max(axis=1))
    assert zero_shot_scores(encoders, "panns", ["Music", "Yeti"]) is None


def test_audioset_s_numbers_and_names_agree():
    assert tuple(AUDIOSET_CLASSES) == LABELS
    names = [
        row["display_name"]
        for row in csv.DictReader(shared("peers/yamnet_class_map.csv").read_text().splitlines())
    ]
    # YAMNet has AudioSet's classes in their order, less these six.
    for number, name in {1: "", 2: "", 12: "", 32: "Male singing", 33: "Female singing", 277: ""}.items():
        names.insert(number, name)
    assert all(
        names[number] == name for classes in AUDIOSET_CLASSES.values() for number, name in classes.items()
    )


def test_the_page_draws_offline_and_labels_stay_text(tmp_path):
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")

    def result(backbone, fusion, level, side=None):
        figures = [
            {"macro_map": ap, "micro_map": ap, "ap": {MARKUP: ap, "7": ap, "Gone": None}}
            for ap in (level, 0.7)
        ]
        return Result("fine", backbone, fusion, "site", [{"test": test} for test in figures], side)

    results = [result("clap", "audio", 0.5), result("clap", "late", 0.6), result(None, "gsc", 0.4, 200)]
    (tmp_path / "page.html").write_text(render_page(results, MARKUP), encoding="utf-8")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        page = playwright.chromium.launch(executable_path=program, args=quiet).new_page(offline=True)
        page.set_default_timeout(120_000)
        complaints = []
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("request", lambda sent: sent.url.endswith("page.html") or complaints.append(sent.url))
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_selector(".scatterlayer .point")
        assert sorted(page.locator(".figure").first.locator(".ytick").all_text_contents()) == ["7", MARKUP]
        assert page.locator(".barlayer .point").count() == 2
        assert "+0.050" in page.inner_text("table") and MARKUP in page.inner_text("h1")
        assert not complaints
