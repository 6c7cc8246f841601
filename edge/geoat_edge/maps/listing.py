"""An extract's nodes and ways as osmium's OPL text, a line each, which a child process writes.

Reading that text in bulk takes a fraction of the time of a Python object for each, and uses a second core.
"""

import contextlib
import functools
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import osmium

from geoat_edge.core.processes import start_child
from geoat_edge.maps.features import closed_way_area_pairs, stored_pairs
from geoat_edge.maps.osm_pairs import OSM_KEYS

CHUNK_BYTES = 2_000_000
UNLOCATED = 999
_WANTED = re.compile(rf",({'|'.join(OSM_KEYS)}|area)=([^,]*)")
_ESCAPE = re.compile("%([0-9a-f]+)%")
_SEPARATORS = str.maketrans("Nnxy,", "     ")


class Pairs(NamedTuple):
    stored: list[str]
    if_closed: list[str]


def write_listing(path: str, file_format: str) -> None:
    """Takes a pass for each kind of object, so the file need not be sorted. Ends with the nodes on stdin."""
    members = sys.stdin.read().split()
    index = osmium.index.create_map("flex_mem")
    locations = osmium.NodeLocationsForWays(index)
    locations.ignore_errors()
    output = osmium.io.File("-", "opl,add_metadata=false,locations_on_ways=true")
    try:
        with osmium.SimpleWriter(output) as writer:
            for kind, filters in (
                (osmium.osm.NODE, [osmium.filter.KeyFilter(*OSM_KEYS)]),
                (osmium.osm.WAY, []),
            ):
                with osmium.io.Reader(osmium.io.File(path, file_format), kind) as reader:
                    osmium.apply(reader, locations, *filters, writer)
    except (RuntimeError, ValueError, osmium.InvalidLocationError) as error:
        sys.exit(str(error))
    for node in members:
        with contextlib.suppress(KeyError, osmium.InvalidLocationError):
            print(f"m{node} {index.get(int(node)).lon} {index.get(int(node)).lat}")


class Listing:
    def __init__(self, path: str, file_format: str) -> None:
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._child = start_child(f"{__name__}:write_listing", path, file_format, **pipes)

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._child:
            self._child.kill()

    def chunks(self, members: Iterable[int]) -> Iterator[list[list[str]]]:
        """Lines split into fields, and `mID LON LAT` for each of `members`. RuntimeError for a bad file."""
        assert self._child.stdin and self._child.stdout and self._child.stderr
        with contextlib.suppress(BrokenPipeError), self._child.stdin as request:
            request.write(" ".join(map(str, members)).encode())
        while text := self._child.stdout.read(CHUNK_BYTES) + self._child.stdout.readline():
            yield [line.split(" ") for line in text.decode().split("\n")[:-1]]
        complaint = self._child.stderr.read().decode().strip()
        if self._child.wait():
            raise RuntimeError(complaint or "reading it took more memory than there is")


def pairs_of(field: str) -> Pairs:
    """From a line's `Tkey=value,...`."""
    return _pairs_of(*_WANTED.findall("," + field[1:]))


@functools.lru_cache(4096)
def _pairs_of(*escaped: tuple[str, str]) -> Pairs:
    values = {key: _ESCAPE.sub(lambda code: chr(int(code[1], 16)), value) for key, value in escaped}
    stored = stored_pairs(values)
    return Pairs(stored, closed_way_area_pairs(values, stored))


def way_nodes(fields: list[str]) -> np.ndarray:
    """Rows of id, longitude and latitude, from each `Nn1x24.9y60.1,...` in turn."""
    text = ",".join(fields).replace("xy", f"x{UNLOCATED}y{UNLOCATED}").translate(_SEPARATORS)
    return np.fromstring(text, sep=" ").reshape(-1, 3)
