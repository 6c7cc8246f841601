"""`geoat-edge model`: install, roll back and describe the node's model."""

import json
import logging
from typing import Annotated

import typer

from geoat_edge.core.flags import with_settings
from geoat_edge.core.program import new_app
from geoat_edge.core.settings import StateSettings
from geoat_edge.model.catalogue import METAVAR, model_choice, open_model
from geoat_edge.model.settings import ModelSettings
from geoat_edge.settings import WithholdSettings

log = logging.getLogger(__name__)
app = new_app("Install, roll back or describe the node's model.")


@app.command()
@with_settings
def install(
    model: Annotated[str, typer.Argument(metavar=METAVAR, help="A bundle, or a built-in model.")],
    settings: WithholdSettings,
) -> None:
    """Test a bundle and make it this node's model.

    A daemon that runs with the same --state-dir, and without --model, takes it up between two windows.
    """
    from geoat_edge.model.installed import InstalledModels
    from geoat_edge.privacy import check_withheld

    choice = model_choice(model)
    check_withheld(open_model(choice).manifest.labels, settings.withhold)
    log.info("installed %s in %s", InstalledModels(settings).install(choice).id, settings.state_dir)


@app.command()
@with_settings
def rollback(settings: StateSettings) -> None:
    """Go back to the model before the last install."""
    from geoat_edge.model.installed import InstalledModels

    log.info("went back to %s", InstalledModels(settings).rollback())


@app.command()
@with_settings
def info(
    settings: ModelSettings,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")] = False,
) -> None:
    """Show the model's labels, provenance, metrics, back end and latency."""
    from geoat_edge.model.info import as_text, describe
    from geoat_edge.model.loading import load_tagger

    facts = describe(load_tagger(settings))
    print(json.dumps(facts) if as_json else as_text(facts))
