import logging
import os
import signal

import pytest
from hypothesis import settings

import geoat_train  # noqa: F401  sets the hub client up before a test imports it
from tests.support.tiny_bundle import make_tiny_bundle

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def private_environment(tmp_path, monkeypatch):
    """Keeps tests away from the user's settings and state, and from the public Overpass server."""
    for name in [name for name in os.environ if name.startswith("GEOAT_") and name != "GEOAT_TEST_DATA"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg-state"))
    monkeypatch.setenv("GEOAT_OVERPASS", "off")


@pytest.fixture(autouse=True)
def plain_logging():
    """A program that an earlier test ran in this process has set logging up its own way."""
    for name in [name for name in list(logging.root.manager.loggerDict) if name.startswith("geoat_")]:
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return make_tiny_bundle(tmp_path_factory.mktemp("tiny")).folder
