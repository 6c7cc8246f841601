"""`geoat-edge report`"""

import logging
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import typer
from pydantic import Field, field_validator

from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.core.flags import with_settings
from geoat_edge.core.settings import Shown, StateSettings, UserPath

log = logging.getLogger(__name__)


class ReportSettings(StateSettings):
    map: Annotated[UserPath | None, Shown("FILE")] = Field(
        default=None,
        description="An OpenStreetMap extract or a pack, whose streets are drawn behind the nodes.",
    )
    timezone: Annotated[ZoneInfo | None, Shown("ZONE")] = Field(
        default=None, description="The nodes' zone, such as Europe/Helsinki. Lden and Lnight need it."
    )
    periods: Annotated[tuple[int, int, int], Shown("H,H,H")] = Field(
        default=(7, 19, 23),
        description="The hours at which day, evening and night begin.  [default: 7,19,23]",
    )

    @field_validator("periods", mode="plain")
    @classmethod
    def _are_three_hours(cls, periods: Any) -> tuple[int, ...]:
        parts = periods if isinstance(periods, list | tuple) else str(periods).split(",")
        texts = [str(part).strip().removesuffix(":00") for part in parts]
        hours = tuple(int(text) for text in texts if text.isdecimal())
        if not (len(hours) == len(texts) == 3 and 0 < hours[0] < hours[1] < hours[2] <= 24):
            raise ValueError(f"{periods!r} must be three rising whole hours up to 24, such as 7,19,23")
        return hours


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
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a page that exists.")] = False,
) -> None:
    """Turn records into one HTML page that works offline."""
    from geoat_edge.maps.map_file import open_map
    from geoat_edge.report.backdrop import backdrop
    from geoat_edge.report.indicators import Periods
    from geoat_edge.report.page import render_page
    from geoat_edge.report.reading import Damage, read_all
    from geoat_edge.report.summary import summarise
    from geoat_edge.report.table import tabulate
    from geoat_edge.sinks.files.output import check_writable, write_whole

    if output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--output: {output} must end in .html")
    check_writable(output, overwrite)
    pack = open_map(settings.map, settings) if settings.map else None
    damage = Damage()
    table = tabulate(read_all(records, damage), settings.timezone)
    summary = summarise(table, settings.timezone, Periods(*settings.periods))
    summary["backdrop"] = backdrop(pack, table.rows) if pack else None
    if pack and not summary["backdrop"]:
        log.warning(
            "no streets are drawn: %s has none at the nodes, or they are over 50 km apart", settings.map
        )
    for line in summary["warnings"]:
        log.warning(line)
    if damage.lines:
        summary["warnings"].append(f"Damaged lines in the input, left out: {damage.lines:,}.")
    write_whole(output, lambda file: file.write(render_page(summary, title)), overwrite)
    log.info("wrote %s from %s records", output, f"{len(table.rows):,}")
    if damage.lines:
        raise InputError(f"{damage.first}; damaged lines left out of the report: {damage.lines:,}")
