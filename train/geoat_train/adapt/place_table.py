"""An adapted model's context: the starter's rules, whether any applies, and which pairs are in the square.

BERT's rows would take 3 MB, and cannot share a table with the rules, which pool by their maximum.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from geoat_edge.model.context import PairTable
from geoat_edge.model.starter.prior import prior_table
from geoat_train.data.clips import Clip

MOST_PAIRS = 128
FEWEST_SITES = 2  # with a pair, and without it; one site's pair is only its name


def telling_pairs(clips: Sequence[Clip], sites: np.ndarray) -> list[str]:
    """Those that part the sites most evenly. Labels play no part in the choice."""
    at_site: dict[int, set[str]] = defaultdict(set)
    for clip, site in zip(clips, sites, strict=True):
        if clip.pairs:
            at_site[site] |= clip.pairs
    counts = Counter(pair for pairs in at_site.values() for pair in pairs)
    minority = {pair: min(count, len(at_site) - count) for pair, count in counts.items()}
    telling = [pair for pair in sorted(minority) if minority[pair] >= FEWEST_SITES]
    return sorted(telling, key=lambda pair: -minority[pair])[:MOST_PAIRS]


def place_table(labels: Sequence[str], telling: Sequence[str], clips: Sequence[Clip]) -> PairTable:
    """Columns: the rules' shift of each label, 1 if the rules know a pair, and 1 for each of `telling`."""
    rules = prior_table(labels)
    pairs = [*rules.pairs, *sorted(set(telling).difference(rules.pairs))]
    others = len(pairs) - len(rules.pairs)
    # The least of each column never changes a maximum.
    shifts = np.vstack([rules.rows, np.tile(rules.rows.min(axis=0), (others, 1))])
    ruled = np.arange(len(pairs)) < len(rules.pairs)
    present = np.array(pairs)[:, None] == np.array(telling, dtype=str)
    placed = [clip.pairs for clip in clips if clip.pairs]
    usual = [np.mean([pair in own for own in placed]) for pair in telling]
    unknown = np.concatenate([np.zeros(len(labels) + 1), usual])
    return PairTable(pairs, np.column_stack([shifts, ruled, present]), unknown, "max")


def rule_shifts(contexts: np.ndarray, labels: int) -> np.ndarray:
    """What the starter's own table gives."""
    return contexts[:, :labels] * contexts[:, labels, None]


def places_of(contexts: np.ndarray, table: PairTable, labels: int) -> np.ndarray:
    """How each square differs from the usual one. All zeros where the place is unknown."""
    return (contexts - table.unknown)[:, labels + 1 :]
