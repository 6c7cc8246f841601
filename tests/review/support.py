"""Clips as a node would send them."""

import functools

from geoat_edge.clips.sealing import ClipNote, compress, seal
from geoat_hub.fleet.keyring import Keyring
from tests.support.messages import LEVEL, MODEL, POSITION, START
from tests.support.tiny_bundle import tone

SCORES = {"Speech": 0.01, "Dog": 0.02, "Car": 0.03, "Siren": 0.04, "Road traffic": 0.05}


@functools.cache
def sound():
    return compress(ClipNote(id="", why="random"), tone(440, 1, amplitude=0.01), 16000)


def clip(hub, number, why="random", node="pole-17", scores=None, heard=None, **fields):
    """The topic and the payload."""
    scores, heard = SCORES | (scores or {}), heard or sound()
    known = {"start": START, "position": POSITION, "level": LEVEL, "model": MODEL, "screened": ["Speech"]}
    known |= {
        "scores": scores,
        "thresholds": dict.fromkeys(scores, 0.5),
        "id": f"{node}/{number}",
        "why": why,
    }
    note = heard.note.model_copy(update=known | fields)
    return f"geoat/{node}/clips", seal(heard._replace(note=note), node, Keyring(hub.folder).present().public)
