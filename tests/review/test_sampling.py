import random
from collections import Counter
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.clips import sampler as sampling
from geoat_edge.clips.sampler import Sampler
from geoat_edge.clips.sealing import LARGEST_CLIP, ClipNote, compress, seal, unseal
from geoat_edge.clips.settings import PLANNED_BYTES
from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.labels import BUILT_IN_LABELS
from geoat_edge.core.messages import Tag
from geoat_edge.settings import RunSettings
from geoat_edge.sinks.sink import Findings, Sink, Sound
from geoat_edge.sources.source import Window
from geoat_hub.fleet.keyring import PrivateKey
from tests.hub.support import alert
from tests.review.support import SCORES, sound
from tests.support.messages import LEVEL, record
from tests.support.node import make_node, window
from tests.support.tiny_bundle import HIGH_HZ, LOW_HZ, tone

KEY, DAY = PrivateKey.new(), date(2027, 1, 2)
WINDOW = Window(tone(440, 10), 16000, 0)
OPENER = {KEY.public.id: KEY.opener()}.get


class Node:
    def __init__(self, folder, **settings):
        (folder / "key").write_text(KEY.public.model_dump_json())
        own = {"node": "pole-17", "mqtt": "127.0.0.1", "fleet_key": folder / "key", "state_dir": folder / "s"}
        self.settings, self.sent, self.heard = RunSettings(**own | settings), [], 0
        self.faults, self._chance = FaultRegister(), random.Random(0).random
        self.restart()

    def restart(self):
        self.sampler = Sampler(self.settings, self.faults, self.sent.append, self._chance)

    def hear(self, count=1, scores=None, alerts=(), day=DAY, heard=None, **fields):
        scores = SCORES | (scores or {})
        thresholds = dict.fromkeys(scores, 0.5)
        made = replace(Sound(WINDOW, scores, thresholds, thresholds, None), **heard or {})
        for _ in range(count):
            findings = Findings(record(self.heard, **{"tags": []} | fields), alerts=alerts)
            self.sampler.hear(made, findings, day)
            self.heard += 1

    @property
    def notes(self):
        return [unseal(payload, "pole-17", OPENER).note for payload in self.sent]

    @property
    def codes(self):
        return [fault.code for fault in self.faults.active()]


@pytest.fixture
def quick(monkeypatch):
    """Encoding takes most of the time, and has its own tests."""
    monkeypatch.setattr(sampling, "compress", lambda note, *_: sound()._replace(note=note))
    monkeypatch.setattr(sampling, "write_atomically", lambda path, content, _: path.write_bytes(content))


def number_of(note):
    return int(note.id.rpartition("/")[2])


def test_a_clip_keeps_its_sound_and_level_and_fits_the_plan():
    noise = np.random.default_rng(0).normal(0, 1e-4, 441000).astype(np.float32)
    scores = dict.fromkeys(BUILT_IN_LABELS, 0.1234)
    note = ClipNote(id="a", why="random", scores=scores, thresholds=scores, level=LEVEL)
    assert len(seal(compress(note, noise, 44100), "pole-17", KEY.public)) < PLANNED_BYTES < LARGEST_CLIP
    faint = tone(440, 2, amplitude=0.001)
    payload = seal(compress(note, faint, 16000), "pole-17", KEY.public)
    assert b"OpusHead" not in payload and b"Speech" not in payload
    clip = unseal(payload, "pole-17", OPENER)
    samples, rate = clip.as_heard()
    assert (rate, len(samples)) == (16000, len(faint)) and clip.note.gain_db > 20
    assert np.corrcoef(samples, faint)[0, 1] > 0.98 and samples.std() == pytest.approx(faint.std(), rel=0.05)


def test_only_the_hubs_key_opens_a_clip_and_only_as_its_nodes():
    payload = seal(sound(), "pole-17", KEY.public)
    for node, opener, reason in [
        ("pole-17", lambda _: PrivateKey.new().opener(), "damaged"),
        ("pole-18", OPENER, "another node's"),
        ("pole-17", {}.get, KEY.public.id),
    ]:
        with pytest.raises(InputError, match=reason):
            unseal(payload, node, opener)


@given(st.integers(0, 10**6), st.integers(1, 255), st.binary(max_size=80))
def test_damage_is_always_refused_in_words(at, change, rubbish):
    payload = bytearray(seal(sound(), "pole-17", KEY.public))
    cut = bytes(payload[: at % len(payload)])
    payload[at % len(payload)] ^= change
    no_sound = seal(sound()._replace(opus=b"OggS" + rubbish), "pole-17", KEY.public)
    for bad in (bytes(payload), cut, rubbish, no_sound):
        with pytest.raises(InputError):
            unseal(bad, "pole-17", OPENER)


def test_sampling_is_off_by_default_needs_a_key_and_cannot_be_ordered(tmp_path):
    settings = Node(tmp_path).settings
    assert settings.sampling is None
    for key, value in {"clips_a_day": 5, "clips_with_voices": True, "clips_mb_a_day": 9}.items():
        with pytest.raises(UsageError, match="cannot change"):
            settings.changed({key: value})
    with pytest.raises(ValueError, match="needs --fleet-key"):
        RunSettings(clips_a_day=5, mqtt="127.0.0.1")


@pytest.mark.slow
def test_half_are_random_and_every_window_has_the_same_chance(tmp_path, quick):
    node = Node(tmp_path, clips_a_day=2160)
    for _ in range(300):
        node.hear(1, {"Dog": 0.49})
        node.hear(7)
    drawn = [note for note in node.notes if note.why == "random"]
    places = Counter(number_of(note) % 8 for note in drawn)
    assert len(drawn) == 300 and all(20 < places[at] < 56 for at in range(8))
    chosen = [note for note in node.notes if note.why != "random"]
    # The random draw keeps one in eight of the windows with the dog.
    assert len(chosen) > 280 and Counter((note.why, note.about) for note in chosen)["unsure", "Dog"] > 220
    assert len({note.id for note in node.notes}) > 0.95 * len(node.notes)


def test_an_alert_beats_a_doubt_but_no_rule_fills_the_chosen_half(tmp_path, quick):
    node = Node(tmp_path, clips_a_day=144)
    for _ in range(8):
        node.hear(1, {"Dog": 0.49})
        node.hear(1, alerts=[alert(1)])
        node.hear(1, alerts=[alert(1, "end", rule="over")])
        node.hear(117)
    reasons = [(note.why, note.about) for note in node.notes if note.why != "random"]
    assert reasons[0] == ("alert", "night music") and set(reasons) == {reasons[0], ("unsure", "Dog")}


@pytest.mark.parametrize(
    "window",
    [
        {"scores": {"Speech": 0.2}},
        {"scores": {"Laughter": 0.2}},
        {"scores": {"Speech": float("nan")}},
        {"scores": {"Speech": 0.4}, "heard": {"thresholds": dict.fromkeys(SCORES, 1.0)}},  # as by an order
        {"tags": [Tag(label="Speech", score=0.01)]},
        {"scores": {"Dog": 0.2}, "heard": {"thresholds": {"Speech": 0.5}}},  # withheld
        {"flags": ["dead"]},
        {"duration_s": 3},
    ],
)
def test_these_windows_are_never_taken_even_if_they_start_an_alert(tmp_path, quick, window):
    node = Node(tmp_path, clips_a_day=8640)
    node.hear(6, alerts=[alert(1)], **window)
    assert node.sent == []
    node.hear(2)
    assert node.sent


def test_voices_can_be_allowed_but_not_a_withheld_class_nor_a_model_that_cannot_hear_them(tmp_path, quick):
    node = Node(tmp_path, clips_a_day=8640, clips_with_voices=True)
    node.hear(2, {"Speech": 0.3}, heard={"thresholds": {"Dog": 0.5}})
    assert node.sent == []
    node.hear(2, {"Speech": 0.9})
    assert node.notes[0].screened == []
    node = Node(tmp_path, clips_a_day=8640, state_dir=tmp_path / "other")
    node.hear(4, heard={"scores": {"Dog": 0.1}, "thresholds": {"Dog": 0.5}})
    assert (node.sent, node.codes) == ([], ["clips.model"])


@pytest.mark.parametrize("stricter", [{"coarsen": 500}, {"thresholds": {"Speech": 0.5}}])
def test_a_waiting_clip_is_dropped_when_privacy_gets_stricter(tmp_path, quick, stricter):
    node = Node(tmp_path, clips_a_day=864)
    node.hear(9)
    node.sampler.save()
    node.restart()
    node.hear(11, {"Speech": 0.9}, heard=stricter)
    assert node.sent == []


def test_a_bus_that_loses_power_each_hour_still_gives_its_clips(tmp_path, quick):
    node = Node(tmp_path, clips_a_day=4)
    for _ in range(12):
        node.hear(360)
        node.restart()
    assert [note.why for note in node.notes] == ["random", "unsure"]


def test_the_budget_is_spread_survives_restarts_and_returns_the_next_day(tmp_path, quick, monkeypatch):
    large = sound()._replace(opus=bytes(100_000))
    monkeypatch.setattr(sampling, "compress", lambda note, *_: large._replace(note=note))
    node = Node(tmp_path, clips_a_day=1000, clips_mb_a_day=0.32)
    assert node.settings.sampling.a_day == 4
    monkeypatch.setattr(sampling, "WINDOWS_A_DAY", 40)
    for _ in range(10):
        node.hear(10)
        node.restart()
    assert len(node.sent) == 3 and sum(map(len, node.sent)) <= 320_000
    node.hear(20, day=date(2027, 1, 3))
    assert len(node.sent) > 3


def test_nothing_is_sent_while_the_budget_is_unknown(tmp_path, quick):
    node = Node(tmp_path, clips_a_day=8640)
    node.settings.state_path("clips.json").write_text("{")
    node.restart()
    node.hear(4, day=None)
    assert node.sent == []
    node.settings.state_path("clips.json").unlink()
    node.settings.state_path("clips.json").mkdir()
    node.hear(4)
    assert (node.sent, node.codes) == ([], ["clips.disk"])


def test_a_running_node_gives_the_coarse_position_no_withheld_score_and_says_so(tmp_path, tiny_model):
    private = {"position": "45.123456,-30.123456", "coarsen": 500, "withhold": "High"}
    node = Node(tmp_path, clips_a_day=8640, clips_with_voices=True, model=tiny_model, **private)
    sink = Sink()
    sink.wants_sound, sink.take_sound = True, node.sampler.hear
    daemon = make_node(node.settings, sink)
    daemon.tag(window(HIGH_HZ))
    daemon.tag(window(HIGH_HZ))
    assert node.sent == []
    daemon.tag(window(LOW_HZ))
    (note,) = node.notes
    assert list(note.scores) == list(note.thresholds) == ["Low"] and "High" not in note.model_dump_json()
    assert note.coarsen == 500 and 0 < abs(note.position.lat - 45.123456) < 0.003
    assert daemon.vitals.health().clips.model_dump() == {"a_day": 8640, "with_voices": True}
    node.sampler.save()
    waiting = sampling.State.model_validate_json(node.settings.state_path("clips.json").read_bytes())
    assert not any(b"OpusHead" in candidate.sealed for candidate in waiting.candidates.values())
