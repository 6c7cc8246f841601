"""What release 0.1.0 stored opens, whole. `make_0_1_0.py` wrote the files; never change them."""

import hashlib
import json
import os
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime, timezone
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from tests.support.broker import Mosquitto
from tests.support.daemon import Daemon
from tests.support.microphone import file_microphone
from tests.support.processes import edge, free_port, json_lines, wait_until
from tests.support.tiny_bundle import tone

STORED = Path(__file__).with_name("0.1.0")
EXPECTED = json.loads((STORED / "expected.json").read_text())
REPLAY = ["replay", "tones.flac", "--model=bundle", "--node=pole-17", "--start=2024-06-12T05:30:00Z"]
NODE = ["--model=bundle", "--position=45,-30"]


@pytest.fixture(autouse=True)
def among_the_stored_files(tmp_path, monkeypatch):
    # With today's dates, or the tiles would expire.
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored", copy_function=shutil.copyfile))
    os.utime("tones.flac", ns=(0, 0))


def heard(records):
    return [(record["model"], record["start"], record["tags"]) for record in records]


def undelivered(queue, subscriber):
    received = [(message.topic, message.payload.decode()) for message in list(subscriber.messages)]
    return [message for message in map(tuple, queue) if message not in received]


def test_a_bundle_keeps_its_id_and_its_scores():
    assert heard(json_lines(edge(*REPLAY))) == heard(EXPECTED["records"])


def test_installed_models_stay_installed_and_roll_back_to_the_starter():
    state = "--state-dir=installed"
    assert json_lines(edge("model", "info", "--json", state))[0]["model"] == "later-0b8f09bd"
    assert "earlier-b7a9f7dc" in edge("model", "rollback", state).stderr
    assert "went back to the starter" in edge("model", "rollback", state).stderr


def test_a_pack_gives_its_tags():
    result = edge("context", "--position=45,-30", "--map=town.geoatmap")
    assert result.stdout.splitlines() == ["amenity=café", "railway=tram"], result.stderr


def test_tiles_answer_while_their_server_is_down():
    down = f"--overpass=http://127.0.0.1:{free_port()}/api/interpreter"
    result = edge("context", "--position=45.005,-30.005", down, "--state-dir=tiles")
    assert result.stdout.splitlines() == ["railway=tram"], result.stderr


def test_a_calibration_still_makes_its_calibrator_read_94_db(tmp_path):
    shutil.move("calibrated", tmp_path / "state")
    microphone = file_microphone(tmp_path, tone(1000, 60, 44100, 0.1))
    with Daemon(tmp_path, *NODE, "--device=filemic", env=microphone) as node:
        level = wait_until(lambda: node.records, 120)[0]["level"]
    assert (level["unit"], level["LAeq"]) == ("dB SPL", pytest.approx(94, abs=0.05))


@pytest.mark.slow
def test_the_queue_of_a_killed_daemon_is_delivered_unchanged(tmp_path):
    shutil.move("outbox", tmp_path / "state")
    with Mosquitto(tmp_path / "broker") as broker:
        subscriber = broker.subscribe()
        with Daemon(tmp_path, *NODE, *broker.flags, "--device=unplugged"):
            wait_until(lambda: not undelivered(EXPECTED["outbox"], subscriber), 120)


@pytest.mark.slow
def test_the_queue_that_a_replay_left_goes_out_with_the_next(tmp_path):
    with Mosquitto(tmp_path / "broker") as broker:
        subscriber = broker.subscribe()
        json_lines(edge(*REPLAY, *broker.flags, "--state-dir=replay-outbox"))
        wait_until(lambda: not undelivered(EXPECTED["replay-outbox"], subscriber))


def fingerprint_in_0_1_0(recording):
    def digest(*parts):
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

    start = datetime(2024, 6, 12, 5, 30, tzinfo=timezone.utc)
    key = digest(("tiny-9639a198", EXPECTED["settings"]), recording, 0, 320000, start)
    return digest(key, "tones.flac")


def test_a_half_done_replay_resumes(monkeypatch):
    monkeypatch.delenv("GEOAT_OVERPASS", raising=False)
    # A job's fingerprint covers the recording's path, so it is made again for this folder.
    with closing(sqlite3.connect("out.jsonl.partial")) as journal, journal:
        moved = journal.execute(
            "UPDATE job SET fingerprint = ? WHERE fingerprint = ?",
            [
                fingerprint_in_0_1_0(path)
                for path in (Path("tones.flac").resolve(), Path(EXPECTED["recording"]))
            ],
        )
        assert moved.rowcount == 1
    result = edge(*REPLAY, "--output=out.jsonl")
    assert result.returncode == 0 and "resuming after 2 of 4" in result.stderr, result.stderr
    records = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert heard(records) == heard(EXPECTED["records"])
    for record, stored in zip(records[:2], EXPECTED["records"], strict=False):
        assert record["id"] == stored["id"] and record["level"].items() >= stored["level"].items()


@pytest.mark.slow
def test_a_run_gives_its_clips_the_scores_that_it_did(tmp_path):
    from geoat_train.data.clips import moved
    from geoat_train.run import load_run
    from tests.support.tiny_training import make_tone_data

    run = load_run(Path("run"))
    clips = moved(run.clips("test"), make_tone_data(tmp_path / "tones") / "audio")
    assert all(clip.pairs and clip.labels for clip in clips)
    assert run.scores(clips) == pytest.approx(np.array(EXPECTED["run"]), abs=1e-3)


@pytest.mark.slow
def test_a_half_done_run_resumes_from_its_checkpoint(tmp_path):
    import torch

    from tests.support.tiny_training import make_tiny_run

    folder = Path("half-done-run")
    config = json.loads((folder / "run.json").read_text()) | {"weights": str(tmp_path / "panns-tiny")}
    (folder / "run.json").write_text(json.dumps(config))
    epochs = torch.load(folder / "checkpoint.ckpt", weights_only=True)["learner"][0]
    with patch("torch.manual_seed", lambda seed, real=torch.manual_seed: real(seed + bool(seed))):
        # Other random numbers than then, so a run that began again would not repeat those epochs.
        history = make_tiny_run(tmp_path, "panns", "audio", out=folder, frozen=True).metrics["history"]
    assert len(epochs) == 2 and history[:2] == epochs and len(history) == 3
