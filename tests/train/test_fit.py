import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from geoat_train import features
from geoat_train.fusion import GeoModel
from geoat_train.plan import make_recipe
from geoat_train.run import load_run
from geoat_train.settings import TrainingSettings
from tests.support.processes import BIN, assert_one_line_error, free_port, run_program, wait_until
from tests.support.without_torch import as_on_a_node

pytestmark = pytest.mark.slow


@pytest.fixture
def fit(train, tones, clap, tmp_path):
    def run(*flags, out="run", data=tones, fails=False):
        return train("fit", data, "--weights", clap, "--out", tmp_path / out, *flags, fails=fails)

    return run


def test_help_needs_no_torch():
    code = "import sys, geoat_train.cli.main as cli; cli.app(['fit', '--help'], standalone_mode=False); "
    code += "assert not {'torch', 'numpy'} & sys.modules.keys()"
    assert "--frozen" in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.parametrize("command", ["fit", "compare", "evaluate"])
def test_without_the_extra_a_command_says_what_to_install(tones, tmp_path, command):
    out = [] if command == "evaluate" else ["--out", tmp_path / "out"]
    result = run_program("geoat-train", command, tones, *out, env=as_on_a_node(tmp_path))
    assert_one_line_error(result, "pip install '.[train]'")


def test_the_default_recipes_are_the_paper_s_and_the_frozen_one():
    paper, gsc = (make_recipe(TrainingSettings(), fusion, 1, 2700) for fusion in ("late", "gsc"))
    assert (paper.learning_rate, paper.epochs, paper.patience, paper.monitor) == (1e-5, 100, 15, "samples_f1")
    assert (gsc.learning_rate, gsc.batch_size) == (1e-4, 64)
    frozen = make_recipe(TrainingSettings(frozen=True), "late", 1, 2700)
    assert (frozen.learning_rate, frozen.epochs) == (1e-3, 15)


def test_a_frozen_run_is_seeded_and_embeds_once(fit, tmp_path, monkeypatch):
    assert "Place withheld" in fit("--frozen").stdout
    monkeypatch.setattr(features.LogMel, "__call__", lambda *_: pytest.fail("the cache was not used"))
    fit("--frozen", out="again")
    fit("--frozen", "--seed", 2, out="other")
    run, again, other = (load_run(tmp_path / name) for name in ("run", "again", "other"))
    assert run.metrics == again.metrics != other.metrics
    assert run.config.split == "site" and run.config.bandwidth_hz == 8000
    assert run.metrics["test"]["macro_map"] > 0.6 and run.metrics["test"]["micro_map"] > 0.6
    assert set(run.config.square.keys) == {"railway", "amenity", "landuse", "highway", "building", "natural"}


def test_fine_tuning_in_mixed_precision_with_the_auxiliary_loss(fit, tmp_path):
    fit("--mixed-precision", "bf16", "--auxiliary-loss", "--coarse", "--epochs", 3, "--learning-rate", 0.003)
    run = load_run(tmp_path / "run")
    assert run.metrics["history"][-1]["train_loss"] < run.metrics["history"][0]["train_loss"]
    assert run.config.labels == ["Natural Sounds", "Human Sounds", "Sounds of Things"]


def test_training_stops_early(fit, tmp_path):
    fit("--frozen", "--epochs", 200, "--patience", 2)
    metrics = load_run(tmp_path / "run").metrics
    assert len(metrics["history"]) == metrics["best_epoch"] + 2


def test_the_place_is_withheld_from_some_training_clips(fit, monkeypatch):
    withheld, encode = [], GeoModel.encode

    def watch(model, sound, context):
        if model.training:
            withheld.extend((context == model.context_norm.centre).all(dim=1).tolist())
        return encode(model, sound, context)

    monkeypatch.setattr(GeoModel, "encode", watch)
    fit("--frozen", "--patience", 15)
    assert np.mean(withheld) == pytest.approx(0.3, abs=0.08)


def test_a_killed_run_resumes_and_ends_as_an_unbroken_one(fit, train, tones, clap, tmp_path):
    flags = ["--frozen", "--epochs", "40", "--patience", "40", "--checkpoint-every", "0"]
    command = [BIN / "geoat-train", "fit", tones, "--weights", clap, "--out", tmp_path / "run", *flags]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        wait_until((tmp_path / "run/checkpoint.ckpt").exists, timeout=400)
        process.send_signal(signal.SIGSTOP)
        try:
            assert_one_line_error(fit(*flags, fails=True), "another geoat-train", 2)
        finally:
            process.kill()
    assert_one_line_error(train("evaluate", tmp_path / "run", fails=True), "unfinished")
    assert "resuming" in fit(*flags).stderr
    fit(*flags[:-2], out="unbroken")
    resumed, unbroken = (load_run(tmp_path / name).metrics for name in ("run", "unbroken"))
    assert resumed["best_epoch"] == unbroken["best_epoch"]
    for ours, theirs in zip(resumed["history"], unbroken["history"], strict=True):
        assert ours == pytest.approx(theirs, abs=1e-3)
    assert not (tmp_path / "run/checkpoint.ckpt").exists()


@pytest.mark.parametrize(("how", "exit_code"), [(signal.SIGTERM, 1), (signal.SIGINT, 130)])
def test_a_stopped_run_says_how_to_go_on_and_does_not_claim_success(fit, monkeypatch, how, exit_code):
    encode = GeoModel.encode
    monkeypatch.setattr(GeoModel, "encode", lambda *given: os.kill(os.getpid(), how) or encode(*given))
    handler = signal.signal(
        how, signal.default_int_handler if how == signal.SIGINT else signal.getsignal(how)
    )
    try:
        assert_one_line_error(fit("--frozen", fails=True), "same command again", exit_code)
    finally:
        signal.signal(how, handler)


def test_two_processes_train_a_grid_together(tones, clap, tmp_path):
    loopback = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}
    result = run_program(
        "geoat-train", "compare", tones, "--weights", f"clap={clap}", "--fusions", "early,inter",
        "--seeds", 1, "--devices", 2, "--epochs", 3, "--batch-size", 7, "--learning-rate", 0.003,
        "--checkpoint-every", 0, "--out", tmp_path / "grid", env=loopback,
    )  # fmt: skip
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("clap early") == 1
    for fusion in ("early", "inter"):
        metrics = load_run(tmp_path / f"grid/fine/clap-{fusion}/seed-1").metrics
        assert metrics["history"][-1]["train_loss"] < metrics["history"][0]["train_loss"]
        gathered = metrics["history"][metrics["best_epoch"] - 1]["macro_map"]
        assert gathered == pytest.approx(metrics["validation"]["macro_map"], abs=0.2)


def test_a_folder_with_other_content_is_left_alone(fit, tmp_path):
    fit("--frozen", "--epochs", 1)
    before = (tmp_path / "run/head.safetensors").stat()
    assert_one_line_error(fit("--frozen", "--epochs", 2, fails=True), "epochs 1, not 2", 2)
    assert "epoch 1" not in fit("--frozen", "--epochs", 1).stderr
    assert (tmp_path / "run/head.safetensors").stat().st_mtime_ns == before.st_mtime_ns
    assert_one_line_error(fit("--frozen", out=".", fails=True), "is not empty", 2)


def test_a_run_that_kept_nothing_gives_way_to_the_corrected_command(fit, tmp_path):
    assert_one_line_error(fit("--frozen", "--learning-rate", 1e30, fails=True), "lower --learning-rate")
    fit("--frozen", "--epochs", 1)
    assert load_run(tmp_path / "run").config.recipe.learning_rate == 1e-3


def test_early_fusion_cannot_be_frozen(fit):
    assert_one_line_error(fit("--frozen", "--fusion", "early", fails=True), "cannot be --frozen", 2)


def test_missing_and_odd_places_are_reported(fit, tones, tmp_path):
    entries = [entry | {"poi_texts": []} for entry in json.loads((tones / "metadata.json").read_text())]
    flags, data = ("--frozen", "--epochs", 1, "--audio-dir", tones / "audio"), tmp_path / "metadata.json"
    data.write_text(json.dumps(entries))
    assert_one_line_error(fit(*flags, data=data, fails=True), "no training clip has tags", 2)
    assert "| Score" in fit(*flags, "--fusion", "audio", data=data, out="audio").stdout
    for entry in entries[2:]:
        entry["poi_texts"] = [f'"power": "pole {entry["id"]}"']
    data.write_text(json.dumps(entries))
    warnings = fit(*flags, data=data).stderr
    assert "key power" in warnings and "2 clip(s), such as 0, have no tags" in warnings


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("run.json", '{"format": 2}', "upgrade geoat"),
        ("head.safetensors", "cut", "head.safetensors"),
        ("tags.npz", "cut", "damaged"),
        ("clips.json.gz", "cut", "damaged"),
        ("thresholds.json", '{"Tram": 0.5}', "one threshold for each"),
    ],
)
def test_a_damaged_or_newer_run_is_refused(train, frozen_run, tmp_path, name, content, cause):
    shutil.copytree(frozen_run, tmp_path / "run")
    (tmp_path / "run" / name).write_text(content)
    assert_one_line_error(train("evaluate", tmp_path / "run", fails=True), cause)
