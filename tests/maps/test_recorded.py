"""Real extracts, and what a real Overpass server answered for the same places."""

import json

import numpy as np
import pytest

from geoat_edge.maps.map_file import map_pairs
from geoat_edge.maps.osm_pairs import OSM_KEYS, spell
from tests.maps.drawing import look
from tests.support.overpass import Overpass, recorded_reply, recorded_tiles
from tests.support.processes import edge
from tests.support.shared import shared

SQUARES = {
    "monaco": ((43.7384, 7.4246), "monaco_tags.json.gz", (43.72, 7.40)),
    "north-bayreuth": ((50.0, 11.54), "north_bayreuth_tags.json", (49.98, 11.52)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SQUARES)
def test_the_extract_and_the_tiles_agree_and_hold_the_servers_own_answer(surroundings, name):
    centre, reply, (south, west) = SQUARES[name]
    elements = json.loads(recorded_reply(reply).body)["elements"]
    answer = {spell(*pair) for element in elements for pair in element["tags"].items() if pair[0] in OSM_KEYS}
    extract = surroundings(map=shared(f"fixtures/osm/{name}.osm.pbf"))
    with Overpass(recorded_tiles()) as server:
        tiles = surroundings(overpass=server.url)
        assert look(extract, centre, enclosing=False).pairs == answer
        assert look(tiles, centre, enclosing=False).pairs == answer
        assert look(extract, centre) == look(tiles, centre)
        assert look(tiles, centre).pairs >= answer

        compared = 0
        for at in np.random.default_rng(0).uniform(0.007, 0.033, (200, 2)) + np.array([south, west]):
            for side_m in (50, 1000):
                from_extract = look(extract, at, side_m=side_m)
                if "outside" not in (from_extract.why_none or ""):
                    assert look(tiles, at, side_m=side_m) == from_extract
                    compared += bool(from_extract.pairs)
        assert compared > 200
        assert len(server.requests) == 4


@pytest.mark.slow
def test_the_command_prints_the_same_lines_from_both_sources(state):
    where = "context", "--position", "50.0,11.54", "--state-dir", state
    from_extract = edge(*where, "--map", shared("fixtures/osm/north-bayreuth.osm.pbf"))
    with Overpass(recorded_tiles()) as server:
        from_tiles = edge(*where, "--overpass", server.url)
    assert "landuse=forest" in from_extract.stdout.splitlines()
    assert from_tiles.stdout == from_extract.stdout


def test_helsinki_has_its_trams_although_ways_lack_nodes(surroundings):
    extract = shared("fixtures/osm/helsinki.osm.pbf")
    pairs = look(surroundings(map=extract), (60.1699, 24.9414)).pairs
    assert {"railway=tram", "railway=station", "leisure=park"} <= pairs < set(map_pairs(extract))
