"""Whether a node travels, and where it stood if it does not."""

import math
from dataclasses import dataclass, replace
from itertools import groupby

from geoat_edge.analysis.calendar import HOUR_S
from geoat_edge.analysis.database import Database
from geoat_edge.analysis.selection import Selection
from geoat_edge.maps.grid import METRES_PER_DEGREE

# A fixed node's GPS wanders less than this.
_SAME_PLACE_M = 150
# The rarest positions are a receiver's errors. So may a few more places be, if each is rare.
_ERRORS = 0.01
_RARE, _MAX_RARE = 0.05, 3
_MAX_CELLS = 100
_FEWEST_WINDOWS = 10
# A coarsened position flips between the cells that meet at a corner.
_MAX_FLIPS = 4


@dataclass(frozen=True)
class Stay:
    lat: float
    lon: float
    since: float
    until: float
    windows: int
    exact: bool  # every position is the same
    places: int = 1

    def metres_to(self, other: "Stay") -> float:
        east = ((self.lon - other.lon + 180) % 360 - 180) * math.cos(math.radians(self.lat))
        return math.hypot(east, self.lat - other.lat) * METRES_PER_DEGREE

    def joined(self, other: "Stay") -> "Stay":
        return replace(
            self if self.windows >= other.windows else other,
            since=min(self.since, other.since),
            until=max(self.until, other.until),
            windows=self.windows + other.windows,
        )


def stays(db: Database, places: str, selection: Selection) -> dict[str, list[Stay]]:
    """For each node that has a position, its sites in order of time. A node that travels has none."""
    found = db.execute(f"""
        SELECT node, lat, lon, since, until, windows, exact FROM (
            SELECT node, sum(lat_sum) / sum(windows) AS lat, sum(lon_sum) / sum(windows) AS lon,
                coalesce(min(since), 0) AS since, coalesce(max(until), 0) AS until,
                sum(windows)::BIGINT AS windows, min(low) = max(high) AS exact
            FROM {places} WHERE t IS NULL OR (until >= {selection.first} AND since < {selection.last})
            GROUP BY node, y, x)
        WINDOW heavier AS (PARTITION BY node ORDER BY windows DESC, since ROWS UNBOUNDED PRECEDING)
        QUALIFY sum(windows) OVER heavier - windows < {1 - _ERRORS} * sum(windows) OVER (PARTITION BY node)
            AND row_number() OVER heavier <= {_MAX_CELLS}
        ORDER BY node, windows DESC, since""").fetchall()
    return {
        node: _sites([Stay(*cell[1:]) for cell in own]) for node, own in groupby(found, lambda cell: cell[0])
    }


def _sites(cells: list[Stay]) -> list[Stay]:
    if len(cells) == _MAX_CELLS:
        return []
    places: list[Stay] = []
    for cell in cells:
        for at, place in enumerate(places):
            if place.metres_to(cell) <= _SAME_PLACE_M:
                places[at] = place.joined(cell)
                break
        else:
            places.append(cell)
    total = sum(place.windows for place in places)
    common = [place for place in places if place.windows >= _RARE * total]
    return _in_turn(places) or (_in_turn(common) if len(places) - len(common) <= _MAX_RARE else [])


def _in_turn(places: list[Stay]) -> list[Stay]:
    """The places as long stays, one after another; none if the node passed through or came back."""
    sites: list[Stay] = []
    for place in sorted(places, key=lambda place: place.since):
        if not sites or place.since > sites[-1].until:
            sites.append(place)
        elif place.exact and sites[-1].exact and sites[-1].places < _MAX_FLIPS:
            sites[-1] = replace(sites[-1].joined(place), places=sites[-1].places + 1)
        else:
            return []
    settled = all(site.until - site.since >= HOUR_S and site.windows >= _FEWEST_WINDOWS for site in sites)
    return sites if settled or len(sites) == 1 else []
