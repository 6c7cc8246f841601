"""Turns any extract that osmium reads into a plain .osm.pbf.

It runs in a child, because osmium's writer aborts its whole process after a failed write.
"""

import os
import sys
from pathlib import Path

import osmium

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.processes import run_child


def convert(source: Path, file_format: str, target: Path) -> None:
    """Raises ValueError for a bad extract, and OSError for a failing disk."""
    try:
        run_child(f"{__name__}:write_pbf", str(source.absolute()), file_format, str(target.absolute()))
    except ServiceError as error:
        if str(error).startswith("Write failed"):
            raise OSError(f"cannot convert {source}: {error}") from None
        raise ValueError(str(error)) from None


def write_pbf(source: str, file_format: str, target: str) -> None:
    writer = osmium.SimpleWriter(osmium.io.File(target, "pbf,add_metadata=false"))
    try:
        # A pass for each kind, or a file that mixes them would give a block for each object.
        for kind in (osmium.osm.NODE, osmium.osm.WAY, osmium.osm.RELATION):
            with osmium.io.Reader(osmium.io.File(source, file_format), kind) as reader:
                osmium.apply(reader, writer)
        writer.close()
    except (RuntimeError, ValueError, osmium.InvalidLocationError) as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)  # before the writer is destroyed
