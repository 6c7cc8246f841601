"""`geoat-edge model`: install, roll back and describe the node's model."""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from geoat_edge.core.flags import with_settings
from geoat_edge.core.program import new_app
from geoat_edge.core.settings import StateSettings
from geoat_edge.model.settings import ModelSettings
from geoat_edge.settings import WithholdSettings

log = logging.getLogger(__name__)
app = new_app("Install, roll back or describe the node's model.")


@app.command()
@with_settings
def install(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A bundle from geoat-export.")],
    settings: WithholdSettings,
) -> None:
    """Test a bundle and make it this node's model.

    A daemon that runs with the same --state-dir, and without --model, takes it up between two windows.
    """
    from geoat_edge.model.bundle import open_bundle
    from geoat_edge.model.installed import InstalledModels
    from geoat_edge.privacy import check_withheld

    check_withheld(open_bundle(folder).manifest.labels, settings.withhold)
    log.info("installed %s in %s", InstalledModels(settings).install(folder).id, settings.state_dir)


@app.command()
@with_settings
def rollback(settings: StateSettings) -> None:
    """Go back to the model before the last install."""
    from geoat_edge.model.installed import InstalledModels

    bundle = InstalledModels(settings).rollback()
    log.info("went back to %s", bundle.id if bundle else "the starter")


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
