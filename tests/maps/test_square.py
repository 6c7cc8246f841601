"""Which tags of an extract count in a square."""

from itertools import count

import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.maps.build import build_pack
from geoat_edge.maps.cutting import cut
from geoat_edge.maps.features import Feature
from geoat_edge.maps.grid import cells_under, square
from tests.maps.drawing import CENTRE, Drawing, look, ring

LAT, LON = CENTRE


@pytest.fixture
def drawing():
    return Drawing()


@pytest.fixture
def pairs(tmp_path, surroundings):
    def tags_of(drawing, at=CENTRE, **rule):
        build_pack(drawing.save(tmp_path / "map.osm"), tmp_path / "map.geoatmap")
        return look(surroundings(map=tmp_path / "map.geoatmap"), at, **rule).pairs

    return tags_of


def test_a_node_counts_inside_the_square_and_only_for_the_rules_keys(drawing, pairs):
    drawing.node((LAT + 0.0044, LON), amenity="cafe", shop="bakery", name="Corner")
    drawing.node((LAT + 0.0046, LON), amenity="bank")
    assert pairs(drawing) == {"amenity=cafe", "shop=bakery"}
    assert pairs(drawing, keys=("amenity",), side_m=1100) == {"amenity=cafe", "amenity=bank"}


def test_the_square_is_as_wide_as_it_is_high_in_the_north(drawing, pairs):
    drawing.node((60, 25.0089), amenity="cafe")
    drawing.node((60, 25.0091), amenity="bank")
    assert pairs(drawing, (60, 25)) == {"amenity=cafe"}


def test_a_way_that_crosses_without_a_node_counts_and_one_that_passes_a_corner_does_not(drawing, pairs):
    drawing.way([(LAT, LON - 0.1), (LAT, LON + 0.1)], railway="rail")
    drawing.way([(LAT + 0.0095, LON), (LAT, LON + 0.0095)], highway="primary")
    assert pairs(drawing) == {"railway=rail"}


@pytest.mark.parametrize("reach", [0.007, 0.2])
def test_an_enclosing_area_counts_only_where_the_rule_says_so(drawing, pairs, reach):
    drawing.way(ring(reach), landuse="forest")
    drawing.relation([drawing.way(ring(reach))], type="multipolygon", natural="wood")
    assert pairs(drawing) == {"landuse=forest", "natural=wood"}
    assert pairs(drawing, enclosing=False) == set()


def test_a_ring_road_and_an_islands_shore_enclose_nothing(drawing, pairs):
    drawing.way(ring(0.05), highway="motorway")
    drawing.way(ring(0.05), natural="coastline")
    drawing.way(ring(0.05), highway="pedestrian", area="yes")
    assert pairs(drawing) == {"highway=pedestrian"}


def test_a_hole_is_outside_its_area_whose_ring_may_come_in_parts(drawing, pairs):
    outer = ring(0.1)
    ways = drawing.way(outer[:3]), drawing.way(outer[2:][::-1]), drawing.way(ring(0.007))
    drawing.relation(ways, type="multipolygon", natural="water")
    assert pairs(drawing) == set()
    assert pairs(drawing, (LAT + 0.05, LON)) == {"natural=water"}


def test_overlapping_areas_of_one_tag_do_not_cancel(drawing, pairs):
    drawing.way(ring(0.05), landuse="forest")
    drawing.way(ring(0.06)[::-1], landuse="forest")
    assert pairs(drawing) == {"landuse=forest"}


def test_a_way_that_lacks_nodes_keeps_its_parts_and_is_not_joined_across_the_gap(drawing, pairs):
    drawing.way([(LAT, LON), (LAT, LON + 0.001), None], highway="service")
    drawing.way([(LAT, LON - 0.1), None, (LAT, LON + 0.1)], railway="rail")
    drawing.way([(LAT, LON)], highway="path")
    assert pairs(drawing) == {"highway=service", "highway=path"}


def test_a_relation_counts_by_its_members_although_no_area_can_be_assembled(drawing, pairs):
    drawing.relation([drawing.way(ring(0.001)[:3]), 999], type="multipolygon", landuse="grass")
    drawing.relation(nodes=[drawing.node(), 998], public_transport="stop_area")
    drawing.relation([997], type="multipolygon", natural="wood")
    assert pairs(drawing) == {"landuse=grass", "public_transport=stop_area"}


def test_an_area_that_crosses_itself_still_encloses(drawing, pairs):
    bow = [(0.1, -0.05), (-0.1, -0.05), (0.1, 0.3), (-0.1, 0.3), (0.1, -0.05)]
    drawing.way([(LAT + north, LON + east) for north, east in bow], landuse="farmland")
    assert pairs(drawing) == {"landuse=farmland"}


@pytest.mark.parametrize("first", [1000, -1], ids=["unsorted", "drawn in an editor"])
def test_falling_ids_and_ways_before_their_nodes(pairs, first):
    drawing = Drawing(count(first, -1))
    drawing.way([(LAT, LON - 0.1), (LAT, LON + 0.1)], railway="rail")
    drawing.way(ring(0.05), landuse="forest")
    drawing.relation(nodes=[drawing.node()], public_transport="stop_area")
    drawing.objects.reverse()
    assert pairs(drawing) == {"railway=rail", "landuse=forest", "public_transport=stop_area"}


def test_a_square_reaches_across_the_antimeridian(drawing, pairs):
    drawing.node((-16.8, 179.998), amenity="cafe")
    drawing.node((-16.8, -179.998), amenity="bank")
    drawing.node((-16.8, -179.99), amenity="school")
    assert (
        pairs(drawing, (-16.8, 180)) == pairs(drawing, (-16.8, -179.9999)) == {"amenity=cafe", "amenity=bank"}
    )


DEGREES = st.integers(-500, 500).map(lambda step: step / 10_000)
POINTS = st.tuples(DEGREES, DEGREES)


@given(
    st.lists(st.lists(POINTS, min_size=1, max_size=6), min_size=1, max_size=12), POINTS, st.floats(50, 5000)
)
def test_tiles_give_what_shapely_gives_for_the_whole_shapes(point_lists, at, side_m):
    # Hulls are points, lines and areas. They lie around 0° N, 0° E, where the signs change.
    shapes = {f"n={n}": shapely.MultiPoint(points).convex_hull for n, points in enumerate(point_lists)}
    outlines = {pair: getattr(shape, "exterior", shape) for pair, shape in shapes.items()}
    tiles = dict(cut([Feature([pair], shape.wkb, [pair]) for pair, shape in outlines.items()]))
    parts = [(tiles[cell], box) for cell, box in cells_under(square(*at, side_m)).items() if cell in tiles]
    for enclosing, truth in ((False, outlines), (True, shapes)):
        smaller, larger = (shapely.box(*square(*at, side_m + margin)) for margin in (-0.2, 0.2))
        found = {pair for tile, box in parts for pair in tile.pairs_in(box, enclosing)}
        assert {pair for pair, shape in truth.items() if shape.intersects(smaller)} <= found
        assert found <= {pair for pair, shape in truth.items() if shape.intersects(larger)}
