"""The main loop, with real models and windows that the test hands it."""

import time

from geoat_edge.daemon import clock, node
from geoat_edge.model.loading import load_tagger
from geoat_edge.settings import RunSettings
from tests.support.node import Collector, make_node, window
from tests.support.tiny_bundle import HIGH_HZ, make_tiny_bundle


def test_an_update_that_renames_a_withheld_class_is_not_used(tmp_path, tiny_model):
    settings = RunSettings(model=tiny_model, position="45,-30", withhold="Low")
    old = load_tagger(settings)
    renamed = load_tagger(RunSettings(model=make_tiny_bundle(tmp_path, "renamed").folder))
    renamed.bundle.manifest.labels[0] = "Hum"
    renamed.bundle.manifest.thresholds["Hum"] = 0.5
    taggers, sink = [old], Collector()
    running = make_node(settings, sink, tagger=lambda: taggers[-1])

    def fault():
        return {fault.code: fault.text for fault in running.vitals.parts.faults.active()}.get("model.refused")

    taggers.append(renamed)
    running.tag(window())
    assert (sink.records[0].model, sink.records[0].tags) == (old.id, [])
    assert "no class 'Low'" in fault()

    taggers.pop()
    running.tag(window())
    assert fault() is None


def test_a_stop_does_not_wait_for_a_model_that_is_behind(tiny_model, monkeypatch):
    settings = RunSettings(model=tiny_model, position="45,-30")
    tagger = load_tagger(settings)
    score = tagger.scores_of
    monkeypatch.setattr(tagger, "scores_of", lambda *given: time.sleep(node.LAST_WINDOWS_S) or score(*given))
    running = make_node(settings, tagger=lambda: tagger, waiting=[window()] * 6)
    running.finish()
    assert running.vitals.windows == 1


def test_events_are_found_without_a_broker_and_only_a_sink_that_asks_gets_sound(tiny_model):
    plain, listening = Collector(), Collector()
    listening.wants_sound = True
    running = make_node(RunSettings(model=tiny_model, position="45,-30", withhold="High"), plain, listening)
    running.tag(window())
    running.tag(window(HIGH_HZ))
    assert [event.label for event in plain.events] == ["Low"] == plain.labels
    assert plain.sounds == [] and plain.records[0].scores is None
    assert len(listening.sounds[1].window.samples) == 160_000 and listening.sounds[1].scores["High"] > 0.5


def test_an_unsynchronised_clock_is_a_fault_with_a_code_and_a_start(tiny_model, monkeypatch):
    running = make_node(RunSettings(model=tiny_model, position="45,-30"), sink := Collector())
    for synchronised in (False, False, True):
        monkeypatch.setattr(clock, "system_clock_is_synchronised", lambda answer=synchronised: answer)
        running.step()
    wrong, right = sink.healths
    assert [(fault.code, fault.text) for fault in wrong.fault_details] == [("clock.unsynced", *wrong.faults)]
    assert wrong.fault_details[0].since <= wrong.time and right.faults == []


def test_nodes_that_are_set_up_alike_have_one_digest(tiny_model):
    def digest(**settings):
        return make_node(RunSettings(model=tiny_model, **settings)).vitals.health().config_digest

    one = digest(node="a", position="45,-30", mqtt="mqtt://a:secret@localhost")
    assert one == digest(node="b", position="46,-30") != digest(node="b", position="46,-30", bands=True)
