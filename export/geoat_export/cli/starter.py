"""`geoat-export starter`: the starter model as a bundle, for a fleet or with classes of one's own."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from geoat_export.extras import needing_the_export_extra

log = logging.getLogger(__name__)


def starter(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the bundle. One there is replaced.")],
    classes: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Sounds to add: one name a line, or a .toml file with descriptions and example clips.",
        ),
    ] = None,
    light: Annotated[bool, typer.Option("--light", help="Write the light model, for small boards.")] = False,
) -> None:
    """Write the starter model as a bundle for CPUs and GPUs, to copy to nodes."""
    from geoat_edge.model.starter.build import build_starter, shipped
    from geoat_edge.model.starter.cache import encoder_weights
    from geoat_export.destination import bundle_destination
    from geoat_train.starter.classes import read_classes

    added = read_classes(classes) if classes else {}
    with bundle_destination(out) as folder:
        encoder, head = shipped("light" if light else "starter")
        weights = {} if light else encoder_weights()
        if added:
            with needing_the_export_extra():
                from geoat_train.starter.adding import with_classes

            head = with_classes(weights, encoder, head, added)
        bundle = build_starter(weights, encoder, head, folder, ("int8", "fp16"))
    log.info("wrote %s, with %d classes, to %s", bundle.id, len(head.thresholds), out)
