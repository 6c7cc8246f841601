import subprocess
import sys

import pytest

from geoat_edge.core.errors import UsageError
from geoat_edge.core.flags import load_settings
from geoat_edge.settings import ReplaySettings, RunSettings
from tests.support.processes import assert_one_line_error, edge, json_lines
from tests.support.shared import REPOSITORY


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "geoat.toml").write_bytes(text.encode(encoding))
        return tmp_path / "geoat.toml"

    return write


def test_flags_win_over_variables_and_variables_over_the_file(config, monkeypatch):
    monkeypatch.setenv("GEOAT_THREADS", "2")
    monkeypatch.setenv("GEOAT_DEVICE", "variable")
    settings = load_settings(
        RunSettings, {"device": "flag"}, config('node = 17\nthreads = 3\ndevice = "file"')
    )
    assert (settings.node, settings.threads, settings.device) == ("17", 2, "flag")


def test_a_file_saved_on_windows_reads_as_a_clean_one(config, tmp_path):
    settings = load_settings(
        RunSettings, {}, config('state-dir = "state"\r\nwithhold = ["Speech"]\r\n', "utf-8-sig")
    )
    assert (settings.state_dir, settings.withhold) == (tmp_path / "state", ("Speech",))


def test_one_file_serves_every_command_and_a_flag_replaces_its_position(config):
    file = config('position = "1,2"\ndevice = "USB"\njobs = 2')
    assert load_settings(RunSettings, {}, file).position == (1, 2)
    assert load_settings(RunSettings, {"gpsd": "localhost:1"}, file).position is None
    assert load_settings(ReplaySettings, {"track": "a.gpx"}, file).position is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('witheld = "Speech"', "did you mean 'withhold'"),
        ("node = pole-17", "line 1"),
        ("coarsen = true", "coarsen is not a switch"),
        ("mqtt = false", "mqtt is not a switch"),
        ("mqtt = 1883", "HOST:PORT"),
        ("threads = 0", "geoat.toml: threads"),
        ('position = "1,2"\ngpsd = "localhost"', "not both"),
    ],
)
def test_a_mistake_in_the_file_is_named(config, text, cause):
    with pytest.raises(UsageError, match=cause):
        load_settings(RunSettings, {}, config(text))


def test_every_line_of_the_example_config_is_valid(config):
    lines = (REPOSITORY / "systemd/geoat.toml").read_text().splitlines()
    settings = load_settings(
        RunSettings, {}, config("\n".join(line.lstrip("# ") for line in lines if " = " in line))
    )
    assert settings.metrics == ("127.0.0.1", 9464) and settings.mqtt.tls


@pytest.mark.parametrize(
    "command", [["run", "--position=1,1"], ["replay", REPOSITORY / "examples/street.flac"]]
)
def test_a_missing_model_gets_one_line(command):
    assert_one_line_error(edge(*command, "--model", "nowhere"), "nowhere")


def test_help_imports_nothing_heavy():
    program = "import sys, geoat_edge.cli.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "onnxruntime", "paho", "rich", "shapely"} & set(modules)


def test_the_manual_names_every_key():
    manual = (REPOSITORY / "docs/configuration.md").read_text()
    assert [
        key for key in RunSettings.model_fields | ReplaySettings.model_fields if f"`{key}`" not in manual
    ] == []


def test_a_repeated_withhold_flag_adds_up(tiny_model):
    flags = f"--model={tiny_model}", "--scores", "--withhold=Low", "--withhold=High"
    assert json_lines(edge("replay", REPOSITORY / "examples/street.flac", *flags))[0]["scores"] == {}
