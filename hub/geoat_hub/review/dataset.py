"""The labelled clips, in the layout that `geoat-train` reads."""

import json
import logging
import math
import shutil
import sqlite3
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from geoat_edge.clips.sealing import ClipNote
from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.core.files import sync
from geoat_edge.core.messages import Position, format_time
from geoat_edge.maps.grid import METRES_PER_DEGREE, longitude_step
from geoat_hub import nodes
from geoat_hub.hub import Hub
from geoat_hub.review import classes, store

log = logging.getLogger(__name__)

# A standing receiver's fixes stay this near their middle.
STANDING_M = 100
# The centre of a wider cell has other surroundings than the node.
WIDEST_CELL_M = 250


def write_dataset(hub: Hub, out: Path, patterns: Sequence[str], user: str) -> Counter[str]:
    """Gives the number of clips of each origin. `out` appears whole or not at all."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} exists; remove it, or choose another --out")
    query = """SELECT * FROM clips WHERE labelled NOTNULL AND deleted ISNULL
        AND node IN (SELECT value FROM json_each(?)) ORDER BY number"""
    if not (rows := hub.database.rows(query, (json.dumps(nodes.matching(hub, *patterns)),))):
        whose = f" of {', '.join(patterns)}" if patterns else ""
        raise UsageError(f"no clip{whose} is labelled yet; label some on the hub's Review page")
    last_offered = max(row["offered"] for row in rows)
    offered = {name: number for name, number in classes.numbered(hub).items() if number <= last_offered}
    of_models = [name for (name,) in hub.database.rows("SELECT name FROM clip_classes WHERE added_by ISNULL")]
    moving, out = _moving_nodes(rows), out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=f".{out.name}.", dir=out.parent))  # for its owner alone
    try:
        (draft / "audio").mkdir()
        entries = []
        for row in rows:
            entry = _entry(row, offered, of_models, row["node"] in moving)
            try:
                samples, rate = store.open_clip(hub, row, user, "exported").as_heard()
            except InputError as error:
                log.warning("leaving out a clip: %s", error)
                continue
            soundfile.write(draft / entry["file"], np.clip(samples, -1, 1), rate, "PCM_24")
            entries.append(entry)
        if not entries:
            raise InputError("none of the labelled clips can be opened")
        for name, document in (("metadata.json", entries), ("class_labels.json", list(offered))):
            (draft / name).write_text(json.dumps(document, indent=1, ensure_ascii=False), "utf-8")
        for path in (*draft.rglob("*"), draft):
            sync(path)
        draft.replace(out)
        sync(out.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return Counter(entry["origin"] for entry in entries)


def _entry(row: sqlite3.Row, offered: dict[str, int], of_models: list[str], moving: bool) -> dict[str, Any]:
    note, (heard, unsure) = store.note_of(row), store.labels_of(row)
    unsure += [label for label in _passed_over(note, of_models) if label not in heard]
    name = f"{row['number']:06d}"
    entry = {
        "id": name,
        "file": f"audio/{name}.flac",
        "segments": [{"label": label} for label in heard],
        # Nobody listened for a class that was added later, so it is not known to be absent.
        "unsure": [label for label, number in offered.items() if label in unsure or number > row["offered"]],
        **_place(note, None if moving else row["node"]),
        "origin": row["origin"],
        "why": note.why,
        "node": row["node"],
        "start": note.start and format_time(note.start),
    }
    return {key: value for key, value in entry.items() if value is not None}


def _passed_over(note: ClipNote, of_models: list[str]) -> list[str]:
    """The classes that the node screened out, or may have withheld.

    Their absence would teach a model that they are rare, and so weaken the very filter that caused it.
    """
    if not note.model:
        return []
    free = set(map(classes.fold, note.scores)) - set(map(classes.fold, note.screened))
    return [label for label in of_models if classes.fold(label) not in free]


def _place(note: ClipNote, site: str | None) -> dict[str, Any]:
    """A moving node's clips get no site, so that the trainer groups them by where they are."""
    if not (position := note.position):
        return {"site": site}
    if (note.coarsen or 0) > WIDEST_CELL_M:
        return {"site": site or f"{position.lat},{position.lon}"}
    return {"site": site, "latitude": position.lat, "longitude": position.lon}


def _moving_nodes(rows: Sequence[sqlite3.Row]) -> set[str]:
    positions: dict[str, list[Position]] = defaultdict(list)
    for row in rows:
        if position := store.note_of(row).position:
            positions[row["node"]].append(position)
    return {node for node, known in positions.items() if _spread_m(known) > STANDING_M}


def _spread_m(positions: list[Position]) -> float:
    lats, lons = np.transpose([(position.lat, position.lon) for position in positions])
    east = longitude_step(lons[0], lons) * math.cos(math.radians(lats[0]))
    return float(np.hypot(lats - np.median(lats), east - np.median(east)).max()) * METRES_PER_DEGREE
