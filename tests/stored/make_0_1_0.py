"""Wrote the folder `0.1.0`, which is never written again. It runs only in a checkout of commit c9c367f:

PYTHONPATH=.:edge:train:export python PATH/TO/make_0_1_0.py OUT
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import soundfile

from tests.support.daemon import Daemon
from tests.support.microphone import file_microphone
from tests.support.overpass import Overpass
from tests.support.processes import edge, free_port, json_lines, wait_until
from tests.support.tiny_bundle import HIGH_HZ, LOW_HZ, make_tiny_bundle, tone
from tests.support.tiny_map import write_places

# The replay is stopped, as by a power cut, when it is about to keep its third window.
CUT_REPLAY = """
import os
from geoat_edge.cli.main import main
from geoat_edge.outputs.journal import Journal
append = Journal.append
Journal.append = lambda self, record: os._exit(9) if record.offset_s == 20 else append(self, record)
main()
"""


def rows(database, query):
    with tempfile.TemporaryDirectory() as folder:  # reading would fold the log into the file
        for path in database.parent.glob(f"{database.name}*"):
            shutil.copy(path, folder)
        with closing(sqlite3.connect(Path(folder, database.name))) as connection:
            return connection.execute(query).fetchall()


def queue(database):
    return [[topic, text.decode()] for topic, text in rows(database, "SELECT topic, payload FROM messages")]


def models_and_maps(scratch):
    for name in ("earlier", "later"):
        edge(
            "model",
            "install",
            make_tiny_bundle(scratch / name, name).folder,
            "--state-dir=installed",
            check=True,
        )
    write_places(scratch / "town.osm", {(45.0, -30.0): ["railway=tram", "amenity=café"]})
    edge("map", "build", scratch / "town.osm", "--out=town.geoatmap", check=True)
    with Overpass(anywhere={"railway": "tram"}) as server:
        edge(
            "context",
            "--position=45.005,-30.005",
            f"--overpass={server.url}",
            "--state-dir=tiles",
            check=True,
        )


def calibration(scratch):
    microphone = file_microphone(scratch, tone(1000, 20, 44100, 0.1))
    edge("calibrate", "--device=filemic", "--state-dir=calibrated", env=microphone, check=True)


def outboxes(scratch):
    offline = ["--model=bundle", f"--mqtt=127.0.0.1:{free_port()}", "--position=45,-30", "--overpass=off"]
    with Daemon(
        scratch, *offline, "--device=filemic", env=file_microphone(scratch, tone(LOW_HZ, 60, 44100))
    ) as node:
        wait_until(lambda: node.metrics()["windows_total"] >= 4)
    Path("outbox").mkdir()
    for path in node.state_dir.glob("outbox.sqlite*"):
        shutil.copy(path, "outbox")
    edge("replay", "tones.flac", *offline, "--node=pole-17", "--state-dir=replay-outbox")
    (replays,) = Path("replay-outbox").rglob("*.sqlite")
    return {"outbox": queue(Path("outbox/outbox.sqlite")), "replay-outbox": queue(replays)}


def half_done_replay():
    from geoat_edge.replay.job import SHAPING_SETTINGS
    from geoat_edge.settings import ReplaySettings

    flags = ["replay", "tones.flac", "--model=bundle", "--node=pole-17", "--start=2024-06-12T05:30:00Z"]
    subprocess.run([sys.executable, "-c", CUT_REPLAY, *flags, "--output=out.jsonl"])

    return {
        "records": json_lines(edge(*flags)),
        "recording": str(Path("tones.flac").resolve()),
        "settings": ReplaySettings(node="pole-17").model_dump_json(include=SHAPING_SETTINGS),
    }


def run(scratch):
    from tests.support.tiny_training import make_tiny_run

    trained = make_tiny_run(scratch, "panns", "late", out=Path("run").absolute())
    return {"run": trained.scores(trained.clips("test")).round(6).tolist()}


def half_done_run(scratch):
    from geoat_train.training import Learner

    from tests.support.tiny_training import make_tiny_run

    def stop_in_the_third_epoch(learner):
        if learner.current_epoch == 2:
            raise InterruptedError

    with patch.object(Learner, "on_validation_start", stop_in_the_third_epoch), suppress(InterruptedError):
        out = Path("half-done-run").absolute()
        make_tiny_run(scratch, "panns", "audio", out=out, frozen=True, checkpoint_every=0)


if __name__ == "__main__":
    work = Path(tempfile.gettempdir(), "geoat-0.1.0")
    (work / "stored").mkdir(parents=True)
    os.chdir(work / "stored")
    make_tiny_bundle(Path("bundle"))
    time = np.arange(20 * 8000) / 8000
    tones = np.concatenate([0.3 * np.sin(2 * np.pi * hz * time) for hz in (LOW_HZ, HIGH_HZ)])
    soundfile.write("tones.flac", tones, 8000, "PCM_S8")
    os.utime("tones.flac", ns=(0, 0))
    models_and_maps(work)
    calibration(work)
    half_done_run(work)
    expected = half_done_replay() | outboxes(work) | run(work)
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    shutil.copytree(".", sys.argv[1])
    shutil.rmtree(work)
