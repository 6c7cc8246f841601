import csv

import numpy as np
import pytest

from geoat_edge.core.errors import InputError
from geoat_edge.maps.osm_pairs import OSM_KEYS, canonical, key_of, spell
from geoat_export import pair_table
from geoat_export.pair_table import common_pairs, full_pair_table
from geoat_train.text import bert_rows
from tests.support.shared import shared
from tests.support.tiny_map import write_places


def test_the_common_tags_are_spelt_as_a_table_spells_them():
    pairs = common_pairs()
    assert pairs == sorted(set(map(canonical, pairs)))
    assert set(map(key_of, pairs)) == set(OSM_KEYS)


def test_the_common_tags_cover_those_of_presets_and_real_extracts():
    with shared("fixtures/tags/osm_tags.tsv").open(encoding="utf-8") as file:
        listed = {canonical(spell(row["key"], row["value"])) for row in csv.DictReader(file, delimiter="\t")}
    assert len(listed) > 700 and listed <= set(common_pairs())


@pytest.mark.slow
def test_the_nodes_vector_is_berts_for_tags_of_the_data_of_common_use_and_of_each_map(train, tmp_path):
    run = train("ast", "gsc")
    maps = [
        write_places(tmp_path / "one.osm", {(60.0, 24.0): ["amenity=Sauna_boat", "shop=odd"]}),
        write_places(tmp_path / "two.osm", {(61.0, 24.0): ["railway=kävely"]}),
    ]
    table = full_pair_table(run, maps, tmp_path / "cache")
    pairs = ["railway=tram", "amenity=theatre", "amenity=Sauna_boat", "railway=kävely"]
    expected = bert_rows(pairs, run.config.bert, tmp_path / "fresh").mean(axis=0)
    assert not table.missing(pairs)
    assert np.abs(table.vector(pairs) - expected).max() < 1e-5
    assert "shop" not in run.config.square.keys and table.missing(["shop=odd"])


def test_a_model_that_only_listens_has_no_tags(train, tmp_path):
    assert full_pair_table(train("ast", "audio"), [], tmp_path).pairs == []


def test_maps_with_too_many_tags_are_refused_before_bert_reads_them(train, tmp_path, monkeypatch):
    monkeypatch.setattr(pair_table, "MOST_PAIRS", 100)
    with pytest.raises(InputError, match="distinct tags, over 100"):
        full_pair_table(train("ast", "gsc"), [], tmp_path / "cache")
    assert not (tmp_path / "cache").exists()
