"""Which pairs a bundle's table has rows for."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from geoat_edge.core.errors import InputError
from geoat_edge.core.settings import StateSettings
from geoat_edge.maps.map_file import map_pairs
from geoat_edge.maps.osm_pairs import canonical, key_of
from geoat_edge.model.context import PairTable
from geoat_train.run import Run

# A row takes 3 kB of a node's memory, and a city has a few thousand distinct pairs.
MOST_PAIRS = 50_000


def common_pairs() -> list[str]:
    return files("geoat_export").joinpath("common_tags.txt").read_text(encoding="utf-8").splitlines()


def full_pair_table(run: Run, maps: Sequence[Path], cache_dir: Path) -> PairTable:
    """The pairs of the training data, of common use and of the maps, under the keys that the model reads."""
    pairs = set(common_pairs())
    for path in maps:
        pairs.update(map(canonical, map_pairs(path, StateSettings(state_dir=cache_dir))))
    pairs = {pair for pair in pairs if key_of(pair) in run.config.square.keys}
    if len(pairs) > MOST_PAIRS:
        raise InputError(
            f"the maps have {len(pairs)} distinct tags, over {MOST_PAIRS}; cut them to the nodes' area"
        )
    return run.pair_table(pairs, cache_dir)
