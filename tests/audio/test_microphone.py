import itertools
import json
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from geoat_edge.audio.calibration import store_offset
from geoat_edge.audio.flags import input_flags
from geoat_edge.audio.hearing import Hearing
from geoat_edge.audio.levels import measure
from geoat_edge.audio.windows import Block
from geoat_edge.core.errors import ServiceError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.settings import RunSettings
from geoat_edge.sources import live
from geoat_edge.sources.capture import Opened
from geoat_edge.sources.stream import MICROPHONE, record
from geoat_edge.sources.tuning import tune
from tests.support.microphone import RATE, file_microphone
from tests.support.processes import wait_until
from tests.support.shared import shared

STEREO = Opened("mic", "mic", 8000, 2)


def noise(*levels_dbfs, seconds=1, rate=8000):
    frames = np.random.default_rng(0).standard_normal((seconds * rate, len(levels_dbfs)))
    return (frames * 10 ** (np.array(levels_dbfs) / 20)).astype(np.float32)


def plug_in(monkeypatch, read, rate):
    openings = []

    def stream(_):
        openings.append(Opened("mic", "mic", rate, 1))
        return SimpleNamespace(
            kind=MICROPHONE, read=read, open=lambda: openings[-1], close=int, interrupt=int
        )

    monkeypatch.setattr(live, "Stream", stream)
    monkeypatch.setattr(live, "RETRY_S", (0, 0))
    return openings


def test_a_driver_that_always_overflows_is_a_fault_until_it_gives_a_window(monkeypatch):
    mended, quarters, faults = threading.Event(), itertools.count(), FaultRegister()

    def read():
        time.sleep(0.001)
        return Block(np.zeros((25, 1), np.float32), next(quarters) / 4, after_loss=not mended.is_set())

    openings = plug_in(monkeypatch, read, 100)
    with live.open_source(RunSettings(), faults) as source:
        wait_until(lambda: len(openings) > 1)
        assert [(fault.code, fault.text) for fault in faults.active()] == [
            ("microphone.absent", live.BROKEN_UP)
        ]
        mended.set()
        assert source.next_window(30) and not faults.active()


@pytest.mark.parametrize("offset_db", [None, 100])
def test_a_nearly_deaf_microphone_is_a_fault_also_after_a_restart(monkeypatch, tmp_path, offset_db):
    def listen(levels_db_spl):
        turn, script, faults, seen = threading.Semaphore(0), enumerate(levels_db_spl), FaultRegister(), []

        def read():
            turn.acquire()
            number, level = next(script, (0, None))
            if level is None:
                raise ServiceError("unplugged")
            return Block(noise(level - 100, seconds=10), 10 * number)

        plug_in(monkeypatch, read, 8000)
        with live.open_source(RunSettings(state_dir=tmp_path, calibration_db=offset_db), faults) as source:
            for _ in levels_db_spl:
                turn.release()
                window = source.next_window(30)
                level = measure(window.samples, window.rate, window.calibration_db)
                source.review(SimpleNamespace(level=level, flags=input_flags(window.samples), scores={}))
                seen.append([fault.code for fault in faults.active()] + list(window.flags))
            threading.Timer(0.1, turn.release).start()
        return seen

    faint = ["microphone.faint", "faint"]
    assert not any(listen([69] * 8 + [34] * 6 + [69, 20, 69]))
    assert listen([69] * 3 + [24] * 6)[-1] == faint
    after_restart = listen([24] * 7 + [69] * 4)
    assert after_restart[6] == faint and after_restart[-1] == []


def test_a_known_week_shows_a_deaf_microphone_where_nights_are_quiet(tmp_path):
    hearing = Hearing(RunSettings(state_dir=tmp_path), "mic", 1)
    day, night, snow, deaf = (measure(noise(db - 100)[:, 0], 8000) for db in (58, 47, 33, 24))
    for level in [day] * 6000 + [night] * 3500:
        hearing.add(level, None)
    assert hearing.shortfall_db(snow, None) < 0 < hearing.shortfall_db(deaf, None)


@pytest.mark.parametrize(("before", "is_faint"), [([55] * 30, True), ([55, 48, 41, 34, 28] * 6, False)])
def test_a_side_street_that_drops_to_hiss_is_deaf_but_not_one_that_sinks_to_it(tmp_path, before, is_faint):
    hearing = Hearing(RunSettings(state_dir=tmp_path), "mic", 1)
    for db in before + [24] * 6:
        hearing.add(measure(noise(db - 100)[:, 0], 8000, 100), 100)
    assert hearing.is_faint == is_faint


def test_an_offset_of_zero_does_not_make_a_loud_steady_sound_hiss(tmp_path):
    hearing = Hearing(RunSettings(state_dir=tmp_path), "mic", 1)
    assert hearing.shortfall_db(measure(noise(-29)[:, 0], 8000, 0), 0) < 0


@pytest.mark.parametrize("offset_db", [None, 100])
def test_a_real_night_after_a_real_street_is_no_fault_but_the_street_45_db_down_is(tmp_path, offset_db):
    def levels(name, db_spl):
        samples, rate = soundfile.read(shared(f"recordings/{name}.opus"), dtype="float32")
        samples *= 10 ** ((db_spl - 100 - measure(samples, rate).LAeq) / 20)
        return [
            measure(part, rate, offset_db) for part in np.array_split(samples, len(samples) // rate // 8)
        ] * 6

    hearing = Hearing(RunSettings(state_dir=tmp_path), "mic", 1)
    for level in levels("city", 69) * 20 + levels("summer-night", 33) + levels("birds", 35):
        hearing.add(level, offset_db)
        assert not hearing.is_faint
    for level in levels("city", 24):
        hearing.add(level, offset_db)
    assert hearing.is_faint


def test_a_calibrated_channel_is_preferred_and_lends_its_offset_to_no_other(tmp_path):
    settings, channel, seen = RunSettings(state_dir=tmp_path), None, []
    store_offset(settings, "mic", 2, 120, 94)
    for levels in [(-30, -32), (-20, -50), (-30, -90), (-45, -65), (-30, -31)]:
        window, tuning = tune(settings, STEREO, noise(*levels), 0, channel, False)
        channel = tuning.channel
        seen.append((channel, window.calibration_db, bool(tuning.calibration_fault)))
    assert seen == [(2, 120, False)] * 2 + [(1, None, True)] * 2 + [(2, 120, False)]


@pytest.mark.parametrize(
    ("mixes", "levels", "offset_db"),
    [(False, (-30, -28), 120), (False, (-90, -30), None), (True, (-30, -30), 120), (True, (-200, -30), 114)],
    ids=["the first channel", "another channel", "the mean of twins", "the mean of one and nothing"],
)
def test_a_version_1_calibration_keeps_its_meaning(tmp_path, mixes, levels, offset_db):
    stored = {"mic": {"offset_db": 120, "reference_db": 94, "time": "2027-01-02T08:00:00Z"}}
    (tmp_path / "calibration.json").write_text(json.dumps({"version": 1, "microphones": stored}))
    settings = RunSettings(state_dir=tmp_path)
    store_offset(settings, "other", 1, 99, 94)
    window, _ = tune(settings, STEREO._replace(mixes=mixes), noise(*levels), 0, None, False)
    assert window.calibration_db == pytest.approx(offset_db, abs=0.1)


@pytest.mark.slow
def test_channels_reach_the_node_unmixed_and_a_missing_one_is_named(tmp_path, monkeypatch):
    frames = noise(-30, rate=RATE) * np.float32([1, -1])
    monkeypatch.setenv("HOME", file_microphone(tmp_path, frames)["HOME"])
    assert np.array_equal(record(RunSettings(device="filemic"), 0.5)[0], frames[: RATE // 2])
    with pytest.raises(ServiceError, match="--channel is 999, but it has only"):
        record(RunSettings(device="filemic", channel=999), 0.5)
