import pickle
import re
import subprocess
import sys
from importlib.metadata import version

import pytest

from geoat_edge.core.errors import UsageError
from geoat_edge.core.flags import load_settings
from geoat_edge.core.secret import SecretUrl
from geoat_edge.core.zones import zone_named
from geoat_edge.settings import ReplaySettings, RunSettings
from tests.support.processes import assert_one_line_error, edge, json_lines, run_program
from tests.support.sample_records import NOON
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


@pytest.mark.slow
def test_a_node_without_a_broker_imports_only_what_it_uses():
    program = "import sys, geoat_edge.daemon.run; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"paho", "rich", "av", "cryptography", "prometheus_client", "filelock"} & set(modules)


def test_the_manual_names_every_fault_code():
    source = "".join(path.read_text() for path in (REPOSITORY / "edge").rglob("*.py"))
    codes = set(re.findall(r'(?i)faults?\w*(?:\.set)?\(\s*"([a-z]+\.[a-z_]+)"', source))
    manual = (REPOSITORY / "docs/operations.md").read_text()
    assert len(codes) > 15 and not {code for code in codes - {"rules.time"} if f"`{code}`" not in manual}


def test_the_manual_names_every_key():
    manual = (REPOSITORY / "docs/configuration.md").read_text()
    assert [
        key for key in RunSettings.model_fields | ReplaySettings.model_fields if f"`{key}`" not in manual
    ] == []


def test_a_repeated_withhold_flag_adds_up(tiny_model):
    flags = f"--model={tiny_model}", "--scores", "--withhold=Low", "--withhold=High"
    assert json_lines(edge("replay", REPOSITORY / "examples/street.flac", *flags))[0]["scores"] == {}


def test_privacy_settings_only_add_up(config, monkeypatch):
    monkeypatch.setenv("GEOAT_WITHHOLD", "Laughter")
    monkeypatch.setenv("GEOAT_COARSEN", "50")
    file = config('withhold = ["Speech"]\ncoarsen = 200')
    settings = load_settings(RunSettings, {"withhold": "Singing", "coarsen": "10"}, file)
    assert (settings.withhold, settings.coarsen) == (("Speech", "Laughter", "Singing"), 200)
    assert load_settings(RunSettings, {"withhold": ""}, file).withhold == ("Speech", "Laughter")


@pytest.mark.parametrize(
    "name",
    [
        *("GEOAT_WITHOLD", "GEOAT_withhold", "GEOAT_COARSE", "GEOAT_MQTT_PASWORD", "GEOTA_WITHHOLD"),
        *("GEOAT_WITHHOLD_CLASSES", "GEOAT_EDGE_WITHHOLD", "GEOAT_COARSEN_METRES"),
    ],
)
def test_a_variable_that_nearly_names_a_key_is_refused(monkeypatch, name):
    monkeypatch.setenv(name, "Speech")
    with pytest.raises(UsageError, match=f"{name} is not a setting; did you mean GEOAT_"):
        load_settings(RunSettings, {}, None)


@pytest.mark.slow
def test_a_second_config_cannot_silently_replace_the_first(config):
    file = config("withold = []")
    assert_one_line_error(edge("run", "--config", file, "--config=other.toml"), "--config once", 2)
    assert_one_line_error(edge("run", env={"GEOAT_CONFIG": str(file)}), "'withold'", 2)


def test_the_flags_config_replaces_the_variables_but_for_its_privacy(config, tmp_path, monkeypatch):
    text = 'withhold = ["Speech"]\ncoarsen = 500\nbands = true\nkeep_days = 3'
    monkeypatch.setenv("GEOAT_CONFIG", str(config(text)))
    (other := tmp_path / "other.toml").write_text('withhold = ["Music"]\ncoarsen = 10')
    settings = load_settings(RunSettings, {}, other)
    assert (settings.withhold, settings.coarsen, settings.bands) == (("Speech", "Music"), 500, False)
    for mistake in (
        'withold = ["Speech"]',
        '[threshold]\nwithhold = ["Speech"]',
        "coarsen = true",
        "withhold = [",
    ):
        config(mistake)
        with pytest.raises(UsageError, match=r"geoat\.toml.*unset GEOAT_CONFIG"):
            load_settings(RunSettings, {}, other)
    monkeypatch.setenv("GEOAT_CONFIG", "")
    assert load_settings(RunSettings, {}, other).withhold == ("Music",)


def test_variables_of_other_commands_and_programs_are_left_alone(monkeypatch):
    for name in ("GEOAT_EPOCHS", "GEOAT_JOBS", "GEOAT_SERVICE_HOST", "GEOAT_MQTT_PASSWORD"):
        monkeypatch.setenv(name, "2")
    assert load_settings(RunSettings, {}, None).threads == 1


def test_the_keys_of_a_config_do_not_depend_on_what_is_imported(config):
    import geoat_train.settings  # noqa: F401

    with pytest.raises(UsageError, match="unknown key 'epochs'"):
        load_settings(RunSettings, {}, config("epochs = 3"))


@pytest.mark.parametrize(
    "text", ['threshold = ["Siren=0.7", "Bird sounds = .4"]', '[threshold]\nSiren = 0.7\n"Bird sounds" = 0.4']
)
def test_thresholds_join_by_class(config, text):
    settings = load_settings(RunSettings, {"threshold": "Siren=0.8"}, config(text))
    assert settings.threshold == {"Bird sounds": 0.4, "Siren": 0.8}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('threshold = "Siren=0,7"', "LABEL=SCORE"),
        ('threshold = "Siren=70"', "threshold: Siren: .* less than or equal to 1"),
        ("[threshold]\nSiren = 0.7\ncoarsen = 1", r"move coarsen above \[threshold\]"),
        ("coarsen = nan", "coarsen"),
        ("node = " + "[" * 50_000, "not valid"),
        ("#" * 1_100_000, "over 1 MB"),
    ],
    ids=range(6),
)
def test_a_strange_file_gets_one_line(config, text, cause):
    with pytest.raises(UsageError, match=cause):
        load_settings(RunSettings, {}, config(text))


def test_a_node_may_be_named_in_any_script():
    assert RunSettings(node="दिल्ली-1").topic("windows") == "geoat/दिल्ली-1/windows"


@pytest.mark.parametrize(
    ("zone", "minutes"),
    [("+02:00", 120), ("UTC+2", 120), ("gmt-0330", -210), ("asia/kolkata", 330), ("Z", 0)],
)
def test_a_zone_is_a_name_or_an_offset(zone, minutes):
    assert zone_named(RunSettings(timezone=zone).timezone).utcoffset(NOON).total_seconds() == minutes * 60


def test_a_secret_is_neither_shown_nor_sent_to_another_process():
    url = SecretUrl("rtsp://admin:hunter2@camera:554/live?token=hunter2")
    assert str(url) == "rtsp://camera:554" and b"hunter2" not in pickle.dumps(url) + repr(url).encode()


def test_an_escape_character_in_a_name_stays_text():
    result = edge("run", "--config", "a\x1b[2Jb")
    assert_one_line_error(result, "a [2Jb", 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "geoat-edge",
        "geoat-edge replay",
        "geoat-edge model install",
        "geoat-hub export",
        "geoat-train fit",
        "geoat-export",
    ],
)
def test_every_command_tells_its_version(command):
    result = run_program(*command.split(), "--version")
    assert (result.returncode, result.stdout.split()[-1]) == (0, version("geoat"))
