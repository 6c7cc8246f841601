"""`geoat-hub import`, `export`, `name` and `erase`"""

import logging
import sys
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.core.flags import with_settings
from geoat_hub.settings import DataSettings, ViewSettings

log = logging.getLogger(__name__)
Node = Annotated[str, typer.Argument(metavar="NODE")]


@with_settings
def import_(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="JSON Lines, CSV or GeoJSON; - is stdin.")
    ],
    settings: DataSettings,
) -> None:
    """Add records, events and alerts from files. What the hub has already counts once."""
    from geoat_hub.hub import Hub
    from geoat_hub.transfer.importing import import_files

    tally = import_files(Hub(settings, create=True), files)
    added = ", ".join(f"{count:,} {kind}" for kind, count in tally.added.items() if count)
    log.info("added %s; %s were there already", added or "nothing", f"{tally.repeats:,}")
    if tally.damage.lines:
        raise InputError(f"{tally.damage.first}; left out in all: {tally.damage.lines:,}")


@with_settings
def export(
    settings: ViewSettings,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help=".jsonl, .csv, .geojson, .parquet or .html")
    ],
    node: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Only these; 'bus-*' matches several.")
    ] = None,
    first: Annotated[
        str | None,
        typer.Option("--from", metavar="TIME", help="Such as 2027-01-05T14:00, in the hub's zone."),
    ] = None,
    last: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="The end. A date alone includes its day.")
    ] = None,
    what: Annotated[
        str,
        typer.Option(
            metavar="KIND",
            help="Records: windows, events, alerts, health. Views: nodes, period, sites, routes, alert-list.",
        ),
    ] = "windows",
    title: Annotated[str, typer.Option(metavar="TEXT", help="The HTML report's heading.")] = "Noise report",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a file that exists.")] = False,
) -> None:
    """Write records, a view of them, or the offline report. By default, everything that the hub has."""
    from geoat_edge.core.files import atomic
    from geoat_edge.sinks.files.output import check_writable
    from geoat_hub import views
    from geoat_hub.hub import Hub
    from geoat_hub.transfer import exporting

    form: Any = output.suffix.lower()[1:]
    kind: Any = what
    if form not in get_args(exporting.Format):
        raise UsageError(f"--output: {output} must end in .jsonl, .csv, .geojson, .parquet or .html")
    if kind not in get_args(exporting.What):
        raise UsageError(f"--what: choose among {', '.join(get_args(exporting.What))}")
    check_writable(output, overwrite)
    hub = Hub(settings)
    query = views.Query.model_construct(node=",".join(node or ["*"]), first=first, last=last)
    as_view = form == "html" or what in ("period", "sites", "routes")
    selection, warnings = views.select_all(hub, query, as_view)
    for line in warnings:
        log.warning(line)
    with atomic(output) as draft:
        count = exporting.export(
            hub, query, selection, kind, form, draft, title=title, bounded=False, warnings=warnings
        )
    log.info("wrote %s%s", output, "" if count is None else f" with {count:,} rows")


@with_settings
def name(
    node: Node,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="An empty text removes the name.")],
    settings: DataSettings,
) -> None:
    """Give a node a name for pages and notifications."""
    from geoat_hub.hub import Hub
    from geoat_hub.nodes import rename

    rename(Hub(settings), node, text)


@with_settings
def erase(
    node: Node,
    settings: DataSettings,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Delete everything that the hub holds of one node."""
    from geoat_hub import upkeep
    from geoat_hub.hub import Hub

    hub = Hub(settings)
    if not yes and not sys.stdin.isatty():
        raise UsageError("erasing cannot be undone; confirm it with --yes")
    if yes or typer.confirm(f"Erase all data of {node!r} for good?", abort=True):
        log.info("erased %s messages", f"{upkeep.erase(hub, node):,}")
