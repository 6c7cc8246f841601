import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.audio.windows import NETWORK, Block, WindowCutter
from geoat_edge.core.errors import ServiceError

RATE = 100
BLOCK = RATE // 4


def cut(seconds, arrival=lambda at: at, lost=range(0), flagged=False, **how):
    """Feeds samples that count upwards, so that a splice shows as a jump."""
    cutter, windows = WindowCutter(RATE, **how), []
    for first in range(0, seconds * RATE, BLOCK):
        if first not in lost:
            samples = np.arange(first, first + BLOCK, dtype=np.float32)
            windows += cutter.add(
                Block(samples, arrival((first + BLOCK) / RATE), flagged and first == lost.stop)
            )
    return windows + cutter.finish(), cutter.gaps


@given(st.lists(st.integers(1, 2500), min_size=1, max_size=40))
def test_any_block_sizes_give_gap_free_windows_timed_by_sample_count(sizes):
    cutter, windows, sent = WindowCutter(RATE), [], 0
    for size in sizes:
        windows += cutter.add(
            Block(np.arange(sent, sent + size, dtype=np.float32), 50 + (sent + size) / RATE)
        )
        sent += size
    windows += cutter.finish()
    tail = sent % (10 * RATE)
    kept = sent if tail >= RATE else sent - tail
    assert [sample for window in windows for sample in window.samples] == list(range(kept))
    assert [window.started for window in windows] == pytest.approx([50 + 10 * n for n in range(len(windows))])


@pytest.mark.parametrize("flagged", [True, False], ids=["overflow", "unreported"])
@given(start=st.integers(1, 130), blocks=st.integers(2, 30))
def test_lost_audio_is_a_counted_gap_and_never_a_spliced_window(flagged, start, blocks):
    windows, gaps = cut(60, lost=range(start * BLOCK, (start + blocks) * BLOCK), flagged=flagged)
    assert gaps == 1
    assert [window.samples[0] for window in windows if window.after_gap] == [(start + blocks) * BLOCK]
    for window in windows:
        assert (np.diff(window.samples) == 1).all()
        assert window.started == pytest.approx(window.samples[0] / RATE)


def test_a_buffered_stall_loses_nothing_and_moves_no_time():
    windows, gaps = cut(40, arrival=lambda at: 12.0 if 8 < at < 12 else at)
    assert gaps == 0
    assert [window.started for window in windows] == pytest.approx([0, 10, 20, 30])


@pytest.mark.slow
@pytest.mark.parametrize("ppm", [100, -100])
def test_a_drifting_sound_card_keeps_time_over_a_day(ppm):
    jitter = np.random.default_rng(0)
    windows, gaps = cut(86_400, arrival=lambda at: at * (1 + ppm / 1e6) + jitter.uniform(0, 0.05))
    errors = [window.started - 10 * number * (1 + ppm / 1e6) for number, window in enumerate(windows)]
    assert gaps == 0 and len(windows) == 8640
    assert np.abs(errors).max() < 0.03


@pytest.mark.parametrize("speed", [3, 1000])
@pytest.mark.parametrize("backlog_s", [4, 25])
def test_a_servers_opening_burst_gets_its_true_times(backlog_s, speed):
    windows, gaps = cut(80, arrival=lambda at: max(at, backlog_s + at / speed), pace=NETWORK)
    assert gaps == 0
    assert [window.started for window in windows] == pytest.approx(range(0, 80, 10), abs=0.05)


def test_a_burst_after_a_networks_stall_is_not_taken_for_real_time():
    windows, gaps = cut(40, arrival=lambda at: max(at, 17 + (at - 9) / 4) if at > 9 else at, pace=NETWORK)
    assert gaps == 0
    assert [window.started for window in windows] == pytest.approx([0, 10, 20, 30], abs=0.05)


def test_a_download_is_not_taken_for_a_stream():
    assert cut(30, arrival=lambda at: at / 1000, pace=NETWORK)[0] == []
    with pytest.raises(ServiceError, match="faster than real time"):
        cut(100, arrival=lambda at: at / 1000, pace=NETWORK)
