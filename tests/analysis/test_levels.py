import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from benchmarks.levels import filtered_levels
from geoat_edge.audio.levels import BANDS, measure

# IEC 61672-1:2013, table 3: nominal frequency, A, C, and the class 1 limits below and above.
WEIGHTINGS = [
    (10, -70.4, -14.3, -np.inf, 3.0), (12.5, -63.4, -11.2, -np.inf, 2.5), (16, -56.7, -8.5, -4.0, 2.0),
    (20, -50.5, -6.2, -2.0, 2.0), (25, -44.7, -4.4, -1.5, 2.0), (31.5, -39.4, -3.0, -1.5, 1.5),
    (40, -34.6, -2.0, -1, 1), (50, -30.2, -1.3, -1, 1), (63, -26.2, -0.8, -1, 1), (80, -22.5, -0.5, -1, 1),
    (100, -19.1, -0.3, -1, 1), (125, -16.1, -0.2, -1, 1), (160, -13.4, -0.1, -1, 1), (200, -10.9, 0, -1, 1),
    (250, -8.6, 0, -1, 1), (315, -6.6, 0, -1, 1), (400, -4.8, 0, -1, 1), (500, -3.2, 0, -1, 1),
    (630, -1.9, 0, -1, 1), (800, -0.8, 0, -1, 1), (1000, 0, 0, -0.7, 0.7), (1250, 0.6, 0, -1, 1),
    (1600, 1.0, -0.1, -1, 1), (2000, 1.2, -0.2, -1, 1), (2500, 1.3, -0.3, -1, 1), (3150, 1.2, -0.5, -1, 1),
    (4000, 1.0, -0.8, -1, 1), (5000, 0.5, -1.3, -1.5, 1.5), (6300, -0.1, -2.0, -2.0, 1.5),
    (8000, -1.1, -3.0, -2.5, 1.5), (10000, -2.5, -4.4, -3.0, 2.0), (12500, -4.3, -6.2, -5.0, 2.0),
    (16000, -6.6, -8.5, -16.0, 2.5), (20000, -9.3, -11.2, -np.inf, 3.0),
]  # fmt: skip
# Table 4: a 4 kHz burst's length in ms, and its LAFmax and exposure level against the steady tone.
BURSTS = [
    (1000, 0.0, 0.0), (500, -0.1, -3.0), (200, -1.0, -7.0), (100, -2.6, -10.0), (50, -4.8, -13.0),
    (20, -8.3, -17.0), (10, -11.1, -20.0), (5, -14.1, -23.0), (2, -18.0, -27.0), (1, -21.0, -30.0),
    (0.5, -24.0, -33.0), (0.25, -27.0, -36.0),
]  # fmt: skip
# Table 5: frequency, cycles, sign, LCpeak against the steady tone's LC, and the class 1 limit.
PEAKS = [
    (31.5, 1, 1, 2.5, 2),
    (500, 1, 1, 3.5, 1),
    (8000, 1, 1, 3.4, 2),
    (500, 0.5, 1, 2.4, 1),
    (500, 0.5, -1, 2.4, 1),
]
RATES = [8000, 16000, 22050, 44100, 48000, 192000]


def tone(hz, rate, seconds=2.0, phase=0.0):
    return np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate + phase).astype(np.float32)


def within_silence(burst, rate, at_s=1.0, seconds=3):
    samples = np.zeros(seconds * rate, np.float32)
    samples[round(at_s * rate) :][: len(burst)] = burst
    return samples


def noise(count, rms=0.1):
    return (rms * np.random.default_rng(0).standard_normal(count)).astype(np.float32)


def test_a_full_scale_sine_reads_minus_3_01_dbfs():
    level = measure(tone(1000, 48000), 48000)
    assert level.unit == "dBFS"
    assert {level.LAeq, level.LCeq, level.LZeq} == {-3.01}
    assert [level.LAFmax, level.LA10, level.LA90] == pytest.approx([-3.01] * 3, abs=0.02)
    assert level.LCpeak == pytest.approx(0, abs=0.1)


def test_an_offset_gives_db_spl_even_when_it_is_zero():
    level = measure(tone(1000, 16000), 16000, 100.0, bands=True)
    assert (level.unit, level.LAeq, level.bands["1000"]) == ("dB SPL", 96.99, 96.99)
    assert measure(tone(1000, 16000), 16000, 0.0).unit == "dB SPL"


@pytest.mark.slow
@pytest.mark.parametrize("rate", [*RATES, 768000])
def test_tones_meet_the_class_1_limits_with_a_wide_margin(rate):
    for band, (_, a, c, below, above) in enumerate(WEIGHTINGS, 10):
        if (hz := 10 ** (band / 10)) <= 0.45 * rate:
            level = measure(tone(hz, rate, phase=band), rate)
            errors = np.array([level.LAeq - a, level.LCeq - c, level.LZeq]) + 3.01
            assert ((below < errors) & (errors < above)).all() and np.abs(errors).max() < 0.15, hz


@pytest.mark.parametrize("rate", RATES[:5])
def test_the_weightings_hold_at_0_45_of_the_rate(rate):
    hz = 0.45 * rate
    c = 20 * np.log10(12194**2 * hz**2 / ((hz**2 + 20.6**2) * (hz**2 + 12194**2))) + 0.062
    a = c + 10 * np.log10(hz**4 / ((hz**2 + 107.7**2) * (hz**2 + 737.9**2))) + 1.938
    level = measure(tone(hz, rate), rate)
    assert (level.LAeq + 3.01, level.LCeq + 3.01) == pytest.approx((a, c), abs=0.1)


@pytest.mark.parametrize("rate", [16000, 44100, 48000, 192000])
@pytest.mark.parametrize(("ms", "fast_max", "exposure"), BURSTS)
def test_tone_bursts_read_as_the_standard_says(rate, ms, fast_max, exposure):
    steady = measure(tone(4000, rate), rate).LAeq
    level = measure(within_silence(tone(4000, rate, ms / 1000), rate), rate)
    # The tightest class 1 limit in the table is 0.5 dB.
    assert level.LAFmax - steady == pytest.approx(fast_max, abs=0.5)
    assert level.LAeq + 10 * np.log10(3) - steady == pytest.approx(exposure, abs=0.5)


@pytest.mark.parametrize("rate", [22050, 32000, 44100, 48000, 192000])
@pytest.mark.parametrize(("hz", "cycles", "sign", "difference", "limit"), PEAKS)
def test_c_peaks_of_single_cycles_meet_class_1(rate, hz, cycles, sign, difference, limit):
    burst = sign * tone(hz, rate, np.ceil(cycles / hz * rate) / rate)
    peak = measure(within_silence(burst, rate), rate).LCpeak
    assert peak - measure(tone(hz, rate), rate).LCeq == pytest.approx(difference, abs=limit)


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.parametrize(("rumble_hz", "phase"), [(3.3, 0.4), (8.7, 1.57), (21.3, 0), (49.9, 2.5)])
def test_rumble_and_dc_make_no_click_at_the_edges(rate, rumble_hz, phase):
    """A window reads as it does when the filters have been running for a second before it."""
    samples = 0.2 + 0.7 * tone(rumble_hz, rate, 5, phase) + 3e-4 * tone(997, rate, 5) + noise(5 * rate, 1e-5)
    level, running = measure(samples[rate:], rate), filtered_levels(samples, rate, skip=rate)
    assert level.model_dump(include=set(running)) == pytest.approx(running, abs=0.3)


@pytest.mark.parametrize("at_s", [0, 0.001, 0.02, 2.994])
def test_a_bang_at_the_edge_reads_as_it_does_in_the_middle(at_s):
    hum, bang = 0.01 * tone(50, 48000, 3), noise(240, 0.2)
    edge, middle = (measure(hum + within_silence(bang, 48000, at), 48000) for at in (at_s, 1.5))
    assert (edge.LAeq, edge.LAFmax, edge.LCpeak) == pytest.approx(
        (middle.LAeq, middle.LAFmax, middle.LCpeak), abs=0.4
    )


def test_percentiles_tell_the_loud_fifth_from_the_background():
    samples = tone(1000, 16000, 10) * np.where(np.arange(160000) < 128000, 0.01, 1).astype(np.float32)
    level = measure(samples, 16000)
    assert pytest.approx((-3.01, -43.01), abs=0.05) == (level.LA10, level.LA90)


@pytest.mark.parametrize("constant", [0, 0.3, -1])
def test_digital_silence_has_finite_levels(constant):
    level = measure(np.full(160000, constant, np.float32), 16000, bands=True)
    others = [*level.bands.values(), *level.LAeq_1s]
    assert {*level.model_dump(exclude={"unit", "bands", "LAeq_1s"}).values(), *others} == {-160}


def test_bands_hold_their_own_tone_and_stop_below_half_the_rate():
    bands = measure(tone(250, 16000, 10) + tone(7.3, 16000, 10, 1), 16000, bands=True).bands
    assert list(bands) == list(BANDS[: BANDS.index("6300") + 1])
    assert bands.pop("250") == pytest.approx(-3.01, abs=0.02)
    assert max(bands[name] for name in BANDS[7:26] if name != "250") < -55


def test_bands_add_up_to_the_unweighted_level():
    samples = signal.sosfilt(signal.butter(6, [100, 5000], "bandpass", fs=48000, output="sos"), noise(200000))
    level = measure(samples.astype(np.float32), 48000, bands=True)
    assert 10 * np.log10(sum(10 ** (db / 10) for db in level.bands.values())) == pytest.approx(
        level.LZeq, abs=0.1
    )


@pytest.mark.slow
@given(st.sampled_from([1, 50, 1000, 8000, 11025, 48000, 250000]), st.integers(1, 40000), st.integers(-6, 30))
def test_any_length_rate_and_scale_gives_ordered_finite_levels(rate, count, exponent):
    level = measure(noise(min(count, 10 * rate), 10.0**exponent), rate, bands=True)
    single = level.model_dump(exclude={"unit", "bands", "LAeq_1s"})
    assert np.isfinite([*single.values(), *level.bands.values(), *level.LAeq_1s]).all()
    assert level.LA90 <= level.LA10 <= level.LAFmax and level.LCeq <= level.LCpeak


@pytest.mark.parametrize("rate", RATES)
def test_each_seconds_level_tells_a_bang_from_a_drone(rate):
    gains = np.repeat([0.01, 0.01, 1, 0.01], rate)[: round(3.5 * rate)].astype(np.float32)
    gains[2 * rate : round(2.1 * rate)] = gains[round(2.6 * rate) : 3 * rate] = 0.01
    level = measure(tone(1000, rate, 3.5) * gains, rate, offset_db=100)
    assert level.LAeq_1s == pytest.approx([57, 57, 94, 57], abs=0.11)
