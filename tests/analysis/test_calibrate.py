import json

import numpy as np
import pytest

from geoat_edge.audio.calibration import FILE_NAME, calibrator_level, load_calibrations, store_offset
from geoat_edge.core.errors import InputError, ServiceError
from geoat_edge.core.settings import StateSettings
from geoat_edge.sources.devices import stable_name
from tests.support.microphone import RATE, file_microphone
from tests.support.processes import assert_one_line_error, edge

TIME = np.arange(8 * RATE) / RATE
TONE = 0.1 * np.sin(2 * np.pi * 1000 * TIME)
NOISE = np.random.default_rng(0).normal(0, 0.05, len(TIME))


def stored_offset(settings, name, channel=1):
    calibration = load_calibrations(settings).find(stable_name(name), channel)
    return calibration and calibration.offset_db


def calibrate(folder, samples, *flags):
    environment = file_microphone(folder, samples)
    return edge("calibrate", "--device", "filemic", "--state-dir", folder, *flags, env=environment)


@pytest.mark.slow
def test_calibrate_stores_the_offset_and_forgets_it(tmp_path):
    settings = StateSettings(state_dir=tmp_path)
    assert "the offset is 117.01 dB" in calibrate(tmp_path, TONE + NOISE / 100).stdout
    assert stored_offset(settings, "filemic") == 117.01
    assert "+20.00 dB since the last" in calibrate(tmp_path, TONE, "--reference", 114).stdout
    assert calibrate(tmp_path, TONE, "--forget").returncode == 0
    assert stored_offset(settings, "filemic") is None


def test_a_calibration_belongs_to_the_channel_that_heard_the_calibrator(tmp_path):
    settings = StateSettings(state_dir=tmp_path)
    said = calibrate(tmp_path, np.column_stack([NOISE / 10, TONE])).stdout
    assert "channel 2" in said and "next window" in said and "again" not in said
    assert [stored_offset(settings, "filemic", channel) for channel in (1, 2)] == [None, 117.01]


def test_street_noise_leaves_the_stored_offset_alone(tmp_path):
    settings = StateSettings(state_dir=tmp_path)
    store_offset(settings, "filemic", 1, 120, 94)
    assert_one_line_error(calibrate(tmp_path, NOISE), "no clean 1 kHz or 250 Hz tone")
    assert stored_offset(settings, "filemic") == 120


@pytest.mark.parametrize(
    ("samples", "problem"),
    [
        (np.clip(11 * TONE, -1, 1), "clips"),
        (0 * TONE, "silent"),
        (TONE + NOISE, "no clean"),
        (0.1 * np.sin(2 * np.pi * 50 * TIME), "no clean"),
        (TONE * (1 - TIME / 40), "moved by 1.8 dB"),
    ],
)
def test_anything_but_a_steady_clean_tone_is_refused(samples, problem):
    with pytest.raises(ServiceError, match=problem):
        calibrator_level(samples.astype(np.float32), RATE)


@pytest.mark.parametrize("hz", [1000, 1015, 251.2])
def test_wind_and_dc_do_not_move_the_reading(hz):
    samples = 0.1 * np.sin(2 * np.pi * hz * TIME) + 0.05 * np.sin(2 * np.pi * 3.1 * TIME) + 0.1
    assert calibrator_level(samples.astype(np.float32), RATE) == pytest.approx(-23.01, abs=0.02)


def test_an_offset_follows_its_microphone_to_another_card_and_no_other_microphone(tmp_path):
    settings = StateSettings(state_dir=tmp_path / "new")
    store_offset(settings, stable_name("UMIK-1: USB Audio (hw:1,0)"), 1, 121.5, 94)
    store_offset(settings, "Other", 1, 99, 94)
    assert stored_offset(settings, "UMIK-1: USB Audio (hw:3,0)") == 121.5
    assert stored_offset(settings, "UMIK-2: USB Audio (hw:1,0)") is None


@pytest.mark.parametrize(("text", "problem"), [("{", "damaged"), (json.dumps({"version": 3}), "newer geoat")])
def test_a_damaged_or_newer_file_is_refused_and_kept(tmp_path, text, problem):
    (tmp_path / FILE_NAME).write_text(text)
    with pytest.raises(InputError, match=problem):
        store_offset(StateSettings(state_dir=tmp_path), "mic", 1, 120, 94)
    assert (tmp_path / FILE_NAME).read_text() == text
