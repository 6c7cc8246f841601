"""`geoat-edge replay`"""

from pathlib import Path
from typing import Annotated

import typer

from geoat_edge.core.flags import with_settings
from geoat_edge.core.program import importing
from geoat_edge.settings import ReplaySettings


@with_settings
def replay(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH", help="Sound or video files, folders of them, or - for a pipe.", readable=False
        ),
    ],
    settings: ReplaySettings,
) -> None:
    """Tag recordings."""
    with importing():
        from geoat_edge.replay.job import replay

    replay(paths, settings)
