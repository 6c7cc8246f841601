"""What an operator keeps out of records: chosen classes, and exact positions."""

import math
from collections.abc import Sequence

from geoat_edge.core.errors import UsageError
from geoat_edge.core.messages import Position

METRES_PER_DEGREE = 111_320
# A node keeps its cell until it is this far outside it, which is more than a standing receiver wanders.
MARGIN_M = 50
# After this many windows in one cell it stands, and a few fixes up to STRAY_M outside are reflections.
STANDING_WINDOWS = 30
STRAY_WINDOWS = 3
STRAY_M = 200


def shown_labels(labels: Sequence[str], withheld: Sequence[str]) -> list[str]:
    hidden = {label.casefold() for label in withheld}
    return [label for label in labels if label.casefold() not in hidden]


def check_withheld(labels: Sequence[str], withheld: Sequence[str]) -> None:
    """A misspelt class would be published, so it is refused."""
    if unknown := shown_labels(withheld, labels):
        raise UsageError(f"--withhold: the model has no class {unknown[0]!r}; it has {', '.join(labels)}")


class Coarsener:
    """Keeps a node in one cell. Were it to flip between two, the share of each would give its place away."""

    def __init__(self, least_m: float | None) -> None:
        """`least_m` is the node's own setting. A wider one that comes later only ever sees that grid."""
        self.cell: Position | None = None
        self.cell_m = self._least_m = least_m
        self.windows = self._strays = 0

    def hold(self, cell: Position, cell_m: float, windows: int) -> None:
        """Goes on from an earlier run."""
        if self._least_m in (None, cell_m):
            self.cell, self.cell_m, self.windows = cell, cell_m, windows

    def apply(self, position: Position, cell_m: float) -> Position:
        own_m = self._least_m or cell_m
        if self.cell and own_m == self.cell_m and self._stays(self.cell, position, own_m):
            self.windows += 1
        else:
            self.cell, self.cell_m, self.windows, self._strays = coarsened(position, own_m), own_m, 1, 0
        centre = Position(lat=self.cell.lat, lon=self.cell.lon, source=position.source, age_s=position.age_s)
        return centre if cell_m == own_m else coarsened(centre, cell_m)

    def _stays(self, cell: Position, position: Position, cell_m: float) -> bool:
        east = ((position.lon - cell.lon + 180) % 360 - 180) * math.cos(math.radians(cell.lat))
        outside_m = max(abs(position.lat - cell.lat), abs(east)) * METRES_PER_DEGREE - cell_m / 2
        self._strays = self._strays + 1 if outside_m > min(MARGIN_M, cell_m) else 0
        is_stray = self.windows >= STANDING_WINDOWS and self._strays <= STRAY_WINDOWS and outside_m < STRAY_M
        return position.source != "fixed" and (not self._strays or is_stray)


def coarsened(position: Position, cell_m: float) -> Position:
    """The centre of the position's cell, in a fixed grid."""
    lat = _cell_centre(position.lat, 90, 180 * METRES_PER_DEGREE / cell_m)
    lon = _cell_centre(position.lon, 180, 360 * METRES_PER_DEGREE * math.cos(math.radians(lat)) / cell_m)
    # Built afresh: speeds would add up to the way along a street, and accuracy varies with the place.
    return Position(lat=lat, lon=lon, source=position.source, age_s=position.age_s)


def _cell_centre(degrees: float, limit: float, cells: float) -> float:
    count = max(1, int(cells))
    step = 2 * limit / count
    return round((min(int((degrees + limit) / step), count - 1) + 0.5) * step - limit, 6)
