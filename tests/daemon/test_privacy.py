import math

from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.core.messages import Position
from geoat_edge.privacy import coarsened
from tests.support.processes import assert_one_line_error, edge


@given(st.floats(-90, 90), st.floats(-180, 180), st.floats(10, 100_000))
def test_a_coarse_position_is_near_and_is_its_cells_only_one(lat, lon, cell_m):
    centre = coarsened(Position(lat=lat, lon=lon, source="gps"), cell_m)
    assert coarsened(centre, cell_m) == centre
    assert abs(centre.lat - lat) * 111_320 <= cell_m
    assert abs(centre.lon - lon) * 111_320 * math.cos(math.radians(centre.lat)) <= cell_m


def test_a_kilometre_of_street_falls_into_a_few_cells():
    street = [Position(lat=60.17 + metre / 111_320, lon=24.94, source="gps") for metre in range(1000)]
    assert len({coarsened(position, 200) for position in street}) in (5, 6)


def test_a_model_that_lacks_a_withheld_class_is_not_installed(tmp_path, tiny_model):
    result = edge("model", "install", tiny_model, "--state-dir", tmp_path, env={"GEOAT_WITHHOLD": "Speech"})
    assert_one_line_error(result, "no class 'Speech'", 2)
    assert not (tmp_path / "models").exists()
