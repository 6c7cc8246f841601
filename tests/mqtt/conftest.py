import contextlib

import pytest

from geoat_edge.mqtt import client, outbox, refusals
from geoat_edge.mqtt.settings import PublishSettings
from tests.support.broker import Mosquitto
from tests.support.publisher import Publisher


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start_broker(tmp_path, stack):
    return lambda name="broker", **options: stack.enter_context(Mosquitto(tmp_path / name, **options))


@pytest.fixture
def broker(start_broker):
    return start_broker()


@pytest.fixture
def settings_for(tmp_path):
    def settings_for(broker, **changes):
        values = {"node": "pole-17", "state_dir": tmp_path / "state"} | broker.settings | changes
        return PublishSettings(**values)

    return settings_for


@pytest.fixture
def publisher_for(settings_for):
    def publisher_for(broker, labels=("Tram", "Speech", "Siren"), rules=(), **changes):
        return Publisher(settings_for(broker, **changes), labels, rules)

    return publisher_for


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(client, "FIRST_PAUSE_S", 0.1)
    monkeypatch.setattr(client, "LONGEST_PAUSE_S", 0.4)
    monkeypatch.setattr(outbox, "DISK_RETRY_S", 0.2)
    monkeypatch.setattr(refusals, "FIRST_BAN_S", 1)
    monkeypatch.setattr(refusals, "RETRY_S", 0.3)
    monkeypatch.setattr(refusals, "RETRY_BYTES_PER_S", 1e9)
