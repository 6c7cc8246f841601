import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.model.context import PairTable
from geoat_edge.model.loading import load_tagger
from geoat_edge.model.settings import ModelSettings
from tests.support.tiny_bundle import HIGH_HZ, tone

TAGS = ["railway=tram", "shop=café", "amenity=a=b", "landuse=two\nlines", "natural=water"]
ROWS = np.random.default_rng(0).normal(size=(len(TAGS), 4))
UNKNOWN = np.full(4, 9)


@pytest.mark.parametrize("pooling", ["mean", "max"])
@given(pairs=st.lists(st.sampled_from(TAGS), min_size=1), strangers=st.lists(st.just("shop=unheard")))
def test_order_repeats_case_and_unknown_tags_change_nothing(pooling, pairs, strangers):
    expected = getattr(ROWS[[pair in pairs for pair in TAGS]], pooling)(axis=0)
    table = PairTable(TAGS, ROWS, UNKNOWN, pooling)
    assert table.vector([*strangers, *map(str.upper, pairs)]) == pytest.approx(expected, abs=1e-6)
    assert table.missing(pairs + strangers) == set(strangers)


@pytest.mark.parametrize("pairs", [[], ["shop=unheard"]])
def test_a_square_with_no_known_tag_is_an_unknown_place(pairs):
    assert np.array_equal(PairTable(TAGS, ROWS, UNKNOWN, "mean").vector(pairs), UNKNOWN)


@pytest.mark.parametrize("count", [0, len(TAGS)])
def test_a_table_survives_saving(tmp_path, count):
    table = PairTable(TAGS[:count], ROWS[:count], UNKNOWN, "mean")
    table.save(tmp_path / "tags.npz")
    loaded = PairTable.load(tmp_path / "tags.npz", "mean")
    assert loaded.pairs == table.pairs
    assert np.array_equal(loaded.vector(TAGS), table.vector(TAGS))


def test_the_tagger_follows_the_square_and_counts_its_unknown_tags(tiny_model):
    tagger = load_tagger(ModelSettings(model=tiny_model, backend="cpu"))
    sound = tone(HIGH_HZ, 10), 16000
    nowhere = tagger.scores(*sound)
    assert tagger.scores(*sound, frozenset({"railway=tram", "shop=unheard", "shop=odd"}))[0] > nowhere[0]
    assert tagger.unknown_pairs == 2
    assert np.array_equal(tagger.scores(*sound), nowhere)
    assert tagger.unknown_pairs == 0
