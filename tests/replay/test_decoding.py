"""Lengths come from the samples, damage shifts no time, and channels are never summed."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.audio.pipes import open_pipe
from geoat_edge.audio.sound_files import damage_in, describe, read_excerpts, read_windows
from geoat_edge.core.errors import InputError
from tests.support.media import sweep, time_by_pitch, write_media

RATE = 16000


def heard_s(recording):
    return sum(map(len, read_windows(recording))) / recording.rate


def overwrite(path, share, size, filler=None):
    content = bytearray(path.read_bytes())
    at, count = int(share * len(content)), int(size * len(content))
    content[at : at + count] = np.random.default_rng(0).bytes(count) if filler is None else filler * count
    path.write_bytes(content)


def assert_true_times(recording):
    """Returns the excerpts that would be tagged."""
    excerpts = [each for each in read_excerpts(recording) if each.is_worth_tagging(recording.rate)]
    for each in excerpts:
        if each.timed:
            samples = each.samples[: len(each.samples) - recording.rate // 4]
            assert time_by_pitch(samples, recording.rate) == pytest.approx(each.offset_s, abs=0.15)
    return excerpts


@pytest.mark.parametrize("ending", ["m4a", "mp4", "mov", "3gp", "webm", "mkv", "ts", "aac", "mp3"])
def test_what_phones_and_cameras_write_is_read_whole(tmp_path, ending):
    path = write_media(tmp_path / f"a.{ending}", sweep(23), video=ending in ("mp4", "mov", "webm", "ts"))
    recording = describe(path.rename(tmp_path / "no-ending"))
    assert (recording.duration_s, heard_s(recording)) == pytest.approx((23, 23), abs=0.15)
    assert recording.defect is None and len(assert_true_times(recording)) == 3


@pytest.mark.parametrize("stated", [0, 100, 199_000, 200_001, 400_000])
def test_a_flac_headers_length_is_not_trusted(tmp_path, stated):
    soundfile.write(path := tmp_path / "a.flac", sweep(12.5), RATE)
    content = bytearray(path.read_bytes())
    content[22:26] = stated.to_bytes(4, "big")
    path.write_bytes(content)
    recording = describe(path)
    assert (recording.duration_s, heard_s(recording), recording.defect) == (12.5, 12.5, None)


def test_the_last_segment_of_a_flac_lasts_as_long_as_its_own_samples(tmp_path):
    write_media(tmp_path / "%d.flac", sweep(25), segment_time="12", format="segment")
    recordings = [describe(tmp_path / f"{number}.flac") for number in range(3)]
    assert [each.defect for each in recordings] == [None] * 3
    assert sum(each.duration_s for each in recordings) == sum(map(heard_s, recordings)) == 25


@pytest.mark.parametrize("order", [1, -1])
def test_a_variable_mp3_without_a_header_has_its_true_length(tmp_path, order):
    sound = np.concatenate([np.zeros(5 * RATE), np.random.default_rng(0).normal(0, 0.2, 20 * RATE)])
    soundfile.write(path := tmp_path / "a.mp3", sound[::order], RATE, bitrate_mode="VARIABLE")
    content = path.read_bytes()
    path.write_bytes(content[content.index(content[:2], 100) :])
    recording = describe(path)
    assert (recording.duration_s, heard_s(recording)) == pytest.approx((25.09, 25.09), abs=0.02)
    assert recording.defect is None and recording.has_true_length


def test_an_mp3_has_the_length_that_libsndfile_gave_it(tmp_path):
    soundfile.write(path := tmp_path / "a.mp3", sweep(12.3, 44100), 44100)
    assert describe(path).frames == soundfile.info(path).frames


@pytest.mark.parametrize("ending", ["mp3", "webm", "flac", "m4a"])
def test_a_file_that_ends_before_it_says_is_named(tmp_path, ending):
    path = write_media(
        tmp_path / f"a.{ending}", sweep(40), **{"movflags": "faststart"} if ending == "m4a" else {}
    )
    os.truncate(path, path.stat().st_size * 6 // 10)
    recording = describe(path)
    assert "cut short" in recording.defect and heard_s(recording) == pytest.approx(
        recording.duration_s, abs=0.1
    )


@pytest.mark.slow
@pytest.mark.parametrize("filler", [None, b"\0", b""], ids=["noise", "zeros", "removed"])
@pytest.mark.parametrize("ending", ["opus", "ogg", "flac", "webm", "m4a", "mp3", "aac"])
def test_after_damage_times_are_true_or_absent(tmp_path, ending, filler):
    path = tmp_path / f"a.{ending}"
    soundfile.write(path, sweep(60), RATE) if ending == "ogg" else write_media(path, sweep(60))
    if (ending, filler) == ("m4a", b""):
        filler = b"\xff"  # its index counts bytes
    overwrite(path, 0.3, 0.2, filler)
    recording = describe(path)
    excerpts = assert_true_times(recording)
    assert any(map(damage_in, read_excerpts(recording)))
    has_timestamps = ending not in ("mp3", "aac")
    assert excerpts[0].timed and excerpts[-1].timed == recording.has_true_length == has_timestamps
    assert sum(len(each.samples) for each in excerpts) / recording.rate > 30
    if has_timestamps:
        assert recording.duration_s == pytest.approx(60, abs=0.1)


@pytest.mark.parametrize("ending", ["mp4", "webm"])
def test_sound_after_a_pause_keeps_its_time(tmp_path, ending):
    recording = describe(write_media(tmp_path / f"a.{ending}", sweep(20), pause=(8, 25)))
    found = [(each.offset_s, len(each.samples) / recording.rate) for each in read_excerpts(recording)]
    assert np.allclose(found, [(0, 8), (10, 0), (20, 0), (33, 7), (40, 5)], atol=0.1)


@pytest.mark.parametrize("filler", [None, b"\0", b""], ids=["noise", "zeros", "removed"])
def test_damage_in_a_flac_without_a_length_shifts_no_time(tmp_path, filler):
    soundfile.write(path := tmp_path / "a.flac", sweep(60), RATE)
    path.write_bytes(path.read_bytes()[:22] + bytes(4) + path.read_bytes()[26:])
    overwrite(path, 0.3, 0.2, filler)
    excerpts = assert_true_times(describe(path))
    assert any(map(damage_in, excerpts)) and excerpts[-1].offset_s == 50


def test_damage_in_a_tta_is_not_heard_as_noise(tmp_path):
    overwrite(path := write_media(tmp_path / "a.tta", sweep(30), codec="tta"), 0.4, 0.1, b"\0")
    excerpts = list(read_excerpts(describe(path)))
    assert [bool(damage_in(each)) for each in excerpts] == [False, True, False]
    assert max(np.abs(each.samples).max() for each in excerpts) < 1.01 * np.abs(sweep(30)).max()


CODECS = {"m4a": "aac", "wv": "wavpack", "tta": "tta", "alac.caf": "alac", "flv": "aac"}


def content_of(path, samples, rate=RATE):
    if codec := CODECS.get(path.name.partition(".")[2]):
        return write_media(path, samples, rate, codec=codec).read_bytes()
    soundfile.write(path, samples, rate, "PCM_24")
    return path.read_bytes()


@pytest.mark.parametrize("ending", ["wav", "rf64", "w64", "aiff", "caf", "au", *CODECS])
def test_joined_files_are_read_whole_but_only_the_first_is_timed(tmp_path, ending):
    path, sound = tmp_path / f"a.{ending}", sweep(28)
    contents = [content_of(path, part) for part in np.split(sound, [12 * RATE + 1, 19 * RATE])]
    assert describe(path).defect is None
    path.write_bytes(b"".join(contents))
    recording = describe(path)
    assert "joined to it after 12." in recording.defect and not recording.has_true_length
    excerpts = list(read_excerpts(recording))
    assert sum(len(each.samples) for each in excerpts) / RATE == pytest.approx(28, abs=0.4)
    assert recording.duration_s == pytest.approx(28, abs=0.4)
    assert time_by_pitch(excerpts[2].samples[: 5 * RATE], RATE) == pytest.approx(20, abs=0.4)
    assert [each.timed for each in excerpts] == [True, True, False]
    assert list(map(damage_in, excerpts)) == [None, recording.defect, recording.defect]
    assert np.array_equal(next(read_excerpts(recording, 2)).samples, excerpts[2].samples)


@pytest.mark.slow
def test_a_join_is_found_although_ffmpeg_stumbles_into_the_second_file(tmp_path):
    path, noise = tmp_path / "a.wv", np.random.default_rng(0).normal(0, 0.1, RATE)
    for length in range(1, 33):  # it looks for its place in steps of 32 bytes
        first = write_media(path, noise[:400], codec="wavpack", fields={"title": "x" * length}).read_bytes()
        path.write_bytes(first * 2)
        assert describe(path).frames == 800


def test_joined_files_may_differ_and_one_that_is_broken_is_named(tmp_path):
    first = content_of(tmp_path / "a.wav", sweep(10))
    stereo = content_of(tmp_path / "b.rf64", np.stack([sweep(6, 48000)] * 2, axis=1), 48000)
    (path := tmp_path / "all.wav").write_bytes(first + stereo + first[:20] + first)
    recording = describe(path)
    assert recording.duration_s == 26 and "1 of the joined files cannot be read" in recording.defect
    second = list(read_excerpts(recording))[1]
    assert not second.timed and time_by_pitch(second.samples[: 5 * RATE], RATE) == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize("ending", ["wav", "wv", "aiff"])
@pytest.mark.parametrize("copies", [1, 2])
def test_a_pipe_names_a_joined_file_that_it_cannot_read(tmp_path, ending, copies):
    path = tmp_path / f"a.{ending}"
    path.write_bytes(content_of(path, sweep(12)) * copies)
    with (
        subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat,
        open_pipe(Path(f"/dev/fd/{cat.stdout.fileno()}"), None) as (_, excerpts),
    ):
        defects = list(filter(None, map(damage_in, excerpts)))
    assert ["joined to it after 12.0 s" in defect for defect in defects] == [True] * (copies - 1)


@pytest.mark.parametrize("ending", ["aiff", "caf", "au"])
def test_samples_past_a_headers_length_are_read_and_a_cut_is_named(tmp_path, ending):
    soundfile.write(path := tmp_path / f"a.{ending}", sweep(5), RATE)
    whole = path.read_bytes()
    path.write_bytes(whole + (sweep(24)[5 * RATE :] * 32768).astype(">i2").tobytes())
    recording = describe(path)
    assert "never finished" in recording.defect and len(assert_true_times(recording)) == 3
    path.write_bytes(whole[: -2 * RATE])
    assert describe(path).defect == "it is cut short: it holds 4.0 s"


def test_a_chunk_after_an_aiffs_samples_is_no_sound(tmp_path):
    soundfile.write(path := tmp_path / "a.aiff", sweep(5), RATE)
    path.write_bytes(path.read_bytes() + b"APPL" + (9000).to_bytes(4, "big") + bytes(9000))
    assert (describe(path).duration_s, describe(path).defect) == (5, None)


def test_an_mp3_in_a_file_with_room_to_spare_is_not_cut_short(tmp_path):
    path = write_media(tmp_path / "a.mp3", sweep(12))
    path.write_bytes(path.read_bytes() + bytes(300_000))
    assert describe(path).defect is None


@pytest.mark.parametrize("sounding_s", [20, 7, 2])
def test_joined_flac_files_are_read_whole_but_only_the_first_is_timed(tmp_path, sounding_s):
    sound = np.random.default_rng(0).normal(0, 0.1, 20 * RATE)
    sound[: -sounding_s * RATE] *= 0.001
    soundfile.write(path := tmp_path / "a.flac", sound, RATE)
    path.write_bytes(path.read_bytes() * 2)
    excerpts = list(read_excerpts(describe(path)))
    assert sum(len(each.samples) for each in excerpts) / RATE == pytest.approx(40, abs=1)
    assert excerpts[0].timed and not excerpts[-1].timed


def test_chained_ogg_streams_follow_each_other(tmp_path):
    parts = [write_media(tmp_path / f"{seconds}.opus", sweep(seconds)).read_bytes() for seconds in (7, 8)]
    (path := tmp_path / "both.opus").write_bytes(b"".join(parts))
    assert (heard_s(describe(path)), describe(path).defect) == (15, None)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    endings = "opus", "flac", "mp3", "m4a", "webm"
    plain = [folder / f"a.{ending}" for ending in ("aiff", "caf", "au")]
    for path in plain:
        soundfile.write(path, sweep(3), RATE)
    return [write_media(folder / f"a.{ending}", sweep(3), fields={"a": "b"}) for ending in endings] + plain


@pytest.mark.parametrize("kind", range(8))
@given(st.lists(st.tuples(st.integers(-900, 900), st.binary(max_size=8)), max_size=6), st.floats(0.1, 2))
def test_any_damage_gives_sound_or_a_named_error(samples, tmp_path_factory, kind, changes, share):
    content = bytearray(samples[kind].read_bytes())
    for at, junk in changes:
        content[at % len(content) : at % len(content) + len(junk)] = junk
    (path := tmp_path_factory.getbasetemp() / "damaged").write_bytes(content[: int(share * len(content))])
    with contextlib.suppress(InputError):
        assert all(np.isfinite(each.samples).all() for each in read_excerpts(describe(path)))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{}\n#EXT-X-ENDLIST\n"),
        ("a.mp4", "ffconcat version 1.0\nfile other.aac\n"),
    ],
)
def test_a_playlist_pulls_in_no_other_file(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(text.format(write_media(tmp_path / "other.aac", sweep(3))))
    with pytest.raises(InputError, match="not a readable sound file"):
        describe(tmp_path / name)


@pytest.mark.parametrize("ending", ["wav", "flac", "opus"])
def test_ffmpeg_is_loaded_only_when_needed(tmp_path, ending):
    path = write_media(tmp_path / f"a.{ending}", sweep(3), codec="pcm_s16le" if ending == "wav" else None)
    script = (
        "import sys, pathlib; from geoat_edge.audio.sound_files import read_clip;"
        "read_clip(pathlib.Path(sys.argv[1])); sys.exit('av' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 0


def level_db(samples):
    return 20 * np.log10(samples.std())


SOUND = sweep(12)
HISS = np.random.default_rng(0).normal(0, 1e-4, len(SOUND))


@pytest.mark.parametrize("ending", ["wav", "mov"])
@pytest.mark.parametrize(
    "columns",
    [(SOUND, -SOUND), (SOUND, np.roll(SOUND, 16)), (HISS, SOUND), (*[0 * SOUND] * 6, SOUND, HISS)],
    ids=["inverted", "spaced", "right only", "one of eight"],
)
def test_channels_give_the_level_of_one_live_microphone(tmp_path, columns, ending):
    path = write_media(tmp_path / f"a.{ending}", np.stack(columns, 1), codec="pcm_s16le")
    levels = [level_db(window) for window in read_windows(describe(path))]
    assert levels == pytest.approx([level_db(SOUND)] * 2, abs=0.05)


def test_a_channel_can_be_chosen_and_a_missing_one_is_named(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.stack([HISS, SOUND], 1), RATE, "FLOAT")
    assert level_db(next(read_windows(describe(path), channel=1))) == pytest.approx(-80, abs=0.1)
    with pytest.raises(InputError, match="only 2 channels"):
        next(read_windows(describe(path), channel=3))


@pytest.mark.parametrize("ending", ["flac", "mkv"])
def test_the_channel_is_steady_and_the_same_wherever_reading_starts(tmp_path, ending):
    left, right = 0.05 * sweep(60), sweep(60)
    left[20 * RATE : 30 * RATE] *= 40  # a knock on the quieter microphone
    right[40 * RATE : 50 * RATE] = 0
    recording = describe(write_media(tmp_path / f"a.{ending}", np.stack([left, right], 1), codec="flac"))
    windows = list(read_windows(recording))
    assert [round(level_db(window) - level_db(SOUND)) for window in windows] == [0, 0, 0, 0, -26, 0]
    for first, window in enumerate(windows):
        assert (next(read_windows(recording, first)) == window).all()
