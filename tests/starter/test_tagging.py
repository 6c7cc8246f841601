"""What the built-in models say of real and made-up sound."""

import csv

import numpy as np
import pytest
import soundfile
import soxr

from geoat_edge.audio.sound_files import describe, read_clip, read_windows
from geoat_edge.core.labels import BUILT_IN_LABELS, ROAD_VEHICLES
from tests.support.processes import edge, json_lines
from tests.support.shared import REPOSITORY, shared

EXAMPLE = REPOSITORY / "examples/street.flac"
RATE = 48000
TIME = np.arange(10 * RATE) / RATE
WHITE = np.random.default_rng(0).normal(size=len(TIME))
RECORDINGS = {
    "birds": "Bird sounds",
    "rain": "Falling water/Rain",
    "summer-night": "Crickets",
    "waves": "Waves",
}
HELSINKI, RURAL_BAYREUTH = ("helsinki", "60.1699,24.9384"), ("north-bayreuth", "50.03,11.55")


def coloured(slope):
    noise = np.fft.irfft(np.fft.rfft(WHITE) / (np.arange(len(TIME) // 2 + 1) + 200) ** slope)
    return noise / noise.std()


def hum(hz, harmonics):
    return sum(np.sin(2 * np.pi * hz * number * TIME) / number for number in harmonics)


NOT_EVENTS = {
    "silence": 0 * TIME,
    "dither": np.round(WHITE) / 32768,
    "DC": 0 * TIME + 0.3,
    "DC and hiss": 0.3 + 1e-4 * WHITE,
    "white hiss": 0.05 * WHITE,
    "pink hiss": 0.01 * coloured(0.5),
    "brown hiss": 0.01 * coloured(1),
    "50 Hz": 0.1 * hum(50, [1]),
    "50 Hz hum": 0.05 * hum(50, range(1, 8)) + 1e-4 * WHITE,
    "60 Hz buzz": 0.05 * hum(60, range(1, 40, 2)) + 1e-3 * WHITE,
    "a DC offset that settles": 0.3 * np.exp(-TIME / 0.5) + 1e-4 * WHITE,
    "a DC offset that settles at once": -0.8 * np.exp(-TIME / 0.03) + 1e-3 * WHITE,
    "a DC offset that settles in silence": 0.1 * np.exp(-TIME / 2),
    "a DC offset that appears": 0.2 * (TIME > 4) + 3e-4 * WHITE,
}
TRAFFIC_OR_VOICE = {"Road traffic", *ROAD_VEHICLES, "Speech", "Shout or scream", "Laughter"}


def labels(record):
    return [tag["label"] for tag in record["tags"]]


@pytest.fixture
def tags(built_in):
    return lambda scores: {
        label for label, score in scores.items() if score >= built_in.manifest.thresholds[label]
    }


@pytest.fixture
def replay(built_in):
    return lambda *arguments: json_lines(edge("replay", *arguments, "--model", built_in.manifest.name))


def test_it_has_the_papers_classes_and_the_streets(built_in):
    assert built_in.manifest.labels == list(BUILT_IN_LABELS)


@pytest.mark.slow
def test_the_example_is_a_siren_a_bell_and_birds(replay):
    assert [labels(record)[0] for record in replay(EXAMPLE)] == [
        "Siren",
        "Bell",
        "Bird sounds",
    ]


def test_the_papers_example_is_waves(replay):
    assert labels(replay(shared("paper/example/example.wav"))[0])[0] == "Waves"


@pytest.mark.parametrize("name", NOT_EVENTS)
def test_no_tag_on(name, score, tags):
    assert not tags(score(NOT_EVENTS[name], RATE))


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_gives_its_class_at_any_rate(name, score, tags):
    samples, rate = read_clip(shared(f"recordings/{name}.opus"))
    scores = score(samples, rate)
    assert RECORDINGS[name] in tags(scores)
    for other in (16000, 44100):
        assert score(soxr.resample(samples, rate, other), other) == pytest.approx(scores, abs=0.08)


@pytest.mark.parametrize("seconds", [0.05, 0.2, 0.5, 1])
def test_a_moment_of_noise_gets_no_tag(seconds, score, tags):
    for name in ("white hiss", "pink hiss", "brown hiss", "50 Hz hum", "60 Hz buzz"):
        assert not tags(score(NOT_EVENTS[name][: int(seconds * RATE)], RATE)), name


@pytest.mark.parametrize("seconds", [0.1, 0.3, 1])
def test_a_moment_of_the_example_gets_no_tag_but_its_own(seconds, score, tags):
    recording = describe(EXAMPLE)
    for window, label in zip(read_windows(recording), ("Siren", "Bell", "Bird sounds"), strict=True):
        assert tags(score(window[3 * recording.rate :][: int(seconds * recording.rate)], recording.rate)) <= {
            label
        }


def test_the_example_is_heard_at_8_khz(score, tags):
    recording = describe(EXAMPLE)
    for window, label in zip(read_windows(recording), ("Siren", "Bell"), strict=False):
        assert label in tags(score(soxr.resample(window, recording.rate, 8000), 8000))


def test_a_beeper_under_a_roar_is_an_alarm(score, tags):
    beeps = np.sin(2 * np.pi * 1150 * TIME) * (TIME % 0.9 < 0.45)
    assert "Alarm" in tags(score(0.05 * coloured(0.8) + 0.01 * beeps, RATE))


def test_a_vehicle_is_also_road_traffic(score):
    scores = score(WHITE, RATE)
    assert scores["Road traffic"] >= max(scores[label] for label in ROAD_VEHICLES)


@pytest.mark.slow
def test_passing_cars_in_another_city_are_road_traffic(replay):
    with shared("streets/clips.tsv").open(encoding="utf-8") as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["set"] == "urbansas"]
    cars = [shared("streets") / row["file"] for row in rows if "car" in row["labels"]]
    records = replay(*cars, "--jobs", 1)
    assert sum("Road traffic" in labels(record) for record in records) >= 0.85 * len(cars)


@pytest.mark.slow
@pytest.mark.parametrize("name", RECORDINGS)
def test_nature_is_no_traffic_and_no_voice(name, score, tags):
    recording = describe(shared(f"recordings/{name}.opus"))
    for window in read_windows(recording):
        assert not tags(score(window, recording.rate)) & TRAFFIC_OR_VOICE


@pytest.mark.slow
def test_no_alarm_in_ordinary_places(score, tags):
    for path in shared("recordings").glob("*.opus"):
        recording = describe(path)
        for window in read_windows(recording):
            assert not tags(score(window, recording.rate)) & {"Siren", "Explosion", "Shout or scream"}, path


@pytest.mark.parametrize("gain", [0.1, 10])
def test_the_gain_barely_matters(gain, score):
    recording = describe(EXAMPLE)
    for window in read_windows(recording):
        assert score(gain * window, recording.rate) == pytest.approx(score(window, recording.rate), abs=0.08)


@pytest.mark.slow
def test_the_place_settles_a_rail_sound_but_not_a_siren(replay, tmp_path):
    tram, train = (read_clip(min(shared("sounds/clips").glob(f"{name}-*"))) for name in ("tram", "train"))
    rail = sum(np.resize(samples / samples.std(), 10 * rate) for samples, rate in (tram, train))
    soundfile.write(tmp_path / "rail.wav", 0.02 * rail, tram[1])
    tram_odds = []
    for extract, position in (HELSINKI, RURAL_BAYREUTH):
        place = ["--map", shared(f"fixtures/osm/{extract}.osm.pbf"), "--position", position]
        rail, siren, *_ = replay(tmp_path / "rail.wav", EXAMPLE, "--scores", *place)
        assert rail["context"] == "fresh" and labels(siren)[0] == "Siren"
        tram_odds.append(rail["scores"]["Tram"] / (1 - rail["scores"]["Tram"]))
    assert tram_odds[0] > 3 * tram_odds[1]
