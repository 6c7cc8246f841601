import json

import numpy as np
import pytest

from tests.support.broker import PASSWORD, Mosquitto
from tests.support.daemon import Daemon
from tests.support.gpsd import Gpsd
from tests.support.microphone import RATE, file_microphone, fixed_microphone
from tests.support.processes import edge, free_port, wait_until
from tests.support.shared import REPOSITORY
from tests.support.tiny_bundle import tone

pytestmark = pytest.mark.slow
NOISE = np.random.default_rng(0).standard_normal(60 * RATE, np.float32)


def findings(result):
    return {
        part: (verdict, text)
        for verdict, part, text in (line.split(None, 2) for line in result.stdout.splitlines())
    }


def test_a_healthy_node_passes(tmp_path, tiny_model):
    with Mosquitto(tmp_path / "broker", tls=True, password=True) as broker, Gpsd() as gpsd:
        gpsd.emit(45.0, -30.0)
        result = edge(
            *("doctor", "--device=filemic", f"--gpsd={gpsd.address}", f"--model={tiny_model}", *broker.flags),
            f"--map={REPOSITORY / 'examples/town.osm'}",
            env=file_microphone(tmp_path, tone(300, 5, RATE)),
        )
    verdicts = {part: verdict for part, (verdict, _) in findings(result).items() if part != "clock"}
    assert verdicts == dict.fromkeys(["microphone", "gps", "model", "map", "broker", "disk"], "ok"), (
        result.stdout
    )
    assert "45.000000,-30.000000" in findings(result)["gps"][1]
    assert result.returncode == 0 and PASSWORD not in result.stdout + result.stderr


def test_each_broken_part_is_named_with_its_cure(tmp_path):
    (tmp_path / "file").touch()
    result = edge(
        *(
            "doctor",
            "--device=filemic",
            f"--gpsd=127.0.0.1:{free_port()}",
            "--model=nowhere",
            "--map=nowhere.osm",
        ),
        *(f"--mqtt=mqtt://node:hunter2@127.0.0.1:{free_port()}", f"--state-dir={tmp_path / 'file/state'}"),
        env=file_microphone(tmp_path, np.zeros(5 * RATE)),
    )
    cures = {
        "microphone": "muted",
        "gps": "--position",
        "model": "nowhere",
        "map": "nowhere.osm",
        "broker": "127.0.0.1",
        "disk": "--state-dir",
    }
    for part, cure in cures.items():
        verdict, text = findings(result)[part]
        assert verdict == "FAIL" and cure in text
    assert result.returncode == 1 and "hunter2" not in result.stdout + result.stderr


def microphone_check(folder, model, env, *flags):
    node = ["--position=45,-30", f"--model={model}", f"--state-dir={folder / 'state'}"]
    return json.loads(edge("doctor", "--json", *node, *flags, env=env).stdout)["checks"][0]


def test_a_very_faint_microphone_is_doubted_before_anything_is_known(tmp_path, tiny_model):
    environment = file_microphone(tmp_path, NOISE[: 5 * RATE] / 30_000)
    check = microphone_check(tmp_path, tiny_model, environment, "--device=filemic")
    assert check["verdict"] == "warn" and "very faint" in check["text"]


@pytest.mark.parametrize(("channels", "live"), [(2, 2), (8, 6)])
def test_the_live_channel_of_a_device_with_fixed_channels_is_found(tmp_path, tiny_model, channels, live):
    frames = NOISE[: 5 * RATE * channels].reshape(-1, channels) / 10_000
    frames[:, live - 1] += tone(1000, 5, RATE, 0.1)
    env = fixed_microphone(tmp_path, frames)
    check = microphone_check(tmp_path, tiny_model, env, "--device=fixedmic", "--calibration-db=0")
    levels = [-23 if number == live else -80 for number in range(1, channels + 1)]
    assert check["channel_levels_dbfs"] == pytest.approx(levels, abs=0.3), check
    assert (check["channel"], check["unit"], round(check["LAeq"])) == (live, "dB SPL", -23)
    assert f"channel {live}: -23 dBFS (used)" in check["text"] and "top scores" in check["text"]


def test_doctor_hears_through_the_daemon_and_knows_a_deaf_microphone_after_it(tmp_path, tiny_model):
    flags = "--device=filemic", "--position=45,-30", f"--model={tiny_model}"
    with Daemon(tmp_path, *flags, env=file_microphone(tmp_path, NOISE / 30)) as daemon:
        wait_until(lambda: len(daemon.records) > 1)
        check = microphone_check(tmp_path, tiny_model, {}, "--device=filemic")
        assert check["from_daemon"] and check["name"] == "filemic" and check["scores"]
    for fall_db, verdict in [(30, "ok"), (45, "FAIL")]:
        env = file_microphone(tmp_path, NOISE / 30 * 10 ** (-fall_db / 20))
        check = microphone_check(tmp_path, tiny_model, env, "--device=filemic")
        assert (check["verdict"], "nearly deaf" in check["text"]) == (verdict, verdict == "FAIL")
