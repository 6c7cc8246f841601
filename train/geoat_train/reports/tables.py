"""Results as Markdown tables, which read as well on a terminal."""

from collections.abc import Sequence
from typing import Any

from geoat_edge.core.text import printable

CONDITIONS = {"test": "With place", "test_withheld": "Place withheld", "test_shuffled": "Place shuffled"}
METRIC_NAMES = {
    "macro_map": "Macro mAP", "micro_map": "Micro mAP", "macro_auc": "Macro AUC", "micro_auc": "Micro AUC",
    "macro_f1": "Macro F1", "micro_f1": "Micro F1", "samples_f1": "F1 by clip at 0.5",
}  # fmt: skip

Table = Sequence[Sequence[str]]  # the first row is the header


def markdown(table: Table) -> str:
    rows = [[_plain(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _plain(cell: str) -> str:
    """A label must not break the table or steer the terminal."""
    return printable(cell).replace("|", r"\|")


def figure(value: float | None, style: str = ".3f") -> str:
    return "-" if value is None else format(value, style)


def assessment_table(metrics: dict[str, Any]) -> str:
    """One model's figures, overall and for each label."""
    parts, titles = [metrics[condition] for condition in CONDITIONS], list(CONDITIONS.values())
    if parts[0] == parts[1] == parts[2]:
        parts, titles = parts[:1], ["Score"]
    overall = [[title, *(figure(part[key]) for part in parts)] for key, title in METRIC_NAMES.items()]
    by_label = [
        [f"AP of {label} ({count})", *(figure(part["ap"][label]) for part in parts)]
        for label, count in parts[0]["positives"].items()
    ]
    at_thresholds = [
        [f"{key.title()} of {label}", *(figure(part[key][label]) for part in parts)]
        for label in parts[0].get("precision", ())  # runs of 0.1.0 have none
        for key in ("precision", "recall")
    ]
    return markdown([[f"{parts[0]['clips']} clips", *titles], *overall, *by_label, *at_thresholds])
