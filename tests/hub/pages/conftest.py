"""One hub for the page tests: two days of two poles and a bus, and a broker for what happens now."""

import pytest

from benchmarks.report import simulate
from tests.hub.support import Hub
from tests.support.broker import Mosquitto
from tests.support.browser import chromium, watched_page
from tests.support.reports import json_lines


def _records():
    for record in (record for node in (0, 1, 5) for record in simulate(node, 2)):
        if record["node"] == "pole-02" and record["start"] == "2026-05-05T00:14:20.000Z":
            record["level"] |= {"LAeq": 92.0, "LAFmax": 108.0, "LAeq_1s": [50, 50, 50, 102, *[50] * 6]}
            record["tags"] = [{"label": "Explosion", "score": 0.9}]
        if record["node"] == "bus-06":
            record["position"]["speed_m_s"] = 12.0 if record["position"]["lat"] > 60.1716 else 2.0
        yield record


@pytest.fixture(scope="session")
def fleet_broker(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("broker")) as broker:
        yield broker


@pytest.fixture(scope="session")
def fleet_hub(tmp_path_factory, fleet_broker):
    folder = tmp_path_factory.mktemp("pages")
    (folder / "records.jsonl").write_text(json_lines(_records()))
    hub = Hub(folder, "--mqtt", fleet_broker.url, "--timezone", "Europe/Helsinki")
    hub.run("import", folder / "records.jsonl")
    with hub:
        hub.wait_collecting()
        yield hub


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def tab(browser, fleet_hub):
    with watched_page(browser, fleet_hub.url) as opened:
        yield opened


@pytest.fixture
def page(tab):
    yield tab
    tab.goto("about:blank")  # a live page would go on polling
