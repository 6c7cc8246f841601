"""`geoat-hub dataset` and `geoat-hub clips`"""

import getpass
import logging
import os
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from geoat_edge.core.errors import InputError, UsageError, first_problem
from geoat_edge.core.flags import with_settings
from geoat_edge.core.messages import format_time
from geoat_edge.core.program import new_app
from geoat_edge.core.settings import NodeSettings
from geoat_hub.review.settings import ImportSettings
from geoat_hub.settings import DataSettings

log = logging.getLogger(__name__)
app, clips = new_app(""), new_app("Import clips of sound, and see who has listened to them.")
app.add_typer(clips, name="clips")


@app.command()
@with_settings
def dataset(
    settings: DataSettings,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, which will hold sound.")],
    node: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Only these; 'bus-*' matches several.")
    ] = None,
) -> None:
    """Write the labelled clips as a data set for geoat-train."""
    from geoat_hub.hub import Hub
    from geoat_hub.review.dataset import write_dataset

    user = os.environ.get("SUDO_USER") or getpass.getuser()
    origins = write_dataset(Hub(settings), out, node or [], f"{user} (command line)")
    parts = ", ".join(f"{count:,} {origin}" for origin, count in sorted(origins.items()))
    log.info("wrote %s clips to %s: %s", f"{origins.total():,}", out, parts)


@clips.command("import")
@with_settings
def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Recordings, or folders of them.")],
    settings: ImportSettings,
    node: Annotated[str, typer.Option(metavar="NAME", help="A name for the recorder or its site.")],
) -> None:
    """Cut other recorders' files into clips to label."""
    from geoat_hub.hub import Hub
    from geoat_hub.review.importing import import_recordings

    try:
        NodeSettings(node=node)
    except ValidationError as error:
        raise UsageError(f"--{first_problem(error)}") from None
    tally = import_recordings(Hub(settings, create=True), files, node, settings)
    drawn = f", drawn from {tally.windows:,} windows by --most" if tally.windows > settings.most else ""
    log.info(
        "added %d clips%s; %d were there already, %d silent", tally.added, drawn, tally.known, tally.silent
    )
    for problem in tally.problems[:-1]:
        log.warning("%s", problem)
    if tally.problems:
        raise InputError(tally.problems[-1])


@clips.command("log")
@with_settings
def show_log(settings: DataSettings) -> None:
    """Print who has listened to, labelled, deleted or exported which clip."""
    from geoat_hub.hub import Hub

    for when, user, deed, clip, node in Hub(settings).database.rows("SELECT * FROM clip_log ORDER BY rowid"):
        moment = format_time(datetime.fromtimestamp(when, timezone.utc))
        print(f"{moment}  {deed:<10}  clip {clip} of {node or 'an erased node'}  by {user}")
