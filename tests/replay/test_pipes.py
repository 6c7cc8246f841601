import contextlib
import json
import os
import signal
import subprocess

import numpy as np
import pytest

from tests.support.media import write_media
from tests.support.processes import BIN, assert_one_line_error, json_lines, wait_until
from tests.support.tiny_bundle import LOW_HZ, tone

SECOND = 32000  # bytes


def streamed(path, size=0xFFFFFFFF):
    content = path.read_bytes()
    return content[:40] + size.to_bytes(4, "little") + content[44:]


@contextlib.contextmanager
def listening(model, *flags):
    command = [BIN / "geoat-edge", "replay", "-", "--model", model, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_records_come_out_as_the_sound_comes_in(wav, tiny_model, size):
    content = streamed(wav("a.wav", 23), size)
    with listening(tiny_model, "--start", "2027-01-02T08:00:00Z") as process:
        process.stdin.write(content[: 11 * SECOND])
        process.stdin.flush()
        records = [json.loads(process.stdout.readline())]
        records += map(json.loads, process.communicate(content[11 * SECOND :], timeout=60)[0].splitlines())
    assert [(r["start"][14:19], r["duration_s"], r["file"], r["tags"][0]["label"]) for r in records] == [
        ("00:00", 10, "-", "Low"),
        ("00:10", 10, "-", "Low"),
        ("00:20", 3, "-", "Low"),
    ]
    assert process.returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["flac", "opus", "mp3", "webm", "ts", "nut"])
def test_what_ffmpeg_pipes_is_tagged_on_its_live_channel(replay, tmp_path, ending):
    sound = np.stack([np.zeros(15 * 16000), tone(LOW_HZ, 15)], 1)
    path = write_media(tmp_path / f"a.{ending}", sound, video=ending in ("webm", "ts"))
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as source:
        records = json_lines(replay("-", stdin=source.stdout))
    assert [record["duration_s"] for record in records] == pytest.approx([10, 5], abs=0.2)
    assert [record["level"]["LZeq"] for record in records] == pytest.approx([-13.5] * 2, abs=1)


def test_ctrl_c_ends_a_pipe_and_keeps_its_output(wav, tiny_model, tmp_path):
    with listening(tiny_model, "--output", tmp_path / "out.jsonl") as process:
        process.stdin.write(streamed(wav("a.wav", 29)))  # returns when all but the pipe's buffer is read
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        wait_until(lambda: process.poll() is not None)
    assert process.returncode == 0 and len((tmp_path / "out.jsonl").read_text().splitlines()) >= 2


def test_a_named_pipe_is_read_too(replay, wav, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    with subprocess.Popen(["cp", wav("a.wav", 3), fifo]):
        assert [record["duration_s"] for record in json_lines(replay(fifo))] == [3]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "others", "cause", "exit_code"),
    [("", [], "is empty", 1), ("no sound" * 999, [], "has a header", 1), ("", ["a.wav"], "only input", 2)],
    ids=["empty", "text", "with a file"],
)
def test_a_bad_pipe_gets_one_line(replay, text, others, cause, exit_code):
    assert_one_line_error(replay("-", *others, input=text), cause, exit_code)
