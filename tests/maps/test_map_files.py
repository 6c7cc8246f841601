"""Packs and extracts as files: the commands, bad input, and a map that changes under the daemon."""

import bz2
import contextlib
import gzip
import logging
import sqlite3

import pytest
from filelock import FileLock
from hypothesis import given, settings
from hypothesis import strategies as st

from geoat_edge.core.errors import InputError
from geoat_edge.maps import build, extract, map_file
from geoat_edge.maps.build import build_pack
from geoat_edge.maps.map_file import KEPT_PACKS
from geoat_edge.maps.osm_pairs import SquareRule
from geoat_edge.maps.pack import Pack
from tests.maps.drawing import CENTRE, Drawing, look, one_node, ring
from tests.support.processes import assert_one_line_error, edge, wait_until
from tests.support.shared import shared

HERE = "--position", "10.01,20.01"
CAFE = {"amenity=cafe"}


@pytest.fixture
def town(tmp_path):
    return one_node(tmp_path / "town.osm", amenity="cafe")


@pytest.fixture
def pack(town):
    build_pack(town, town.with_suffix(".geoatmap"))
    return town.with_suffix(".geoatmap")


def damage(pack):
    pack.write_bytes(pack.read_bytes().replace(b'["amenity', b'["amenitx'))


def test_build_then_context(tmp_path):
    one_node(tmp_path / "my town?.osm", amenity="cafe", shop="a\nb")
    built = edge("map", "build", "my town?.osm", cwd=tmp_path)
    assert "1 features, 2 different tags, 1 tiles" in built.stdout
    assert "OpenStreetMap contributors" in built.stdout
    assert (
        edge("context", *HERE, "--map", tmp_path / "my town?.geoatmap").stdout == "amenity=cafe\nshop=a b\n"
    )


def test_build_replaces_a_pack_only_when_forced_and_only_with_a_whole_one(town, pack):
    before = pack.read_bytes()
    town.write_text("<osm")
    assert_one_line_error(edge("map", "build", town, "--out", pack), "--force")
    assert_one_line_error(edge("map", "build", town, "--out", pack, "--force"), "not a readable")
    assert pack.read_bytes() == before
    assert set(pack.parent.iterdir()) == {town, pack}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause", "exit_code"),
    [
        ([], "give --position", 2),
        (["--position", "91,0"], "latitude 91", 2),
        ([*HERE, "--overpass", "example"], "URL such as", 2),
        ([*HERE, "--map", "absent.osm"], "absent.osm: No such file", 1),
        ([*HERE, "--map", "page.osm.pbf"], "not a readable OpenStreetMap extract", 1),
        (HERE, "give --map an OpenStreetMap extract", 1),
        (["--position", "20.01,10.01", "--map", "town.geoatmap"], "nothing around this position", 1),
    ],
)
def test_bad_input_gets_one_line(tmp_path, pack, arguments, cause, exit_code):
    (tmp_path / "page.osm.pbf").write_text("<html>404</html>")
    result = edge("context", *arguments, cwd=tmp_path)
    assert_one_line_error(result, cause, exit_code)
    assert (result.stdout, result.stderr.count(cause)) == ("", 1)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.osm.pbf", "", "not a readable"),
        ("a.osm", "", "not a readable"),
        ("a.osm.gz", "plain", "not a readable"),
        ("a.osm", "<html/>", "not a readable"),
        ("a.osm", '<osm version="0.6"><node id="1" lat="x" lon="1"/></osm>', "not a readable"),
        ("a.osm", '<osm version="0.6"/>', "no located feature"),
        ("a.osm", '<osm version="0.6"><way id="1"><nd ref="1"/><tag k="shop" v="a"/></way></osm>', "lack"),
        ("a.geojson", "{}", "neither a map pack nor an extract"),
    ],
)
def test_a_bad_extract_names_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        build_pack(tmp_path / name, tmp_path / "out")


def test_a_download_that_was_cut_short_is_refused(tmp_path):
    (tmp_path / "a.osm.pbf").write_bytes(shared("fixtures/osm/monaco.osm.pbf").read_bytes()[:-1000])
    with pytest.raises(InputError, match="not a readable"):
        build_pack(tmp_path / "a.osm.pbf", tmp_path / "out")


def test_input_past_the_limits_is_refused(tmp_path, town, monkeypatch):
    drawing = Drawing()
    drawing.way(ring(30), natural="water")
    with pytest.raises(InputError, match="larger than 20°"):
        build_pack(drawing.save(tmp_path / "sea.osm"), tmp_path / "out")
    monkeypatch.setattr(extract, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="osmium extract"):
        build_pack(town, tmp_path / "out")


@pytest.mark.parametrize(("suffix", "library"), [(".osm.gz", gzip), (".OSM.BZ2", bz2)])
def test_compressed_extracts(town, suffix, library):
    town.with_suffix(suffix).write_bytes(library.compress(town.read_bytes()))
    build_pack(town.with_suffix(suffix), town.with_name("out"))
    assert Pack(town.with_name("out")).pairs() == ["amenity=cafe"]


def test_batches_merge_into_the_same_tiles(tmp_path, surroundings, monkeypatch):
    monkeypatch.setattr(build, "BATCH_BYTES", 1)
    drawing = Drawing()
    drawing.node(shop="bakery")
    drawing.node((10.001, 20.001), amenity="bank")
    drawing.way(ring(0.05), landuse="forest")
    build_pack(drawing.save(tmp_path / "a.osm"), tmp_path / "out")
    assert look(surroundings(map=tmp_path / "out")).pairs == {"shop=bakery", "landuse=forest"}


@pytest.mark.parametrize("mark", ['action="delete"', 'visible="false"'])
def test_what_an_editor_deleted_does_not_count(tmp_path, surroundings, mark):
    drawing = Drawing()
    drawing.node(amenity="bench")
    outline = drawing.way(ring(0.001))
    gone = drawing.node(shop="bakery"), drawing.way(ring(0.001), railway="tram")
    gone += (drawing.relation([outline], natural="water"),)
    text = drawing.save(tmp_path / "a.osm").read_text()
    for id in gone:
        text = text.replace(f' id="{id}"', f' id="{id}" {mark}')
    (tmp_path / "a.osm").write_text(text)
    assert look(surroundings(map=tmp_path / "a.osm")).pairs == {"amenity=bench"}


def test_an_unpacked_download_is_read_and_a_node_off_the_globe_is_not(tmp_path, town):
    off = '<node id="77" lat="95" lon="20"><tag k="shop" v="gift"/></node></osm>'
    (path := tmp_path / "a.osm.gz").write_text(town.read_text().replace("</osm>", off))
    build_pack(path, tmp_path / "out")
    assert (Pack(tmp_path / "out").pairs(), Pack(tmp_path / "out").about["features"]) == (["amenity=cafe"], 1)


def test_a_gzipped_extract_that_is_damaged_midway_is_named(tmp_path, town):
    packed = gzip.compress(town.read_bytes())
    (path := tmp_path / "a.osm.gz").write_bytes(packed[:10] + b"\xff" * 50)
    with pytest.raises(InputError, match="not a readable"):
        next(extract.Extract(path).features(tmp_path))


@settings(max_examples=5)
@given(st.lists(st.text(st.sampled_from("a ,=%@xy\u00e4\u99c5\U0001f600\n"), min_size=1), min_size=3))
def test_any_value_comes_through_as_it_is(tmp_path_factory, values):
    folder, drawing = tmp_path_factory.mktemp("values"), Drawing()
    for value in values:
        drawing.node(shop=value, name=f"a,amenity={value}")
        drawing.way(ring(0.001), building=value)
    build_pack(drawing.save(folder / "a.osm"), folder / "out")
    assert set(Pack(folder / "out").pairs()) == {f"{key}={v}" for key in ("shop", "building") for v in values}


def test_a_newer_pack_is_refused_with_the_reason(pack):
    with contextlib.closing(sqlite3.connect(pack)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match=r"version 2.*upgrade"):
        Pack(pack)


def test_a_damaged_pack_is_never_read_as_other_tags(surroundings, pack):
    damage(pack)
    assert_one_line_error(edge("map", "info", pack), "damaged")
    with pytest.raises(InputError, match="damaged"):
        look(surroundings(map=pack))


def test_a_pack_that_was_cut_short_is_refused_when_it_is_opened(pack):
    pack.write_bytes(pack.read_bytes()[:-4096])
    with pytest.raises(InputError, match="damaged"):
        Pack(pack)


def test_no_context_is_explained_once_and_without_the_position(tmp_path, surroundings, caplog):
    caplog.set_level(logging.INFO, "geoat_edge")
    drawing = Drawing()
    drawing.way([CENTRE, (11.5, 20.01)], railway="rail")
    bounds = '<bounds minlat="10" minlon="20" maxlat="10.1" maxlon="20.1"/>'
    build_pack(drawing.save(tmp_path / "a.osm", bounds), tmp_path / "out")
    store = surroundings(map=tmp_path / "out", live=True)
    for at in [(11.25, 20.01), (11.26, 20.01), (10.05, 20.05), (89, 0)]:
        assert look(store, at).state == "none"
    assert store.at(None, SquareRule()).state == "none"
    assert [message.partition(": ")[2] for message in caplog.messages] == [
        f"the position is outside the map {tmp_path / 'out'}",
        "the map has nothing around this position",
        "maps end at 85° of latitude",
        "no position",
    ]


def test_a_node_that_stands_still_works_its_tags_out_once(surroundings, pack):
    store = surroundings(map=pack)
    assert look(store).pairs is look(store).pairs


def test_an_extract_is_converted_once_and_again_when_it_changes(surroundings, town, state):
    surroundings(map=town)
    (converted,) = state.glob("maps/*.geoatmap")
    built = converted.stat().st_mtime_ns
    assert look(surroundings(map=town)).pairs == CAFE
    assert converted.stat().st_mtime_ns == built
    for number in range(9):
        converted.with_stem(f"old-{number}").touch()
    assert look(surroundings(map=one_node(town, amenity="school"))).pairs == {"amenity=school"}
    assert len(list(state.glob("maps/*.geoatmap"))) == KEPT_PACKS


@pytest.mark.slow
@pytest.mark.parametrize("live", [False, True])
def test_a_damaged_conversion_is_made_again(surroundings, town, state, live):
    surroundings(map=town)
    damage(*state.glob("maps/*.geoatmap"))
    store = surroundings(map=town, live=live)
    wait_until(lambda: look(store).pairs == CAFE and not store.faults())


def test_an_extract_works_without_a_state_folder(surroundings, town, state):
    state.write_text("not a folder")
    assert look(surroundings(map=town, live=True)).pairs == CAFE


def test_the_daemon_refuses_a_broken_map_but_does_not_wait_out_a_long_conversion(
    surroundings, town, state, monkeypatch
):
    with pytest.raises(InputError, match="No such file"):
        surroundings(map=town.with_stem("absent"), live=True)
    monkeypatch.setattr(map_file, "START_WAIT_S", 0.1)
    (state / "maps").mkdir(parents=True)
    with FileLock(state / "maps/lock"):
        store = surroundings(map=town, live=True)
        assert "still being converted" in look(store).why_none
    wait_until(lambda: look(store).pairs == CAFE)


def test_the_daemon_outlives_its_map_file_and_takes_up_a_new_one(surroundings, town, pack):
    store = surroundings(map=pack, live=True)
    pack.unlink()
    wait_until(lambda: look(store).pairs == CAFE and store.faults())
    build_pack(one_node(town, amenity="school"), pack)
    wait_until(lambda: look(store).pairs == {"amenity=school"} and not store.faults())


def test_the_daemon_recovers_from_a_read_error_that_passes(surroundings, pack, monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("disk I/O error")

    store = surroundings(map=pack, live=True)
    with monkeypatch.context() as patch:
        patch.setattr("geoat_edge.maps.tile.Tile.decode", fail)
        assert look(store).state == "none"
        assert "disk I/O error" in store.faults()[0]
    assert (look(store).pairs, store.faults()) == (CAFE, [])
