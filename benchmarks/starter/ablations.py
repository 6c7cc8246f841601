"""What each part of the design adds on SONYC, for heads that have not met it. In PyTorch, on kept scenes."""

from dataclasses import replace

import numpy as np
import torch

from benchmarks.starter.sonyc import GROUPS, ROWS, cells, figures, material
from geoat_edge.core.labels import BUILT_IN_LABELS
from geoat_edge.model.starter.adapters import MEANING_WIDTH, Adapters
from geoat_edge.model.starter.head import SHARPNESS
from geoat_train.starter.fit_head import fit_head


def ablations(*_):
    own, adapters = material(), Adapters.load()
    mixed, streets = own.examples(adapters)
    updates = [name for name in adapters.arrays if name.startswith(("up.", "mixer.out"))]
    bare_mixed, bare_streets = own.examples(
        Adapters(adapters.arrays | {n: 0 * adapters.arrays[n] for n in updates})
    )

    floorless = replace(mixed, used=mixed.used[mixed.sites == ""])
    one_span = replace(mixed, features=mixed.features[:, :1], matches=mixed.matches[:, :1])
    clips, bare_clips = (examples.features[: len(ROWS)].float() for examples in (streets, bare_streets))
    variants = {
        "The starter": (mixed, clips),
        "No real floors under the head's scenes": (floorless, clips),
        "The whole window, and no spans": (one_span, clips[:, :1]),
        "No adapters": (bare_mixed, bare_clips),
    }
    print(
        "\n| Fitted without SONYC | AP | F1 | AP from text alone | F1 from text alone |"
        + "\n|---"
        + "|--:" * 4
        + "|"
    )
    for name, (scenes, features) in variants.items():
        head, row = fit_head(scenes, None, own.prompts, own.fitted), []
        for by_text in (False, True):
            logits = _logits(head, features, by_text)
            best = np.column_stack(
                [logits[:, np.isin(BUILT_IN_LABELS, m)].max(axis=1) for m in GROUPS.values()]
            )
            row += list(figures(best, best > 0).mean(axis=1)[[0, 3]])
        print(f"| {name} | {cells(row)} |", flush=True)


def _logits(head, features, by_text):
    """As `classify`; or with every class scored as an added one is."""
    own = {name: torch.tensor(array).float() for name, array in head.arrays.items()}
    if by_text:
        own |= {"weights": 0 * own["weights"], "mix": own["text_mix"][:, None], "bias": own["text_bias"]}
    odds = (SHARPNESS * features[..., :MEANING_WIDTH] @ own["prompts"].T).exp()
    match = (odds @ own["members"]).log() + features @ own["weights"]
    lead = match - (odds @ own["rivals"]).log()
    evidence = torch.stack([lead[:, 0], lead.logsumexp(1), match.logsumexp(1)], 1)
    return ((evidence * own["mix"]).sum(1) + own["bias"]).numpy()
