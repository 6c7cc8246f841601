"""The rules of prior.toml as a table of OSM pairs, which pools to a shift for each logit."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tomli

from geoat_edge.model.context import PairTable


def prior_table(labels: Sequence[str]) -> PairTable:
    """A pair's row has `near` for the labels that it supports, and `away` for the rest."""
    document = tomli.loads(Path(__file__).with_name("prior.toml").read_text(encoding="utf-8"))
    places = {
        name: {f"{key}={value}" for key, values in keys.items() for value in values}
        for name, keys in document["places"].items()
    }
    pairs = sorted(set().union(*places.values()))
    rows = np.zeros((len(pairs), len(labels)), np.float32)
    for label, rule in document["rules"].items():
        for row, pair in zip(rows, pairs, strict=True):
            shifts = [shift for place, shift in rule["near"].items() if pair in places[place]]
            row[labels.index(label)] = max(shifts, default=rule.get("away", 0))
    return PairTable(pairs, rows, np.zeros(len(labels)), "max")
