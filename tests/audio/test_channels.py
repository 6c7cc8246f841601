import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.audio.channels import channel_levels, live_channel, pick_channel, usual_channel, without_hum

RATE = 8000


def frames(*levels_dbfs):
    noise = np.random.default_rng(0).standard_normal((4000, len(levels_dbfs)))
    return (noise * 10 ** (np.array(levels_dbfs) / 20)).astype(np.float32)


@pytest.mark.parametrize(
    ("levels", "channel"),
    [((-30, -30), 1), ((-33, -28), 1), ((-80, -30), 2), ((-55, -30), 2), ((-200, -85), 2), ((-200, -200), 1)],
)
def test_the_first_live_channel_is_used_whole(levels, channel):
    samples, picked = pick_channel(frames(*levels), RATE, None, None)
    assert picked == channel == usual_channel([frames(*levels)], RATE)
    assert np.array_equal(samples, frames(*levels)[:, channel - 1])


@given(st.integers(0, 7), st.floats(-60, -10), st.sampled_from([-200, -90]))
def test_one_live_channel_of_eight_is_found(live, level, idle):
    levels = [level if index == live else idle for index in range(8)]
    assert pick_channel(frames(*levels), RATE, None, None)[1] == live + 1
    assert pick_channel(frames(*levels), RATE, None, 1)[1] == live + 1


def test_inverted_channels_do_not_cancel():
    samples, _ = pick_channel(frames(-23) * [1, -1], RATE, None, None)
    assert 20 * np.log10(samples.std()) == pytest.approx(-23, abs=0.2)


def test_a_channel_on_its_rail_is_silent():
    assert channel_levels(frames(-200, -50) + np.array([1, 0.5])) == pytest.approx([-160, -50], abs=0.2)


@given(st.floats(-58, 0), st.floats(-200, 0))
def test_a_channel_that_hears_is_kept_however_loud_the_other_is(own, other):
    assert pick_channel(frames(other, own), RATE, None, 2)[1] == 2


def test_a_channel_that_was_asked_for_is_kept_even_when_dead():
    assert pick_channel(frames(-200, -30), RATE, 1, 2)[1] == 1


def test_a_knock_or_a_silent_opening_does_not_choose_a_recordings_channel():
    assert usual_channel([frames(-200, -200), frames(-10, -40), *[frames(-70, -40)] * 3], RATE) == 2


@pytest.mark.parametrize(("hz", "size", "street_dbfs"), [(3, 0.2, -30), (50, 0.02, -52), (60, 0.02, -52)])
def test_an_open_input_that_drifts_or_hums_is_not_taken_for_the_microphone(hz, size, street_dbfs):
    both = frames(-90, street_dbfs)
    both[:, 0] += size * np.sin(2 * np.pi * hz * np.arange(len(both)) / RATE)
    assert pick_channel(both, RATE, None, None)[1] == usual_channel([both], RATE) == 2


def test_a_deep_sound_still_wins_over_an_idle_channel():
    both = frames(-80, -200)
    both[:, 1] += 0.05 * np.sin(2 * np.pi * 80 * np.arange(len(both)) / RATE)
    assert pick_channel(both, RATE, None, None)[1] == 2


@given(st.integers(-90, -20), st.integers(-90, -10), st.integers(-90, -20), st.integers(0, 60))
def test_the_shortcut_for_a_usual_channel_chooses_as_a_look_at_all_does(own, other, hum, fade_db):
    both = frames(own, other)
    both[len(both) // 10 :, 0] *= 10 ** (-fade_db / 20)
    both[:, 0] += 10 ** (hum / 20) * np.sin(2 * np.pi * 50 * np.arange(len(both)) / RATE)
    assert pick_channel(both, RATE, None, 1)[1] == live_channel(
        without_hum(channel_levels(both), both, RATE), 1
    )
