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
) -> None:
    """Write the starter model as a bundle for CPUs and GPUs, to copy to nodes."""
    from geoat_edge.model.starter.adapters import Adapters
    from geoat_edge.model.starter.build import build_starter
    from geoat_edge.model.starter.cache import encoder_weights
    from geoat_edge.model.starter.head import Head
    from geoat_export.destination import bundle_destination
    from geoat_train.starter.classes import read_classes

    added = read_classes(classes) if classes else {}
    with bundle_destination(out) as folder:
        weights, adapters, head = encoder_weights(), Adapters.load(), Head.load()
        if added:
            with needing_the_export_extra():
                from geoat_train.starter.adding import with_classes

            head = with_classes(weights, adapters, head, added)
        bundle = build_starter(weights, adapters, head, folder, ("int8", "fp16"))
    log.info("wrote %s, with %d classes, to %s", bundle.id, len(head.thresholds), out)
