"""Whole daemons through faults. Windows take 10 s of real time, so each test injects several at once."""

import shutil
import subprocess
import time
from pathlib import Path

import pytest
import soundfile

from tests.support.broker import Mosquitto
from tests.support.daemon import Daemon
from tests.support.gpsd import Gpsd
from tests.support.microphone import RATE, VirtualMicrophone, file_microphone
from tests.support.overpass import Overpass
from tests.support.processes import assert_one_line_error, edge, wait_until
from tests.support.shared import REPOSITORY
from tests.support.tiny_bundle import LOW_HZ, tone

RECOVERY_S = 30


@pytest.fixture
def hum(tmp_path):
    soundfile.write(tmp_path / "hum.wav", tone(LOW_HZ, 120, RATE), RATE)
    return tmp_path / "hum.wav"


@pytest.fixture
def rig(tmp_path, tiny_model):
    with (
        Mosquitto(tmp_path / "broker") as broker,
        Gpsd() as gpsd,
        VirtualMicrophone() as microphone,
        Overpass(anywhere={"railway": "tram"}) as overpass,
    ):
        gpsd.emit(45.01, -30.01)
        flags = (
            f"--model={tiny_model}",
            "--device=testmic",
            f"--gpsd={gpsd.address}",
            f"--overpass={overpass.url}",
        )
        yield Daemon(tmp_path, *flags, *broker.flags, env=microphone.env), broker, gpsd, microphone, overpass


def wait_for_recovery(daemon):
    def is_whole():
        metrics = daemon.metrics()
        return metrics["broker_connected"] and metrics.get("fix_age_seconds", 99) < 2 and is_listening()

    def is_listening():
        return [notice for notice in daemon.notices if notice.startswith("STATUS=")][-1] == "STATUS=tagging"

    wait_until(is_whole, RECOVERY_S, "microphone, GPS and broker to recover")


def assert_every_record_arrived(subscriber, at_least):
    def numbers():
        return sorted({int(record_id.split("/")[-1]) for record_id in subscriber.ids()})

    wait_until(lambda: len(numbers()) >= at_least)
    assert numbers() == list(range(len(numbers())))


@pytest.mark.slow
def test_everything_absent_at_boot_is_taken_up_when_it_appears(rig, hum):
    daemon, broker, gpsd, microphone, overpass = rig
    subscriber = broker.subscribe()
    for remove in (broker.stop, gpsd.stop, microphone.unplug, overpass.stop):
        remove()
    with daemon:
        wait_until(lambda: daemon.metrics()["faults"] >= 3 and "WATCHDOG=1" in daemon.notices)
        microphone.plug()
        microphone.play(hum)
        wait_until(lambda: daemon.metrics()["windows_total"], RECOVERY_S)
        for restore in (overpass.start, gpsd.start, broker.start):
            restore()
        wait_for_recovery(daemon)
        wait_until(lambda: "fresh" in [record["context"] for record in subscriber.json()], 60)
        assert_every_record_arrived(subscriber, daemon.metrics()["windows_total"])
    offline = min(subscriber.json(), key=lambda record: record["start"])
    assert (offline["position"], offline["context"], offline["tags"][0]["label"]) == (None, "none", "Low")


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["vanish", "hang"])
def test_everything_fails_at_once_and_comes_back(rig, hum, fault):
    daemon, broker, gpsd, microphone, overpass = rig
    breaks, mends = {
        "vanish": (
            (broker.stop, gpsd.stop, overpass.stop, microphone.unplug),
            (microphone.plug, gpsd.start, broker.start),
        ),
        "hang": (
            (broker.hang, gpsd.hang, overpass.hang, microphone.hang),
            (broker.resume, gpsd.resume, microphone.resume),
        ),
    }[fault]
    subscriber = broker.subscribe()
    microphone.play(hum)
    with daemon:
        subscriber.wait_for(1)
        time.sleep(2)  # so that the fault cuts a window short
        for step in breaks:
            step()
        wait_until(lambda: daemon.metrics()["audio_gaps_total"] and daemon.metrics()["fix_age_seconds"] > 6)
        fed = daemon.notices.count("WATCHDOG=1")
        wait_until(lambda: daemon.notices.count("WATCHDOG=1") > fed)
        for step in mends:
            step()
        if fault == "vanish":
            microphone.play(hum)
        wait_for_recovery(daemon)
        after = wait_until(lambda: [record for record in subscriber.json() if "gap" in record["flags"]])[0]
        assert_every_record_arrived(subscriber, daemon.metrics()["windows_total"])
        assert daemon.metrics()["audio_gaps_total"] == 1

        for step in (broker.hang, gpsd.hang, microphone.hang):
            step()
        capture = daemon.process.children()
        daemon.terminate()  # none of the three ever answers, so a stop that waited for one would not end
        assert not any(process.is_running() for process in capture)

    records = subscriber.json()
    assert (after["duration_s"], after["context"]) == (10, "fresh")  # the cached tile outlives its server
    assert len({record["id"] for record in records if record["duration_s"] < 10}) == 1
    assert subscriber.json("events")[0]["end"] < after["start"]


@pytest.mark.slow
def test_a_full_disk_at_boot_stops_neither_the_map_nor_publishing(tmp_path, tiny_model, hum):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    (tmp_path / "state").mkdir()
    fill = 'mount -t tmpfs -o size=4m card "$0" && { cat /dev/zero >"$0/junk"; exec "$@"; }'
    wrapper = "unshare", "--map-root-user", "--mount", "sh", "-c", fill, tmp_path / "state"
    with Mosquitto(tmp_path / "broker") as broker, VirtualMicrophone() as microphone:
        subscriber = broker.subscribe()
        microphone.play(hum)
        flags = f"--model={tiny_model}", "--device=testmic", "--position=45,-30", *broker.flags
        town = f"--map={REPOSITORY / 'examples/town.osm'}"
        with Daemon(tmp_path, *flags, town, env=microphone.env, wrapper=wrapper) as daemon:
            assert subscriber.wait_for(1)[0]["context"] == "fresh"
            assert daemon.metrics()["outbox_durable"] == 0
            Path(f"/proc/{daemon.process.pid}/root{daemon.state_dir}/junk").unlink()
            wait_until(lambda: daemon.metrics()["outbox_durable"], RECOVERY_S)


@pytest.mark.slow
def test_a_damaged_calibration_costs_only_the_unit(tmp_path, tiny_model):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/calibration.json").write_bytes(bytes(100))
    env = file_microphone(tmp_path, tone(LOW_HZ, 10, RATE))
    with Daemon(
        tmp_path, "--device=filemic", "--position=45,-30", f"--model={tiny_model}", env=env
    ) as daemon:
        wait_until(lambda: "calibrate again" in daemon.log and daemon.records)
    assert (daemon.records[0]["tags"][0]["label"], daemon.records[0]["level"]["unit"]) == ("Low", "dBFS")


def test_a_log_on_a_full_disk_stops_neither_tagging_nor_publishing(tmp_path, tiny_model):
    env = file_microphone(tmp_path, tone(LOW_HZ, 10, RATE))
    wrapper = "sh", "-c", 'exec "$@" 2>/dev/full', "sh"
    with Mosquitto(tmp_path / "broker") as broker:
        subscriber = broker.subscribe()
        flags = "--device=filemic", "--position=45,-30", f"--model={tiny_model}", *broker.flags
        with Daemon(tmp_path, *flags, env=env, wrapper=wrapper):
            assert subscriber.wait_for(1)


@pytest.mark.slow
def test_health_takes_back_a_broker_fault_as_soon_as_it_is_connected(tmp_path, tiny_model):
    with Mosquitto(tmp_path / "broker") as broker:
        subscriber = broker.subscribe()
        broker.stop()
        flags = "--device=unplugged", "--position=45,-30", f"--model={tiny_model}", *broker.flags
        with Daemon(tmp_path, *flags) as daemon:
            wait_until(lambda: "cannot connect" in daemon.log and "no free microphone" in daemon.log)
            broker.start()
            connected = wait_until(
                lambda: [health for health in subscriber.json("health") if health["delivery"]["connected"]],
                50,
            )
    assert connected[0]["delivery"]["faults"] == []


def test_a_thread_that_dies_ends_the_daemon_so_that_it_is_restarted(tmp_path, tiny_model):
    (tmp_path / "sitecustomize.py").write_text(
        "from geoat_edge.mqtt.outbox import Outbox\nOutbox._serve_disk = lambda self: 1 / 0\n"
    )
    flags = "--device=unplugged", "--position=45,-30", f"--model={tiny_model}"
    with Mosquitto(tmp_path / "broker") as broker:
        result = edge("run", *flags, *broker.flags, env={"PYTHONPATH": str(tmp_path)}, timeout=120)
    assert result.returncode == 1 and "error: the outbox thread failed" in result.stderr


@pytest.mark.slow
def test_a_service_listens_through_a_damaged_map_and_takes_up_a_good_one(tmp_path, tiny_model):
    town = tmp_path / "town.osm"
    town.write_bytes(bytes(5000))
    flags = "--device=filemic", "--position=45,-30", f"--model={tiny_model}", f"--map={town}"
    assert_one_line_error(edge("run", *flags), "town.osm")
    with Daemon(tmp_path, *flags, env=file_microphone(tmp_path, tone(LOW_HZ, 10, RATE))) as daemon:
        assert wait_until(lambda: daemon.records)[0]["context"] == "none"
        assert "town.osm" in daemon.log
        shutil.copy(REPOSITORY / "examples/town.osm", town)
        wait_until(lambda: daemon.records[-1]["context"] == "fresh", 60)


@pytest.mark.slow
def test_a_microphone_that_stays_dead_is_opened_again(tmp_path, tiny_model):
    flags = "--device=filemic", "--position=45,-30", f"--model={tiny_model}"
    with Daemon(tmp_path, *flags, env=file_microphone(tmp_path, [0] * RATE)) as daemon:
        wait_until(lambda: daemon.log.count("listening to 'filemic'") > 1, 60)
