"""The dashboard's queries, run by a real InfluxDB.

Debian has no Telegraf, so `as_point` stands in for its JSON parser, steered by the example's settings.
"""

import json
import shutil
import urllib.parse
import urllib.request
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path

import psutil
import pytest
import tomli

from tests.mqtt.alerts import alert
from tests.support.messages import LEVEL, event, health, record
from tests.support.processes import free_port, wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
MACROS = {
    "$timeFilter": "time >= '2027-01-02T08:15:00Z' AND time < '2027-01-02T08:17:00Z'",
    "$__interval": "1m",
    "$node": ".*",
}


def flattened(value, name=""):
    if not isinstance(value, dict | list):
        return {} if value is None else {name[1:]: value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for step, child in children for key, leaf in flattened(child, f"{name}_{step}").items()}


def as_point(topic, message):
    inputs = tomli.loads((EXAMPLES / "telegraf.conf").read_text())["inputs"]["mqtt_consumer"]
    (config,) = (config for config in inputs if config["topics"] == [f"geoat/+/{topic}"])
    values = flattened(message.model_dump(mode="json"))
    time = datetime.strptime(values.pop(config["json_time_key"]), "%Y-%m-%dT%H:%M:%S.%f%z")
    tags = "".join(
        f",{key}={values.pop(key)}".replace(" ", r"\ ") for key in config["tag_keys"] if key in values
    )

    def matches(key, setting, default):
        return any(fnmatchcase(key, pattern) for pattern in config.get(setting, default))

    fields = [
        f"{key}={json.dumps(value)}"
        for key, value in values.items()
        if matches(key, "fieldinclude", ["*"])
        and not matches(key, "fieldexclude", [])
        and (not isinstance(value, str | bool) or matches(key, "json_string_fields", []))
    ]
    return f"{config['name_override']}{tags} {','.join(fields)} {time.timestamp():.0f}"


@pytest.fixture
def influx(tmp_path, stack):
    if not shutil.which("influxd"):
        pytest.skip("needs InfluxDB 1")
    port = free_port()
    (tmp_path / "influx.conf").write_text(
        f'reporting-enabled = false\nreporting-disabled = true\nbind-address = "127.0.0.1:{free_port()}"\n'
        f'[meta]\ndir = "meta"\n[data]\ndir = "data"\nwal-dir = "wal"\n'
        f'[http]\nbind-address = "127.0.0.1:{port}"\n'
    )
    server = stack.enter_context(psutil.Popen(["influxd", "-config", "influx.conf"], cwd=tmp_path))
    stack.callback(server.kill)
    wait_until(lambda: any(link.laddr.port == port for link in psutil.Process(server.pid).net_connections()))

    def post(path, body="", **parameters):
        url = f"http://127.0.0.1:{port}/{path}?{urllib.parse.urlencode(parameters | {'db': 'geoat'})}"
        with urllib.request.urlopen(url, body.encode(), timeout=60) as reply:
            return reply.read()

    post("query", q="CREATE DATABASE geoat")
    return post


@pytest.mark.slow
def test_every_panel_shows_the_right_values_and_counts_no_deaf_or_mistimed_window(influx):
    levels = [LEVEL.model_copy(update={"unit": "dB SPL", "LAeq": level}) for level in (50, 50, 80)]
    points = [as_point("windows", record(number, level=level)) for number, level in enumerate(levels)]
    points += [as_point("events", event(0))] * 2 + [as_point("health", health(faults=["no fix"]))]
    wrong = [
        {"clock": "unsynced"},
        {"flags": ["dead"]},
        {"flags": ["gap", "stuck"]},
        {"flags": ["gap", "clipped", "faint"]},
    ]
    points += [
        as_point("windows", record(3 + n, level=levels[0], **fields)) for n, fields in enumerate(wrong)
    ]
    points += [as_point("events", event(1, clock="unsynced")), as_point("alerts", alert(0))]
    influx("write", "\n".join(points), precision="s")

    def first_row(query):
        for macro, value in MACROS.items():
            query = query.replace(macro, value)
        return json.loads(influx("query", q=query))["results"][0]["series"][0]["values"][0][1:]

    assert first_row('SELECT "rule", "state", "LAeq" FROM "geoat_alerts"') == ["siren", "start", 81.5]
    dashboard = json.loads((EXAMPLES / "grafana-dashboard.json").read_text())
    assert first_row(dashboard["templating"]["list"][1]["query"]) == ["pole-17"]
    assert {panel["title"]: first_row(panel["targets"][0]["query"]) for panel in dashboard["panels"]} == {
        "LAeq": [pytest.approx(75.24, abs=0.01)],
        "Last positions": [60.169912, 24.938421],
        "Time heard, by class": [30],
        "Latest events": ["pole-17", "Tram", 30, 0.912, -33.4, "dBFS"],
        "Messages queued on the node": [0],
        "Latest health": [86400, "no fix", "starter-1a2b3c4d", 0, 212, 48.5],
    }
