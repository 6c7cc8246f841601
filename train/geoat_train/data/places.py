"""Turning clips' coordinates into pairs, with the map code that a node runs."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from geoat_edge.core.errors import InputError
from geoat_edge.core.messages import Position
from geoat_edge.core.progress import progress_bar
from geoat_edge.maps.osm_pairs import SquareRule, canonical, key_of
from geoat_edge.maps.settings import MapSettings
from geoat_edge.maps.surroundings import Surroundings
from geoat_train.data.clips import Clip, Dataset

log = logging.getLogger(__name__)


def with_map_pairs(data: Dataset, map_file: Path, rule: SquareRule) -> Dataset:
    """Clips without coordinates, or where the map is blank, are of an unknown place."""
    positions = sorted({clip.position for clip in data.clips if clip.position})  # neighbours share tiles
    if not positions:
        raise InputError(f"{data.source} gives no latitude and longitude to look up in {map_file}")
    pairs_at: dict[tuple[float, float] | None, frozenset[str]] = {None: frozenset()}
    blanks = defaultdict(list)
    spelt: dict[str, str] = {}  # squares share one copy of each pair
    logging.getLogger(Surroundings.__module__).setLevel(logging.WARNING)  # blanks are summed up below
    with Surroundings(MapSettings(map=map_file)) as surroundings, progress_bar() as progress:
        for lat, lon in progress.track(positions, description="Looking up places"):
            place = surroundings.at(Position(lat=lat, lon=lon, source="fixed"), rule)
            spelt |= {pair: canonical(pair) for pair in place.pairs - spelt.keys()}
            pairs_at[lat, lon] = frozenset(spelt[pair] for pair in place.pairs)
            if place.why_none:
                blanks[place.why_none].append(f"{lat},{lon}")
    for reason, points in blanks.items():
        message = f"no tags for {len(points)} of {len(positions)} position(s), such as {points[0]}: {reason}"
        if not spelt:
            raise InputError(f"{message}; check --map, and that latitude and longitude are not swapped")
        log.warning(message)
    return replace(
        data, clips=[replace(clip, pairs=pairs_at[clip.position]) for clip in data.clips], square=rule
    )


def with_only_keys(clips: Sequence[Clip], keys: Sequence[str]) -> list[Clip]:
    """As a node sees them: it looks up only the model's keys."""
    kept = {
        pairs: frozenset(pair for pair in pairs if key_of(pair) in keys)
        for pairs in {clip.pairs for clip in clips}
    }
    return [replace(clip, pairs=kept[clip.pairs]) for clip in clips]
