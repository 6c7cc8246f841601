"""Taking out the feed-forward neurons whose output barely varies."""

import numpy as np

from geoat_edge.model.starter.encoder import BLOCKS
from geoat_edge.model.starter.weights import Weights


def pruned(weights: Weights, cuts: Weights) -> Weights:
    """`cuts` lists, for each block, the neurons to take out and their mean outputs, which join the bias."""
    slim = dict(weights)
    for block in BLOCKS:
        neurons, means = cuts[f"{block}neurons"], cuts[f"{block}means"]
        for name in (f"{block}intermediate.dense.weight", f"{block}intermediate.dense.bias"):
            slim[name] = np.delete(weights[name], neurons, axis=0)
        outgoing = weights[f"{block}output.dense.weight"]
        slim[f"{block}output.dense.weight"] = np.delete(outgoing, neurons, axis=1)
        slim[f"{block}output.dense.bias"] = (
            weights[f"{block}output.dense.bias"] + outgoing[:, neurons] @ means
        )
    return slim
