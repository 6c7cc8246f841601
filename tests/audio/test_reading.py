import numpy as np
import pytest
import soundfile

from geoat_edge.audio.sound_files import describe, read_excerpts, read_windows

RATE = 8000


def write(path, seconds, gains=(1,), subtype="PCM_16"):
    frames = np.random.default_rng(0).uniform(-1, 1, (round(seconds * RATE), len(gains))) * gains
    soundfile.write(path, frames, RATE, subtype)
    return path


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24"])
@pytest.mark.parametrize("name", ["a.wav", "a.aiff", "a.flac"])
@pytest.mark.parametrize("first", [0, 1])
def test_windows_are_libsndfiles_own_floats(tmp_path, name, subtype, first):
    path = write(tmp_path / name, 23.4, (0, 1), subtype)
    windows = list(read_windows(describe(path), first))
    assert [window.dtype for window in windows] == [np.float32] * (3 - first)
    assert np.array_equal(np.concatenate(windows), soundfile.read(path)[0][first * 10 * RATE :, 1])


def test_a_bad_sector_costs_one_second_and_not_its_window(tmp_path, monkeypatch):
    recording, read = describe(write(tmp_path / "a.wav", 20)), soundfile.SoundFile.read

    def failing(file, frames, *options, **named):
        if file.tell() <= 13.5 * RATE < file.tell() + frames:
            raise soundfile.LibsndfileError(2)
        return read(file, frames, *options, **named)

    monkeypatch.setattr(soundfile.SoundFile, "read", failing)
    found = [
        (each.offset_s, len(each.samples) / RATE, each.damaged_at_s) for each in read_excerpts(recording)
    ]
    assert found == [(0, 10, None), (14, 6, 13)]


def test_each_recording_has_its_own_usual_channel(tmp_path):
    for name, gains in [("a.wav", (0.05, 1)), ("b.wav", (1, 0.05))]:
        assert next(read_windows(describe(write(tmp_path / name, 21, gains)))).max() > 0.9
