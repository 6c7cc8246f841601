"""`geoat-edge watch`"""

from typing import Annotated

import typer

from geoat_edge.core.flags import with_settings
from geoat_edge.mqtt.settings import BrokerSettings


@with_settings
def watch(
    settings: BrokerSettings,
    nodes: Annotated[
        list[str] | None, typer.Argument(metavar="NODE", help="Only these; 'bus-*' matches several.")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(min=0, metavar="N", help="Listen this long, then print every node once.")
    ] = None,
) -> None:
    """Show a fleet live: each node's last sign of life, level, tags and faults."""
    from geoat_edge.watch.display import show_live, show_once
    from geoat_edge.watch.feed import Feed
    from geoat_edge.watch.fleet import Fleet

    with Feed(settings, Fleet(nodes or ["*"])) as feed:
        if seconds is None:
            show_live(feed)
        else:
            show_once(feed, seconds)
