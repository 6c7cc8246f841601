"""What an operator keeps out of records: chosen classes, and exact positions."""

import math
from collections.abc import Sequence

from geoat_edge.core.errors import UsageError
from geoat_edge.core.messages import Position

METRES_PER_DEGREE = 111_320


def shown_labels(labels: Sequence[str], withheld: Sequence[str]) -> list[str]:
    hidden = {label.casefold() for label in withheld}
    return [label for label in labels if label.casefold() not in hidden]


def check_withheld(labels: Sequence[str], withheld: Sequence[str]) -> None:
    """A misspelt class would be published, so it is refused."""
    if unknown := shown_labels(withheld, labels):
        raise UsageError(f"--withhold: the model has no class {unknown[0]!r}; it has {', '.join(labels)}")


def coarsened(position: Position, cell_m: float) -> Position:
    """The centre of the position's cell. The grid is fixed, so averaging records reveals nothing more."""
    lat = _cell_centre(position.lat, 90, 180 * METRES_PER_DEGREE / cell_m)
    lon = _cell_centre(position.lon, 180, 360 * METRES_PER_DEGREE * math.cos(math.radians(lat)) / cell_m)
    # Built afresh: speeds would add up to the way along a street, and accuracy varies with the place.
    return Position(lat=lat, lon=lon, source=position.source, age_s=position.age_s)


def _cell_centre(degrees: float, limit: float, cells: float) -> float:
    count = max(1, int(cells))
    step = 2 * limit / count
    return round((min(int((degrees + limit) / step), count - 1) + 0.5) * step - limit, 6)
