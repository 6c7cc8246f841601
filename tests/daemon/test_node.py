"""The main loop, with real models and windows that the test hands it."""

import json
import time
from types import SimpleNamespace

from geoat_edge.audio.windows import LiveWindow
from geoat_edge.core.faults import FaultRegister
from geoat_edge.daemon import node
from geoat_edge.daemon.health import Parts
from geoat_edge.maps.background import BackgroundSurroundings
from geoat_edge.model.loading import load_tagger
from geoat_edge.settings import RunSettings
from tests.support.tiny_bundle import LOW_HZ, make_tiny_bundle, tone


def window():
    return LiveWindow(tone(LOW_HZ, 10), 16000, "mic", time.monotonic() - 10, after_gap=False)


def make_node(settings, current_tagger, waiting=()):
    windows = iter(waiting)
    microphone = SimpleNamespace(fault=None, stop=int, next_window=lambda _: next(windows, None))
    model = SimpleNamespace(tagger=current_tagger)
    return node.Node(
        settings, Parts(microphone, None, BackgroundSurroundings(settings, FaultRegister()), model, None)
    )


def test_an_update_that_renames_a_withheld_class_is_not_used(tmp_path, tiny_model, capsys):
    settings = RunSettings(model=tiny_model, position="45,-30", withhold="Low")
    old = load_tagger(settings)
    renamed = load_tagger(RunSettings(model=make_tiny_bundle(tmp_path, "renamed").folder))
    renamed.bundle.manifest.labels[0] = "Hum"
    renamed.bundle.manifest.thresholds["Hum"] = 0.5
    taggers = [old]
    running = make_node(settings, lambda: taggers[-1])

    taggers.append(renamed)
    running.tag(window())
    record = json.loads(capsys.readouterr().out)
    assert (record["model"], record["tags"]) == (old.id, [])
    assert "no class 'Low'" in running.vitals.input_faults()[0]

    taggers.pop()
    running.tag(window())
    assert running.vitals.input_faults() == []


def test_a_stop_does_not_wait_for_a_model_that_is_behind(tiny_model, monkeypatch):
    settings = RunSettings(model=tiny_model, position="45,-30")
    tagger = load_tagger(settings)
    scores = tagger.scores
    monkeypatch.setattr(tagger, "scores", lambda *given: time.sleep(node.LAST_WINDOWS_S) or scores(*given))
    running = make_node(settings, lambda: tagger, [window()] * 6)
    running.finish()
    assert running.vitals.windows == 1
