"""`geoat-edge report`"""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.core.flags import with_settings
from geoat_edge.core.zones import zone_named
from geoat_edge.report.settings import ReportSettings

log = logging.getLogger(__name__)


@with_settings
def report(
    records: Annotated[
        list[Path],
        typer.Argument(metavar="RECORDS...", help="JSON Lines or CSV files, plain or .gz; - is stdin."),
    ],
    settings: ReportSettings,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")] = Path(
        "report.html"
    ),
    title: Annotated[str, typer.Option(metavar="TEXT", help="The page's heading.")] = "Noise report",
    node: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Only these nodes, such as 'pole-*'. May be repeated."),
    ] = None,
    first: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="TIME", help="Such as 2027-01-02T23:00; in --timezone unless it has one."
        ),
    ] = None,
    last: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="A date alone includes that day.")
    ] = None,
    limit: Annotated[
        int, typer.Option(metavar="DB", min=-200, max=200, help="The page gives the time above this level.")
    ] = 55,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a page that exists.")] = False,
) -> None:
    """Turn records into one HTML page that works offline."""
    from geoat_edge.analysis.calendar import Calendar
    from geoat_edge.report.page import render_page, streets
    from geoat_edge.report.records import open_records
    from geoat_edge.report.summary import summarise
    from geoat_edge.sinks.files.output import check_writable, write_whole

    if output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--output: {output} must end in .html")
    if title != title.encode(errors="replace").decode():
        raise UsageError("--title is not UTF-8 text")
    calendar = Calendar(zone_named(settings.timezone) if settings.timezone else None, settings.periods)

    def seconds(flag: str, text: str | None) -> float | None:
        try:
            return None if text is None else calendar.seconds(text, end=flag == "--to")
        except ValueError as error:
            raise UsageError(f"{flag}: {error}") from None

    since, until = seconds("--from", first), seconds("--to", last)
    if since is not None and until is not None and since >= until:
        raise UsageError("--to must be after --from")
    check_writable(output, overwrite)
    pack = None
    if settings.map:
        from geoat_edge.maps.map_file import open_map

        pack = open_map(settings.map, settings)
    with open_records(records, calendar, output.parent) as found:
        summary = summarise(found, replace(found.select(node or (), since, until), limit=limit))
    warnings, damage = found.warnings, found.damage
    if found.dated and not calendar.zone:
        warnings.append("Times are in UTC. For local time, Lden and Lnight, give --timezone.")
    figures = [view["figures"] for view in summary["views"] if view["node"]]
    if not (windows := sum(each["windows"] for each in figures)):
        raise InputError("every record is flagged dead or stuck; check the microphone")
    summary |= {"dated": found.dated, "notes": found.notes, "backdrop": streets(pack, summary)}
    if pack and not summary["backdrop"]:
        log.warning(
            "no streets are drawn: %s has none at the nodes, or they are over 50 km apart", settings.map
        )
    for line in warnings:
        log.warning(line)
    if damage.lines:
        warnings.append(f"Damaged lines in the input, left out: {damage.lines:,}.")
    page = render_page(summary | {"warnings": warnings}, title)
    write_whole(output, lambda file: file.write(page), overwrite)
    log.info("wrote %s from %s records", output, f"{windows:,}")
    if damage.lines:
        raise InputError(f"{damage.first}; damaged lines left out of the report: {damage.lines:,}")
