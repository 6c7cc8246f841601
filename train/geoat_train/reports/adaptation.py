"""An adaptation's figures before and after, and in plain words whether it helped."""

from typing import Any

from geoat_edge.core.text import printable
from geoat_train.reports.tables import figure, markdown

_SCORED = {
    "site": "each by a model that had not met its site",
    "paper": "each by a model that had not met it, but had met its site, which flatters the change",
    "files": "those of the split's test.csv",
}
_NOTABLE = 0.02  # of AP or F1


def adaptation_report(metrics: dict[str, Any]) -> str:
    about, after = metrics["adaptation"], metrics["test"]
    lines = [f"Learnt from {about['clips']} clips. Scored {after['clips']}, {_SCORED[about['split']]}."]
    if not about["unbiased"]:
        lines.append(
            "Too few clips were drawn at random, so chosen ones are scored, which flatters the change."
        )
    elif about["chosen"]:
        lines.append(f"{about['chosen']} chosen clips are not scored, since they are no fair sample.")
    lines += ["", _table(metrics), ""]
    if about["unchanged"]:
        lines.append(f"{len(about['unchanged'])} classes have too few labels, and score exactly as before.")
    if metrics["test_withheld"] != after:
        own, withheld, shuffled = (
            figure(metrics[name]["macro_map"]) for name in ("test", "test_withheld", "test_shuffled")
        )
        lines.append(f"Macro mAP is {own} with the place, {withheld} without, and {shuffled} with another's.")
    return "\n".join([*lines, *map(printable, _verdict(metrics))])


def _table(metrics: dict[str, Any]) -> str:
    about, before, after = metrics["adaptation"], metrics["before"], metrics["test"]

    def cell(label: str, key: str) -> str:
        now = figure(after[key][label], ".2f")
        return f"{figure(before[key][label], '.2f')} -> {now}" if label in about["changed"] else now

    states = {label: state for state in ("changed", "added", "unchanged") for label in about[state]}
    rows = [
        [label, str(count), state, *(cell(label, key) for key in ("ap", "precision", "recall"))]
        for label, state in states.items()
        if (count := after["positives"].get(label, 0)) or state != "unchanged"
    ]
    return markdown([["Class", "Clips", "Is", "AP", "Precision", "Recall"], *rows])


def _verdict(metrics: dict[str, Any]) -> list[str]:
    about, before, after = metrics["adaptation"], metrics["before"], metrics["test"]
    lines = []
    if gain := about["gain"]:
        scored = [label for label in about["changed"] if after["positives"][label]]
        f1_before, f1_after = (
            sum(part["f1"][name] for name in scored) / len(scored) for part in (before, after)
        )
        if gain["low"] > 0:
            lines.append("Better than the starter.")
        elif gain["macro_map"] > 0:
            lines.append("Not clearly better than the starter: the gain may be chance. Label more clips.")
        else:
            lines.append("No better than the starter at telling clips apart.")
        lines.append(
            f"The changed classes' mean AP moves by {gain['macro_map']:+.3f} "
            f"(90% interval {gain['low']:+.3f} to {gain['high']:+.3f}), "
            f"and their tags' F1 from {f1_before:.2f} to {f1_after:.2f}."
        )
        if f1_after < f1_before - _NOTABLE:
            lines.append("Its tags are worse than the starter's, so label more clips before you roll it out.")
        if worse := [name for name in scored if after["ap"][name] < before["ap"][name] - _NOTABLE]:
            lines.append(f"Worse than before: {', '.join(worse)}.")
    elif about["changed"]:
        lines.append(
            "No scored clip has a changed class, so nothing shows that this is better than the starter."
        )
    for label in about["added"]:
        if count := after["positives"][label]:
            chance = count / (count + after["negatives"][label])
            lines.append(
                f"{label} is new: its AP is {after['ap'][label]:.2f}, and guessing gives {chance:.2f}."
            )
    return lines
