import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.core.labels import BUILT_IN_LABELS
from geoat_edge.maps.osm_pairs import OSM_KEYS, key_of
from geoat_edge.model.starter.prior import prior_table

TABLE = prior_table(BUILT_IN_LABELS)


def shifts(*tags):
    return dict(zip(BUILT_IN_LABELS, TABLE.vector(tags), strict=True))


@given(st.sets(st.sampled_from(TABLE.pairs)))
def test_a_place_moves_little_and_never_hides_an_alarm_or_speech(tags):
    moved = shifts(*tags)
    assert max(map(abs, moved.values())) <= 1.5
    assert min(moved[label] for label in ("Siren", "Explosion", "Shout or scream", "Speech")) >= 0


def test_an_unmapped_square_moves_nothing():
    assert not any(shifts().values()) and not any(shifts("building=yes").values())


def test_trams_need_tracks_and_waves_a_shore():
    street = shifts("highway=residential")
    assert street["Tram"] < 0 < shifts("highway=residential", "railway=tram")["Tram"]
    assert street["Waves"] < 0 < shifts("highway=residential", "natural=coastline")["Waves"]


def test_maps_store_every_key_that_the_rules_read():
    assert set(map(key_of, TABLE.pairs)) <= set(OSM_KEYS)


def test_the_graph_adds_the_shift_to_its_logits(score):
    noise = np.random.default_rng(0).normal(0, 0.1, 16000)
    tags = ["railway=tram", "leisure=park"]
    there, anywhere = (np.array(list(score(noise, 16000, own).values())) for own in (tags, []))
    assert np.log(there / (1 - there)) - np.log(anywhere / (1 - anywhere)) == pytest.approx(
        TABLE.vector(tags), abs=1e-3
    )
