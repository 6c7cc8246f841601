import contextlib

import pytest

from geoat_edge.core.faults import FaultRegister
from geoat_edge.maps.background import BackgroundSurroundings
from geoat_edge.maps.settings import MapSettings
from geoat_edge.maps.surroundings import Surroundings


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def surroundings(state):
    """Opens a map store that lasts for the test. It is offline unless given a server."""
    with contextlib.ExitStack() as stack:

        def open_store(live=False, overpass="off", **settings):
            options = MapSettings(**{"state_dir": state, "overpass": overpass} | settings)
            faults = FaultRegister()
            store = (BackgroundSurroundings if live else Surroundings)(options, faults)
            store.faults = lambda: [fault.text for fault in faults.active()]
            return stack.enter_context(store)

        yield open_store


@pytest.fixture(autouse=True)
def patient_with_the_disk(monkeypatch):
    """A loaded machine must not look like a hung disk or a long conversion."""
    monkeypatch.setattr("geoat_edge.maps.map_file.START_WAIT_S", 60)
    monkeypatch.setattr("geoat_edge.maps.background.PATIENCE_S", 60)
