"""`geoat-export bundle`: a trained run becomes a checked bundle."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from geoat_edge.core.flags import config_file, load_settings, with_settings
from geoat_edge.core.program import importing
from geoat_edge.maps.settings import MapSettings
from geoat_export.extras import needing_the_export_extra
from geoat_export.settings import BundleSettings

log = logging.getLogger(__name__)


@with_settings
def bundle(
    context: typer.Context,
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A folder from geoat-train fit.")],
    settings: BundleSettings,
    maps: Annotated[
        list[Path] | None,
        typer.Option(
            "--map", metavar="FILE", help="Also learn every tag of this map or extract; repeatable."
        ),
    ] = None,
) -> None:
    """Export a trained model as a bundle, and compare each of its graphs with PyTorch."""
    with needing_the_export_extra(), importing():
        from geoat_export.bundling import export_bundle
        from geoat_export.comparison import as_table

    if not maps:  # a flag that repeats cannot be a setting, but GEOAT_MAP and the config's key still count
        config = config_file(context.params["config"])
        configured = load_settings(MapSettings, {}, config, beside=BundleSettings).map
        maps = [configured] if configured else []
    exported = export_bundle(run, maps, settings)
    print(as_table(exported.manifest.metrics["export"]))
    log.info("wrote %s to %s", exported.id, exported.folder)
