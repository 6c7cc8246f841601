import json
import shutil

import pytest
import soundfile

from geoat_train.run import load_run
from tests.support.processes import assert_one_line_error
from tests.support.shared import REPOSITORY
from tests.support.tiny_bundle import HIGH_HZ, LOW_HZ, tone
from tests.support.tiny_training import make_tiny_run

pytestmark = pytest.mark.slow


def test_a_run_repeats_its_figures_and_is_never_scored_on_what_it_learnt(train, frozen_run, tones):
    stored = load_run(frozen_run).metrics
    whole = train("evaluate", frozen_run, tones, "--json")
    assert f"leaving out {40 - stored['test']['clips']} clip" in whole.stderr
    for result in (train("evaluate", frozen_run, "--json"), whole):
        assert json.loads(result.stdout) == {
            name: stored[name] for name in ("test", "test_withheld", "test_shuffled")
        }


def test_a_model_of_place_alone_falls_without_its_place(train, root):
    run = make_tiny_run(root, "clap", "gsc", epochs=10)
    found = json.loads(train("evaluate", run.folder, "--part", "train", "--json").stdout)
    assert found["test_withheld"]["macro_auc"] == 0.5
    assert found["test"]["macro_map"] > found["test_shuffled"]["macro_map"] + 0.2


def test_a_bundle_is_scored_on_the_labels_that_it_has(train, tiny_model, tmp_path):
    soundfile.write(tmp_path / "low.wav", tone(LOW_HZ, 2), 16000)
    soundfile.write(tmp_path / "high.wav", tone(HIGH_HZ, 2), 16000)
    clips = tmp_path / "clips.csv"
    clips.write_text("file,labels,lat,lon\nlow.wav,low,45,-30\nhigh.wav,High;Yeti,45,-30\n")
    result = train("evaluate", tiny_model, clips, "--map", REPOSITORY / "examples/town.osm", "--json")
    assert "the model has no Yeti" in result.stderr
    assert json.loads(result.stdout)["test"]["ap"] == pytest.approx({"High": 1, "low": 1})
    assert "give --map" in train("evaluate", tiny_model, clips).stderr


def test_a_run_s_clips_are_found_after_a_move(train, tmp_path):
    run = make_tiny_run(tmp_path, "clap", "audio", clips=12, frozen=True, epochs=1)
    (tmp_path / "tones-12").rename(tmp_path / "moved")
    for folder in ("moved", "moved/audio"):
        found = json.loads(train("evaluate", run.folder, "--audio-dir", tmp_path / folder, "--json").stdout)
        assert found["test"] == run.metrics["test"]


def test_tags_of_another_square_are_pointed_out(train, frozen_run, tones, tmp_path):
    shutil.copytree(tones, tmp_path / "data")
    assert "squares" not in train("evaluate", frozen_run, tmp_path / "data").stderr
    (tmp_path / "data/prepared.json").write_text('{"square": {"side_m": 200}}')
    assert "of 200 m squares" in train("evaluate", frozen_run, tmp_path / "data").stderr


def test_what_cannot_be_evaluated_is_explained(train, tiny_model, frozen_run, tones):
    assert_one_line_error(train("evaluate", tiny_model, fails=True), "a bundle lists no clips", 2)
    assert_one_line_error(train("evaluate", tiny_model, frozen_run, fails=True), "none of the labels")
    assert_one_line_error(train("evaluate", tones, fails=True), "neither a run nor a bundle")
