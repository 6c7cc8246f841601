import numpy as np
import pytest

from geoat_edge.audio.flags import input_flags, repeats_itself

NOISE = np.random.default_rng(0).normal(0, 0.05, 160_000).astype(np.float32)


@pytest.mark.parametrize(
    ("samples", "flags"),
    [
        (NOISE, []),
        (NOISE / 500, []),
        (np.append(NOISE, np.float32(1)), []),
        (NOISE * 0, ["dead"]),
        (np.sign(NOISE) / 32768, ["dead"]),
        (NOISE * 0 - 1, ["stuck"]),
        (np.clip(NOISE * 10, -1, 1), ["clipped"]),
    ],
    ids=["healthy", "quiet", "one click", "silent", "last bit", "on the rail", "overdriven"],
)
def test_broken_input_is_flagged(samples, flags):
    assert input_flags(samples) == flags


def test_a_buffer_that_is_replayed_is_told_from_live_sound():
    assert repeats_itself(np.resize(NOISE[:1024], len(NOISE)))
    assert not repeats_itself(NOISE)
    assert not repeats_itself(np.clip(NOISE * 100, -1, 1))
    assert not repeats_itself(NOISE * 0)


@pytest.mark.parametrize("peak", [1.001, 1.04, 1.2, 2**0.5, 2, 32768])
@pytest.mark.parametrize(("hz", "rate"), [(1000, 8000), (4000, 48000), (50, 48000), (997, 44100)])
def test_a_whole_wave_over_full_scale_is_not_clipped(peak, hz, rate):
    sine = (peak * np.sin(2 * np.pi * hz * np.arange(rate) / rate + np.pi / 2)).astype(np.float32)
    assert input_flags(sine) == input_flags(NOISE * 20 * peak) == []


def test_flat_tops_over_full_scale_are_clipped():
    overdriven = np.clip(3 * np.sin(np.arange(len(NOISE)) / 20), -1, 1)
    assert input_flags(2 * overdriven) == ["clipped"]
    assert input_flags(overdriven + NOISE / 3) == ["clipped"]  # as a lossy codec leaves it
