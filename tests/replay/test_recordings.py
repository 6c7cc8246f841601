import csv
import os

import numpy as np
import pytest
import soundfile

from geoat_edge.audio.sound_files import describe, read_windows
from geoat_edge.sources.folders import find_files
from tests.support.media import write_media
from tests.support.processes import assert_one_line_error, json_lines
from tests.support.shared import shared
from tests.support.tiny_bundle import HIGH_HZ, LOW_HZ, tone


def heard(record):
    return [tag["label"] for tag in record["tags"]]


def test_a_recording_becomes_one_record_a_window(replay, tmp_path):
    path = tmp_path / "tones.wav"
    soundfile.write(path, np.concatenate([tone(LOW_HZ, 10), np.zeros(160_000), tone(HIGH_HZ, 4.5)]), 16000)
    records = json_lines(replay(path, "--node", "desk"))
    assert [(r["offset_s"], r["duration_s"], heard(r), r["flags"]) for r in records] == [
        (0, 10, ["Low"], []),
        (10, 10, [], ["dead"]),
        (20, 4.5, ["High"], []),
    ]
    first = records[0]
    assert (first["start"], first["position"], first["context"]) == (None, None, "none")
    assert first["level"]["LZeq"] == pytest.approx(20 * np.log10(0.3) - 3.01, abs=0.1)
    assert first["id"].startswith("desk/") and "scores" not in first


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seconds", "durations"), [(10.9, [10]), (11, [10, 1]), (0.25, [0.25]), (20, [10, 10])]
)
def test_a_tail_counts_from_one_second_and_a_short_file_always(replay, wav, seconds, durations):
    assert [record["duration_s"] for record in json_lines(replay(wav("a.wav", seconds)))] == durations


@pytest.mark.slow
def test_rate_channels_and_format_barely_change_the_scores(replay, wav, tmp_path):
    wav("a.wav", 10)
    wav("b.flac", 10, 44100)
    wav("deeper/c.WAV", 10, 192_000, subtype="FLOAT")
    wav("d.aiff", 10, 22050)
    wav("e.mp3", 10, 48000)
    wav("f.wav", 10, 8000, subtype="GSM610")
    soundfile.write(tmp_path / "g.wav", np.repeat(tone(LOW_HZ, 10)[:, None], 6, axis=1), 16000)
    (tmp_path / "notes.txt").write_text("not sound")
    (tmp_path / "._a.wav").write_bytes(b"left by a Mac")
    scores = [
        record["scores"]["Low"] for record in json_lines(replay(tmp_path, tmp_path / "a.wav", "--scores"))
    ]
    assert scores == pytest.approx([scores[0]] * 7, abs=0.02)


def test_every_real_recorder_file_replays_whole(replay):
    folders = [shared("fixtures/audio"), shared("fixtures/audio-restricted")]
    records = json_lines(replay(*folders, "--timezone", "UTC"))
    for folder in folders:
        for row in csv.DictReader((folder / "INDEX.tsv").read_text().splitlines(), delimiter="\t"):
            seconds = int(row["frames"]) / int(row["rate"])
            expected = seconds if seconds < 10 or seconds % 10 >= 1 else seconds // 10 * 10
            tagged = sum(r["duration_s"] for r in records if r["file"] == str(folder / row["file"]))
            assert tagged == pytest.approx(expected, abs=1e-5), row["file"]


def test_a_name_that_is_not_utf8_is_still_tagged(replay, wav, tmp_path):
    wav("a.wav", 1).rename(tmp_path / os.fsdecode(b"caf\xe9.wav"))
    assert json_lines(replay(tmp_path))[0]["file"].endswith("caf\\xe9.wav")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.wav", None, "no such file"),
        ("a.wav", b"", "is empty"),
        ("a.raw", b"x" * 99, "not a readable sound"),
    ],
)
def test_a_bad_file_gets_one_line(replay, tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert_one_line_error(replay(tmp_path / name), cause)


def test_bad_files_are_named_and_cost_no_other(replay, wav, tmp_path):
    (tmp_path / "a.wav").write_text("<html>")
    soundfile.write(tmp_path / "b.wav", np.full(16000, np.nan), 16000, "FLOAT")
    wav("c.wav", 5)
    result = replay(tmp_path)
    assert (result.returncode, len(result.stdout.splitlines())) == (1, 1)
    for text in ("a.wav: not a readable", "b.wav: it is damaged", "2 inputs had a defect"):
        assert text in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cut.wav", "cut.flac"])
def test_a_truncated_recording_yields_what_it_holds(replay, wav, name):
    path = wav(name, 300)
    os.truncate(path, path.stat().st_size * 45 // 100)
    result = replay(path)
    assert_one_line_error(result, name)
    result.returncode = 0
    assert sum(record["duration_s"] for record in json_lines(result)) == pytest.approx(135, abs=1.5)


def test_a_recording_whose_header_was_never_finished_is_read(replay, wav):
    path = wav("power-cut.wav", 20)
    with path.open("r+b") as file:
        file.seek(40)
        file.write(bytes(4))
    result = replay(path)
    assert_one_line_error(result, "never finished")
    assert len(result.stdout.splitlines()) == 2


@pytest.mark.parametrize("ending", ["aiff", "au", "w64", "ogg"])
def test_other_formats_that_are_cut_short_are_named_too(wav, ending):
    path = wav(f"a.{ending}", 20)
    assert describe(path).defect is None
    os.truncate(path, path.stat().st_size * 3 // 4)
    assert "cut short" in describe(path).defect


def test_a_low_bitrate_mp3_reads_as_it_does_in_one_go(tmp_path, capfd):
    path, noise = tmp_path / "a.mp3", np.random.default_rng(0).normal(0, 0.1, 12 * 16000)
    soundfile.write(path, noise, 16000, compression_level=0.9, bitrate_mode="VARIABLE")
    recording = describe(path)
    assert np.abs(np.concatenate(list(read_windows(recording))) - soundfile.read(path)[0]).max() < 1e-5
    assert (recording.defect, capfd.readouterr().err) == (None, "")


def test_an_mp3_that_states_no_length_is_whole(replay, wav):
    path = wav("a.mp3", 15, 44100, compression_level=0.7, bitrate_mode="CONSTANT")
    content = path.read_bytes()
    path.write_bytes(content[content.index(content[:2], 100) :] + b"TAG".ljust(128))
    assert sum(record["duration_s"] for record in json_lines(replay(path))) == pytest.approx(15, abs=0.1)


def test_joined_mp3s_are_read_whole(wav):
    path = wav("a.mp3", 5)
    path.write_bytes(path.read_bytes() * 2)
    assert sum(map(len, read_windows(describe(path)))) / 16000 == pytest.approx(10, abs=0.2)


def test_a_folders_numbered_files_come_in_the_order_of_their_numbers(tmp_path):
    names = ["day2/5E90FFFF.WAV", "day2/5E9A0000.WAV", "day10/rec2.wav", "day10/rec10.wav"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_files([tmp_path], pytest.fail) == [tmp_path / name for name in names]


def test_a_phones_recording_in_a_folder_is_named_and_its_name_stays_text(replay, wav, tmp_path):
    wav("a.wav", 1)
    (tmp_path / "b\x1b[2J\n.m4a").write_bytes(b"\0\0\0 ftypM4A ".ljust(999, b"\0"))
    result = replay(tmp_path)
    assert result.returncode == 1 and "b [2J .m4a: not a readable sound file" in result.stderr


@pytest.mark.parametrize("stated", [0, 0xFFFFFFFF, 36_000 * 384_000 % 2**32])
def test_ten_hours_in_a_plain_wav_are_read_past_its_4_gb_limit(wav, stated):
    path = wav("a.wav", 1, 192_000)
    with path.open("r+b") as file:  # a sparse file, whose last second is a copy of its first
        file.seek(40)
        file.write(stated.to_bytes(4, "little"))
        second = file.read()
        file.seek(44 + 35_999 * len(second))
        file.write(second)
    recording = describe(path)
    assert recording.duration_s == 36_000 and "4 GB" in recording.defect
    (last,) = read_windows(recording, 3599)
    assert (last[-192_000:] * 32768 == np.frombuffer(second, "<i2")).all()


def test_a_folders_videos_and_unfinished_files_are_tagged_and_unknown_ones_named(replay, wav, tmp_path):
    wav("card/a.flac", 2).rename(tmp_path / "card/data")
    write_media(tmp_path / "card/b.MP4", tone(LOW_HZ, 3), video=True)
    (tmp_path / "card/CONFIG.TXT").write_text("gain: medium")
    (tmp_path / "card/FILE0001.CHK").write_bytes(bytes(999))
    result = replay(tmp_path / "card")
    assert [(r["file"][-4:], heard(r)) for r in json_lines(result)] == [(".MP4", ["Low"]), ("data", ["Low"])]
    assert "FILE0001.CHK" in result.stderr and "CONFIG" not in result.stderr


def test_a_chosen_channel_is_the_one_that_is_measured_and_flagged(replay, tmp_path):
    sound = tone(LOW_HZ, 2)
    soundfile.write(path := tmp_path / "a.wav", np.stack([np.clip(9 * sound, -1, 1), sound], 1), 16000)
    (left,), (right,) = json_lines(replay(path)), json_lines(replay(path, "--channel", 2))
    assert (left["flags"], right["flags"]) == (["clipped"], []) and left["id"] != right["id"]
    assert_one_line_error(replay(path, "--channel", 3), "only 2 channels")


@pytest.mark.parametrize("flag", [(), ("--track",)])
def test_an_escape_in_a_missing_files_name_stays_text(replay, wav, flag):
    result = replay(wav("20240612T053000Z.wav", 1), *flag, "gone\x1b[2J.wav")
    assert "gone [2J.wav" in result.stderr and "\x1b" not in result.stderr
