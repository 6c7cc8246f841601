"""Opens an OpenStreetMap extract in any of its formats, and says what is wrong with a bad one."""

import bz2
import contextlib
import gzip
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any
from xml.parsers import expat

import osmium

from geoat_edge.core.errors import InputError
from geoat_edge.maps.assembly import Assembly
from geoat_edge.maps.conversion import convert
from geoat_edge.maps.cutting import Lines
from geoat_edge.maps.features import Feature
from geoat_edge.maps.grid import Box
from geoat_edge.maps.pbf import DAMAGE, PbfFile

MAX_BYTES = 2_000_000_000
_FORMATS = {".pbf": "pbf", ".osm": "osm", ".xml": "osm", ".gz": "osm.gz", ".bz2": "osm.bz2"}
_XML_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open}
_UNREADABLE = *DAMAGE, RuntimeError, EOFError, gzip.BadGzipFile, expat.ExpatError, osmium.InvalidLocationError


class Extract:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise InputError(
                f"{path} is neither a map pack nor an extract (.osm.pbf, .osm, .osm.gz, .osm.bz2)"
            )
        if path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"the extract {path} is over {MAX_BYTES // 10**9} GB; cut it down with `osmium extract`"
            )
        self._path, self._format = path, _FORMATS[path.suffix.lower()]
        # Absolute, because osmium would hand a name such as `http:...` to curl.
        self._file = osmium.io.File(str(path.absolute()), self._format)

    def bounds(self) -> Box | None:
        """The box that the extract says it was cut to."""
        with self._reading(), osmium.io.Reader(self._file, osmium.osm.NOTHING) as reader:
            box = reader.header().box()
        if not box.valid():
            return None
        return Box(box.bottom_left.lon, box.bottom_left.lat, box.top_right.lon, box.top_right.lat)

    def features(self, scratch: Path) -> Generator[Lines | Feature, None, None]:
        """It may write a file in the folder `scratch`."""
        with self._reading():
            deleted = self._deleted()
            assembly = Assembly(self._as_pbf(scratch / "extract.pbf"), deleted)
            yield from assembly.features()
        if assembly.unlocated_ways > assembly.ways / 2:
            raise InputError(f"most ways in {self._path} lack their nodes; export it again with the nodes")

    def _as_pbf(self, copy: Path) -> PbfFile:
        if self._format == "pbf" and (file := PbfFile(self._path)).has_common_compression():
            return file
        convert(self._path, self._format, copy)
        return PbfFile(copy)

    def _deleted(self) -> dict[str, list[int]]:
        """An editor's file keeps what was deleted, and marks it with an attribute that osmium ignores."""
        deleted: dict[str, list[int]] = {}

        def note(kind: str, attributes: dict[str, str]) -> None:
            if attributes.get("action") == "delete" or attributes.get("visible") == "false":
                deleted.setdefault(kind, []).append(int(attributes.get("id", 0)))

        if self._format != "pbf":
            with self._path.open("rb") as file:  # a browser may unpack a download, and keep its name
                opener = _XML_OPENERS.get(file.read(2), open)
            parser = expat.ParserCreate()
            parser.StartElementHandler = note
            with opener(self._path, "rb") as file:
                parser.ParseFile(file)
        return deleted

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _UNREADABLE as error:
            raise InputError(f"{self._path} is not a readable OpenStreetMap extract: {error}") from None
        except MemoryError:
            raise InputError(f"reading {self._path} takes more memory than there is") from None
