"""The fleet on stdout: a table on a terminal, JSON Lines otherwise."""

import contextlib
import logging
import sys
import time
from collections.abc import Sequence
from datetime import datetime, timezone

from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.text import printable
from geoat_edge.watch.feed import Feed
from geoat_edge.watch.fleet import Row

REFRESH_S = 1


def show_once(feed: Feed, seconds: float) -> None:
    time.sleep(seconds)
    if sys.stdout.isatty():
        Console().print(_screen(feed))
    else:
        _print_lines(feed.fleet.rows(datetime.now(timezone.utc)))
    if feed.fault:
        raise ServiceError(feed.fault)


def show_live(feed: Feed) -> None:
    with contextlib.suppress(KeyboardInterrupt):
        if sys.stdout.isatty():
            _redraw(feed)
        else:
            _print_changes(feed)


def _redraw(feed: Feed) -> None:
    logging.disable(logging.WARNING)  # the screen shows the fault
    with Live(screen=True, auto_refresh=False) as live:
        while True:
            live.update(_screen(feed, most_rows=live.console.height), refresh=True)
            time.sleep(REFRESH_S)


def _print_changes(feed: Feed) -> None:
    printed: dict[str, Row] = {}
    while True:
        time.sleep(REFRESH_S)
        rows = feed.fleet.rows(datetime.now(timezone.utc))
        _print_lines([row for row in rows if row != printed.get(row.node)])
        printed = {row.node: row for row in rows}


def _print_lines(rows: Sequence[Row]) -> None:
    for row in rows:
        print(row.model_dump_json(), flush=True)


def _screen(feed: Feed, most_rows: int | None = None) -> Group:
    now = datetime.now(timezone.utc)
    rows = feed.fleet.rows(now)
    table = Table(
        Column("NODE", overflow="fold", max_width=24),
        Column("VERSION", overflow="fold", max_width=12),
        Column("MODEL", overflow="fold", max_width=20),
        Column("LAST SEEN", justify="right", no_wrap=True),
        Column("LAeq", justify="right", no_wrap=True),
        Column("TAGS", ratio=2),
        Column("FAULTS", ratio=3, style="red", overflow="fold"),
        box=None,
        expand=True,
        pad_edge=False,
    )
    for row in rows[:most_rows]:
        cells = (
            row.node,
            row.version or "-",
            row.model or "-",
            _age((now - row.last_seen).total_seconds()) if row.last_seen else "-",
            f"{row.LAeq:.1f} {row.unit}" if row.unit else "-",
            ", ".join(f"{tag.label} {tag.score:.2f}" for tag in row.tags) or "-",
            "; ".join(row.faults),
        )
        table.add_row(*map(_plain, cells))
    summary = f"Nodes: {len(rows)}, with faults: {sum(bool(row.faults) for row in rows)}"
    return Group(Text.assemble(summary, "  ", (feed.fault or "", "bold red")), table)


def _age(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit} ago"
    return f"{max(seconds, 0):.0f} s ago"


def _plain(text: str) -> Text:
    return Text(printable(text))
