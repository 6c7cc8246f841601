import signal
import subprocess

import psutil
import pytest
import soundfile
from distributed import LocalCluster

from geoat_edge.model.loading import choose_bundle
from geoat_edge.replay import capacity
from geoat_edge.replay.workers import count_processes
from geoat_edge.settings import ReplaySettings
from geoat_edge.sources.recordings import read_sources
from tests.support.broker import Mosquitto
from tests.support.media import sweep, write_media
from tests.support.processes import BIN, assert_one_line_error, json_lines, wait_until
from tests.support.tiny_bundle import HIGH_HZ


@pytest.fixture
def archive(wav, tmp_path):
    wav("archive/long.flac", 305, 8000)
    wav("archive/lossy.ogg", 130, 8000)
    for number in range(8):
        wav(f"archive/short-{number}.wav", 2 + number, hz=HIGH_HZ)
    return tmp_path / "archive"


@pytest.mark.slow
def test_processes_and_a_cluster_give_the_same_records_in_the_same_order(replay, archive):
    alone = json_lines(replay(archive, "--scores", "--jobs", 1))
    assert len({record["id"] for record in alone}) == 31 + 13 + 8
    assert json_lines(replay(archive, "--scores", "--jobs", 3)) == alone
    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        assert json_lines(replay(archive, "--scores", "--scheduler", cluster.scheduler_address)) == alone


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_job_resumes_without_duplicates_and_leaves_no_worker(
    replay, wav, tiny_model, tmp_path, how
):
    path, output = wav("long.wav", 4000, 8000), tmp_path / "out.csv"
    journal = tmp_path / "out.csv.partial-wal"  # SQLite's log grows from the first record on
    job = psutil.Popen(
        [BIN / "geoat-edge", "replay", path, "--model", tiny_model, "--jobs=2", "--output", output]
    )
    wait_until(lambda: journal.exists() and journal.stat().st_size > 100_000)
    workers = job.children()
    job.send_signal(how)
    assert job.wait() != 0 and not output.exists()
    wait_until(lambda: all(not w.is_running() or w.status() == "zombie" for w in workers))

    assert "resuming" in replay(path, "--output", output).stderr
    json_lines(replay(path, "--output", tmp_path / "whole.csv"))
    assert output.read_bytes() == (tmp_path / "whole.csv").read_bytes()
    assert_one_line_error(replay(path, "--output", output), "exists", 2)


@pytest.mark.slow
def test_a_cluster_that_stops_midway_gets_one_line(wav, tiny_model):
    command = [BIN / "geoat-edge", "replay", wav("long.wav", 4000, 8000), "--model", tiny_model]
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        job = subprocess.Popen([*command, "--scheduler", cluster.scheduler_address], **pipes)
        assert job.stdout.readline()  # a full pipe now holds the job until the cluster has gone
    said = job.communicate(timeout=120)[1]
    assert job.returncode == 1 and "error: the Dask cluster at" in said and "Traceback" not in said


@pytest.mark.slow
def test_memory_does_not_grow_with_the_length_of_a_recording(wav, tiny_model):
    def peak_kb(path):
        command = ["/usr/bin/time", "-f", "%M", BIN / "geoat-edge", "replay", path, "--model", tiny_model]
        command.append("--jobs=1")
        return int(
            subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()[-1]
        )

    minute, longer = wav("minute.wav", 60, 192_000), wav("longer.wav", 1, 192_000, format="RF64")
    with soundfile.SoundFile(longer, "r+") as file:
        file.seek(0, soundfile.SEEK_END)
        for _ in range(15):
            file.write(soundfile.read(minute, dtype="int16")[0])
    assert peak_kb(longer) < 1.05 * peak_kb(minute)


@pytest.mark.slow
def test_replay_ends_when_the_broker_has_everything_or_says_what_is_queued(replay, wav, tmp_path):
    with Mosquitto(tmp_path / "broker") as broker:
        subscriber = broker.subscribe()
        broker.stop()
        assert_one_line_error(replay(wav("a.wav", 20), *broker.flags), "3 messages are still queued")
        broker.start()
        assert json_lines(replay(wav("b.wav", 10), *broker.flags)) == []
        assert sorted(record["file"][-5:] for record in subscriber.wait_for(3)) == ["a.wav", "a.wav", "b.wav"]
        assert sorted(event["duration_s"] for event in subscriber.wait_for(2, "events")) == [10, 20]


@pytest.mark.parametrize(("seconds", "workers"), [(60, 1), (600, 2)])
def test_a_long_job_uses_the_machine_and_a_short_one_a_single_process(
    wav, tiny_model, monkeypatch, seconds, workers
):
    monkeypatch.setattr(capacity, "usable_cores", lambda: 2)
    settings = ReplaySettings(model=tiny_model)
    sources = list(read_sources([wav("a.wav", seconds, 8000)], None, None, pytest.fail))
    assert count_processes(settings, choose_bundle(settings), sources) == workers


@pytest.mark.slow
def test_a_job_resumes_past_damage_and_still_names_it(replay, tmp_path):
    path, output = write_media(tmp_path / "a.opus", sweep(60)), tmp_path / "out.jsonl"
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 4] + content[len(content) * 3 // 4 :])
    (events := tmp_path / "events.jsonl").write_text("another job's")
    (tmp_path / "out.jsonl.partial").touch()  # with the line above, this stops the job just before its end
    assert_one_line_error(replay(path, "--output", output, "--events", events), "exists", 2)
    resumed = replay(path, "--output", output)
    assert_one_line_error(resumed, "damaged after 1")
    assert "resuming" in resumed.stderr and output.read_text() == replay(path).stdout
