import math
import random
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.core.messages import Position
from geoat_edge.privacy import Coarsener, coarsened
from geoat_edge.settings import RunSettings
from tests.support.node import Collector, make_node, window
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


def fix(north_m, **fields):
    """Metres from the edge between two cells of 200 m."""
    below, above = (coarsened(Position(lat=lat, lon=25, source="gps"), 200).lat for lat in (60, 60.0018))
    return Position(lat=(below + above) / 2 + north_m / 111_320, lon=25, source="gps", **fields)


def test_a_pole_at_a_cells_edge_keeps_one_cell_through_noise_and_reflections():
    noise, coarsener = random.Random(0), Coarsener(200)
    fixes = [fix(noise.gauss(1, 8) + (noise.choice([-120, 120]) if n % 100 > 97 else 0)) for n in range(9000)]
    assert len({coarsened(position, 200).lat for position in fixes}) == 2
    assert len({coarsener.apply(position, 200) for position in fixes}) == 1


def test_a_bus_is_followed_and_gives_neither_speed_nor_accuracy():
    coarsener = Coarsener(200)
    for metres in range(0, 5000, 70):
        given = coarsener.apply(fix(metres, speed_m_s=7, accuracy_m=4), 200)
        assert abs(given.lat - fix(metres).lat) * 111_320 <= 151
        assert given.speed_m_s is given.accuracy_m is None


def test_wider_cells_that_are_ordered_later_reveal_nothing_within_the_nodes_own():
    for cell_m in range(201, 400):
        assert Coarsener(200).apply(fix(5), cell_m) == Coarsener(200).apply(fix(195), cell_m)


def test_restarts_keep_the_cell_in_records_events_and_alerts(tmp_path, tiny_model):
    (tmp_path / "rules.toml").write_text('[[rule]]\nname = "hum"\nlabels = ["Low"]')
    settings = RunSettings(model=tiny_model, state_dir=tmp_path, coarsen=200, rules=tmp_path / "rules.toml")
    sink = Collector()
    for north_m in (2, -2, -3, 1):
        gps = SimpleNamespace(position=lambda _, at=north_m: fix(at), utc_offset=lambda: None)
        make_node(settings, sink, gps=gps).tag(window())
    assert sink.events and sink.alerts
    assert {message.position for message in sink.records + sink.events + sink.alerts} == {
        coarsened(fix(2), 200)
    }
