"""Which clips must stay on one side of a split: those of a site, and those whose squares overlap."""

from collections.abc import Hashable, Iterable

import numpy as np

from geoat_train.data.clips import Clip
from geoat_train.data.labels import folded

SPOT_M = 50  # a phone's fixes scatter by up to half of this
EARTH_RADIUS_M = 6_371_000
_DIAGONAL = 2**0.5  # squares whose centres are further apart than this many sides cannot overlap
_LARGEST_SHARE = 0.2  # of all clips, in a district that can be cut


def sites_of(clips: list[Clip]) -> np.ndarray:
    """A number for each clip's site. Copies of one sound always share it."""
    # A clip whose site is left blank joins a named one at its place.
    first: dict[Hashable, int] = {
        clip.pairs or clip.position: row for row, clip in enumerate(clips) if clip.site
    }
    links = _spots(clips)
    for row, clip in enumerate(clips):
        place = folded(clip.site or "") or clip.pairs or clip.position
        # A bus's recording passes through many sites, so a file is one only when nothing else is known.
        links += [
            (row, first.setdefault(key, row)) for key in (place or clip.path, ("sound", clip.digest or row))
        ]
    return _joined(np.array(links), len(clips))


def _spots(clips: list[Clip]) -> list[tuple[int, int]]:
    """Links each unnamed clip to the first clip near it, since fixes of one spot often differ in a pair.

    Only first clips gather others; otherwise a bus's route would chain into one site.
    """
    from scipy.spatial import KDTree

    rows = sorted(
        (row for row, clip in enumerate(clips) if clip.position), key=lambda row: not clips[row].site
    )
    points = _points(clips, rows)
    tree = KDTree(points)
    free = {index for index, row in enumerate(rows) if not clips[row].site}
    links, asked = [], set()
    for index, row in enumerate(rows):
        if (index in free or clips[row].site) and clips[row].position not in asked:
            asked.add(clips[row].position)
            near = free.intersection(tree.query_ball_point(points[index], SPOT_M))
            free -= near
            links += [(row, rows[other]) for other in near]
    return links


def districts_of(clips: list[Clip], side_m: float) -> np.ndarray:
    """As `sites_of`, but unnamed sites whose squares overlap are one, unless that would be too large.

    A bus network is then cut into compact pieces, and `overlapping` finds the clips along the cuts.
    """
    from scipy.spatial import KDTree

    sites = sites_of(clips)
    named = {site for site, clip in zip(sites, clips, strict=True) if clip.site}
    row_of = {sites[row]: row for row in _unnamed(clips, range(len(clips))) if sites[row] not in named}
    if not row_of:
        return sites
    loose, points = np.array(list(row_of)), _points(clips, row_of.values())
    sizes = np.bincount(sites)[loose]
    chains = _joined(KDTree(points).query_pairs(_DIAGONAL * side_m, output_type="ndarray"), len(loose))
    pieces = [np.flatnonzero(chains == chain) for chain in range(chains.max() + 1)]
    district_of = np.arange(sites.max() + 1)
    while pieces:
        piece = pieces.pop()
        centred = points[piece] - points[piece].mean(axis=0)
        along = centred @ np.linalg.svd(centred, full_matrices=False)[2][0]
        if sizes[piece].sum() > _LARGEST_SHARE * len(clips) and np.ptp(along) > SPOT_M:
            pieces += np.array_split(piece[along.argsort()], 2)
        else:
            district_of[loose[piece]] = loose[piece].min()
    return np.unique(district_of[sites], return_inverse=True)[1]


def overlapping(clips: list[Clip], rows: np.ndarray, others: np.ndarray, side_m: float) -> np.ndarray:
    """Marks each unnamed clip of `rows` whose square may overlap that of an unnamed clip of `others`."""
    from scipy.spatial import KDTree

    own = _unnamed(clips, rows)
    distances = KDTree(_points(clips, _unnamed(clips, others))).query(_points(clips, own))[0]
    return np.isin(rows, np.array(own)[distances < _DIAGONAL * side_m])


def _unnamed(clips: list[Clip], rows: Iterable[int]) -> list[int]:
    return [row for row in rows if clips[row].position and not clips[row].site]


def _points(clips: list[Clip], rows: Iterable[int]) -> np.ndarray:
    lat, lon = np.radians(np.array([clips[row].position for row in rows])).reshape(-1, 2).T
    return EARTH_RADIUS_M * np.column_stack(
        [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    )


def _joined(links: np.ndarray, count: int) -> np.ndarray:
    """A number for each item, which linked ones share."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(count, count))
    return connected_components(graph, directed=False)[1]
