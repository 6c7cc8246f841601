"""`geoat-edge context`: what the map says about a position."""

from typing import Annotated

from pydantic import Field

from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.core.flags import with_settings
from geoat_edge.core.settings import Shown
from geoat_edge.core.text import printable
from geoat_edge.maps.osm_pairs import LARGEST_SIDE_M, SMALLEST_SIDE_M, SquareRule
from geoat_edge.maps.settings import MapSettings
from geoat_edge.position.settings import PositionSettings


class ContextSettings(MapSettings, PositionSettings):
    side: Annotated[float, Shown("METRES")] = Field(
        default=1000, ge=SMALLEST_SIDE_M, le=LARGEST_SIDE_M, description="Side of the square."
    )
    enclosing: bool = Field(
        default=True, description="Count areas that enclose the whole square.  [default: enclosing]"
    )


@with_settings
def context(settings: ContextSettings) -> None:
    """Print the OpenStreetMap tags around a position, one key=value a line."""
    from geoat_edge.maps.surroundings import Surroundings

    if settings.position is None:
        raise UsageError("give --position LAT,LON")
    rule = SquareRule(side_m=settings.side, enclosing=settings.enclosing)
    with Surroundings(settings) as surroundings:
        place = surroundings.look_up(settings.position, rule)
    if not place.pairs:
        raise InputError(place.why_none)
    for pair in sorted(place.pairs):
        print(printable(pair))
