"""The reader of .osm.pbf files, beside osmium's."""

import resource
from itertools import count

import numpy as np
import osmium
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geoat_edge.core.errors import InputError
from geoat_edge.maps import assembly, pbf
from geoat_edge.maps.build import build_pack
from geoat_edge.maps.grid import Box, Cell
from geoat_edge.maps.osm_pairs import OSM_KEYS
from geoat_edge.maps.pack import Pack
from tests.maps.drawing import Drawing, ring
from tests.support.shared import shared

KEYS = (*OSM_KEYS, "area", "type")


def converted(source, options):
    target = source.with_suffix(".pbf")
    output = osmium.io.File(str(target), f"pbf,{options}")
    with osmium.io.Reader(source) as reader, osmium.SimpleWriter(output, overwrite=True) as writer:
        osmium.apply(reader, writer)
    return target


def as_osmium_reads(path):
    found = {}
    for item in osmium.FileProcessor(path):
        if item.is_node():
            content = [item.location.x, item.location.y]
        elif item.is_way():
            content = [node.ref for node in item.nodes]
        elif not any(key in item.tags for key in OSM_KEYS):
            continue
        else:
            content = [[member.ref for member in item.members if member.type == kind] for kind in "nw"]
        found[item.type_str(), item.id] = {tag.k: tag.v for tag in item.tags if tag.k in KEYS}, content
    return found


def as_we_read(path):
    found, file = {}, pbf.PbfFile(path)
    for objects in [*file.nodes(), *file.ways()]:
        if isinstance(objects, pbf.Nodes):
            kind, contents = "n", objects.places.T.tolist()
        else:
            parts = np.split(objects.nodes, objects.counts.cumsum()[:-1])
            kind, contents = "w", [part.tolist() for part in parts]
        tags = objects.tags.of(np.arange(len(objects.ids)))
        found |= {(kind, id): rest for id, *rest in zip(objects.ids.tolist(), tags, contents, strict=True)}
    for id, tags, nodes, ways in file.relations():
        found["r", id] = tags, [nodes.tolist(), ways.tolist()]
    return {key: tuple(rest) for key, rest in found.items()}


def town(path):
    drawing = Drawing()
    drawing.node(amenity="cafe", name="Corner")
    drawing.way(ring(0.0001), building="yes")
    drawing.relation([drawing.way(ring(0.003))], [drawing.node()], type="multipolygon", natural="wood")
    return drawing.save(path)


TAGS = st.dictionaries(st.sampled_from(["shop", "area", "type", "name"]), st.text("aä ,", max_size=2))
PLACES = st.tuples(st.floats(-90, 90), st.floats(-180, 180))


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.sampled_from("nwr"), TAGS, st.lists(PLACES, max_size=3)), max_size=12),
    st.sampled_from(["pbf_dense_nodes=false", "pbf_compression=none", "add_metadata=false"]),
    st.sampled_from([(1, 1), (-1, -3), (2**40, -7)]),
)
def test_any_objects_read_as_osmium_reads_them(tmp_path_factory, objects, options, ids):
    drawing = Drawing(count(*ids))
    for kind, tags, places in objects:
        if kind == "n":
            drawing.node(*places[:1], **tags)
        elif kind == "w":
            drawing.way(places, **tags)
        else:
            drawing.relation([5, 2][: len(places)], map(drawing.node, places), **tags)
    path = converted(drawing.save(tmp_path_factory.mktemp("any") / "a.osm"), options)
    assert as_we_read(path) == as_osmium_reads(path)


@pytest.mark.slow
def test_a_real_extract_reads_as_osmium_reads_it():
    path = shared("fixtures/osm/monaco.osm.pbf")
    assert as_we_read(path) == as_osmium_reads(path)


def test_the_short_cut_for_small_shapes_changes_no_look_up(tmp_path, monkeypatch):
    path = shared("fixtures/osm/monaco.osm.pbf")
    build_pack(path, tmp_path / "quick")
    monkeypatch.setattr(assembly, "need_no_cutting", lambda lows, *_, **__: np.zeros(len(lows), bool))
    build_pack(path, tmp_path / "slow")
    quick, slow = Pack(tmp_path / "quick"), Pack(tmp_path / "slow")
    assert (quick.about, quick.pairs()) == (slow.about, slow.pairs())
    cell, found = Cell.at(43.73, 7.425), set()
    for x, y in np.random.default_rng(0).random((200, 2)):
        box = Box(x, y, x + 0.03, y + 0.03)
        found.update(pairs := quick.tile(cell).pairs_in(box, True))
        assert pairs == slow.tile(cell).pairs_in(box, True)
    assert len(found) > 20


def test_a_rare_compression_is_read_through_osmium(tmp_path):
    try:
        path = converted(town(tmp_path / "a.osm"), "pbf_compression=lz4")
    except (RuntimeError, ValueError):
        pytest.skip("this osmium has no LZ4")
    build_pack(path, tmp_path / "out")
    assert Pack(tmp_path / "out").pairs() == ["amenity=cafe", "building=yes", "natural=wood"]


@pytest.mark.parametrize("padding", [b"\r\n", bytes(512)])
def test_padding_at_the_end_is_ignored(tmp_path, padding):
    path = converted(town(tmp_path / "a.osm"), "add_metadata=false")
    whole = as_we_read(path)
    path.write_bytes(path.read_bytes() + padding)
    assert as_we_read(path) == whole


@pytest.mark.parametrize(("between", "cause"), [(b"", "osmium merge"), (bytes(512), "damaged")])
def test_joined_extracts_are_refused(tmp_path, between, cause):
    path = converted(town(tmp_path / "a.osm"), "add_metadata=false")
    path.write_bytes(between.join([path.read_bytes()] * 2))
    with pytest.raises(InputError, match=cause):
        build_pack(path, tmp_path / "out")


@pytest.mark.slow
def test_any_damaged_byte_gives_a_pack_or_a_message(tmp_path):
    path = converted(town(tmp_path / "a.osm"), "pbf_compression=none,add_metadata=false")
    whole, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for at, byte in random.integers([len(whole), 256], size=(80, 2)).tolist():
        path.write_bytes(whole[:at] + bytes([byte]) + whole[at + 1 :])
        try:
            build_pack(path, tmp_path / "out")
        except InputError:
            refused += 1
    assert refused > 20


def test_a_full_disk_is_not_blamed_on_the_extract(tmp_path):
    drawing = Drawing()
    for place in np.random.default_rng(0).random((20_000, 2)).tolist():
        drawing.node(place)
    path, before = drawing.save(tmp_path / "a.osm"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, before[1]))
    try:
        with pytest.raises(OSError, match="cannot convert"):
            build_pack(path, tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
