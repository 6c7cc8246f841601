import re
import time
from datetime import datetime

import numpy as np
import psutil
import pytest
import soundfile
import soxr

from tests.support.broker import PASSWORD, Mosquitto
from tests.support.daemon import Daemon
from tests.support.gpsd import Gpsd
from tests.support.microphone import RATE, VirtualMicrophone, file_microphone
from tests.support.processes import assert_one_line_error, edge, json_lines, wait_until
from tests.support.shared import REPOSITORY
from tests.support.tiny_bundle import HIGH_HZ, LOW_HZ, make_tiny_bundle, tone

EXAMPLES = REPOSITORY / "examples"


def seconds(record):
    return datetime.fromisoformat(record["start"].replace("Z", "+00:00")).timestamp()


@pytest.mark.slow
def test_a_played_siren_reaches_a_subscriber_with_its_tag_position_and_context(tmp_path):
    siren, rate = soundfile.read(EXAMPLES / "street.flac", frames=160_000)
    soundfile.write(tmp_path / "siren.wav", np.tile(siren, 12), rate)
    with (
        Mosquitto(tmp_path / "broker", tls=True, password=True) as broker,
        Gpsd() as gpsd,
        VirtualMicrophone() as microphone,
    ):
        subscriber = broker.subscribe()
        gpsd.emit(45.0, -30.0)
        microphone.play(tmp_path / "siren.wav")
        flags = "--device=testmic", f"--gpsd={gpsd.address}", f"--map={EXAMPLES / 'town.osm'}", *broker.flags
        with Daemon(tmp_path, *flags, env=microphone.env) as daemon:
            first, second = subscriber.wait_for(2)[:2]
            assert seconds(second) == pytest.approx(time.time() - 10, abs=2)
            assert daemon.metrics()["map_coverage_ratio"] == 1
            daemon.terminate()
        wait_until(lambda: subscriber.texts("status") == ["online", "offline"])

    assert (second["tags"][0]["label"], second["context"], second["flags"]) == ("Siren", "fresh", [])
    position = second["position"]
    assert (position["lat"], position["lon"], position["source"]) == (45, -30, "gps")
    assert seconds(second) - seconds(first) == pytest.approx(10, abs=0.5)
    assert "Siren" in [event["label"] for event in subscriber.json("events")]
    assert subscriber.json("health")[0]["backend"] == "cpu-int8"
    assert PASSWORD not in daemon.log + str(subscriber.messages)


@pytest.mark.slow
def test_live_and_replay_give_the_same_scores_for_the_same_samples(tmp_path):
    samples = soxr.resample(*soundfile.read(EXAMPLES / "street.flac", dtype="float32"), RATE)
    soundfile.write(tmp_path / "same.wav", samples, RATE, "FLOAT")
    flags = "--position=45,-30", f"--map={EXAMPLES / 'town.osm'}", "--scores"
    with Daemon(tmp_path, "--device=filemic", *flags, env=file_microphone(tmp_path, samples)) as daemon:
        wait_until(lambda: len(daemon.records) >= 3)
        wait_until(
            lambda: daemon.metrics()["dropped_windows_total"], what="the unpaced input to outrun the model"
        )
    replayed = json_lines(edge("replay", tmp_path / "same.wav", *flags))
    for field in ("scores", "tags", "level", "position", "context", "model"):
        assert [record[field] for record in daemon.records[:3]] == [record[field] for record in replayed]


@pytest.mark.slow
def test_an_installed_model_is_taken_up_without_losing_a_window(tmp_path):
    old, new = (make_tiny_bundle(tmp_path / name, name) for name in ("old", "new"))
    soundfile.write(tmp_path / "tone.wav", tone(HIGH_HZ, 90, RATE), RATE)
    edge("model", "install", old.folder, "--state-dir", tmp_path / "state", check=True)
    with VirtualMicrophone() as microphone:
        microphone.play(tmp_path / "tone.wav")
        with Daemon(tmp_path, "--device=testmic", "--position=45,-30", env=microphone.env) as daemon:
            wait_until(lambda: daemon.records, 60)
            edge("model", "install", new.folder, "--state-dir", daemon.state_dir, check=True)
            wait_until(lambda: daemon.records[-1]["model"] == new.id, 60)
    assert daemon.records[0]["model"] == old.id
    assert np.diff([seconds(record) for record in daemon.records]) == pytest.approx(10, abs=0.5)


@pytest.mark.slow
def test_no_audio_reaches_the_disk_or_the_wire(tmp_path, tiny_model):
    soundfile.write(tmp_path / "tone.wav", tone(LOW_HZ, 60, RATE), RATE)
    calls = "write,writev,pwrite64,pwritev,pwritev2,sendto,sendmsg,sendmmsg,sendfile,splice"
    strace = "strace", "--seccomp-bpf", "-ff", "-yy", "-e", calls, "-o", tmp_path / "trace"
    with Mosquitto(tmp_path / "broker") as broker, VirtualMicrophone() as microphone:
        subscriber = broker.subscribe()
        microphone.play(tmp_path / "tone.wav")
        flags = "--device=testmic", "--position=45,-30", f"--model={tiny_model}", *broker.flags
        env = microphone.env | {"PYTHONDONTWRITEBYTECODE": "1"}
        with Daemon(tmp_path, *flags, env=env, wrapper=strace) as daemon:
            assert subscriber.wait_for(1)[0]["tags"][0]["label"] == "Low"
            daemon.process.children()[0].terminate()
            daemon.process.wait(30)

    written = {}
    for trace in tmp_path.glob("trace.*"):
        for target, size in re.findall(
            r"^\w+\(\d+<(/[^<>]+|TCP|UDP|pipe).* = (\d+)$", trace.read_text(), re.M
        ):
            written[target] = written.get(target, 0) + int(size)
    assert written.pop("pipe") > 10 * RATE * 4  # the trace does see audio: from the capture process
    assert written.pop("TCP") < 5000  # 10 s of the leanest speech codec in common use would be more
    assert written.pop(str(tmp_path / "stderr")) < 1000
    written.pop("/dev/null", None)
    # Nothing else: no other file, and no name look-up by a library that wants to report home.
    assert written.pop(f"{daemon.state_dir}/unfinished.json") < 3000
    histograms = [written.pop(name) for name in list(written) if "/.hearing.json." in name]
    assert sum(histograms) < 2000  # how often each level was heard, which tells a deaf microphone
    assert written and all(name.startswith(f"{daemon.state_dir}/outbox") for name in written), written
    assert sum(written.values()) < 200_000
    for path in [daemon.state_dir, *daemon.state_dir.rglob("*")]:
        assert not path.stat().st_mode & 0o077


@pytest.mark.slow
def test_a_daemon_without_a_microphone_waits_feeds_the_watchdog_and_keeps_its_folder(tmp_path, tiny_model):
    flags = "--device=unplugged", "--position=45,-30", f"--model={tiny_model}"
    with Daemon(tmp_path, *flags) as daemon:
        wait_until(lambda: daemon.notices.count("WATCHDOG=1") > 3)
        assert daemon.log.count("no free microphone named 'unplugged'") == 1
        faults = {name for name in daemon.metrics() if name.startswith("fault/")}
        assert [name[:17] for name in faults - {"fault/clock.unsynced"}] == ["fault/microphone."]
        listening = [c.laddr.ip for c in daemon.process.net_connections() if c.status == psutil.CONN_LISTEN]
        assert listening == ["127.0.0.1"]
        assert_one_line_error(edge("run", *flags, "--state-dir", daemon.state_dir), "another geoat-edge")
        daemon.terminate()


def test_a_mistyped_metrics_host_gets_one_line(tiny_model):
    flags = "--device=unplugged", "--position=45,-30", f"--model={tiny_model}", "--metrics=127.0..1:9464"
    assert_one_line_error(edge("run", *flags), "not a host name")
