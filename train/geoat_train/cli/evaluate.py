"""`geoat-train evaluate`: a run's or a bundle's figures."""

import json
from pathlib import Path
from typing import Annotated

import typer

from geoat_edge.core.flags import with_settings
from geoat_train.settings import EvaluateSettings


@with_settings
def evaluate(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A run or a bundle.")],
    settings: EvaluateSettings,
    data: Annotated[
        Path | None,
        typer.Argument(metavar="[DATA]", help="A CSV, a data set or a run.  [default: the run's test clips]"),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
) -> None:
    """Score a model with each clip's place, without it, and with another's."""
    from geoat_train import evaluation
    from geoat_train.reports.tables import assessment_table

    metrics = evaluation.evaluate(model, data, settings)
    print(json.dumps(metrics, indent=1) if as_json else assessment_table(metrics))
