"""Every install has the `geoat-export` program, but a node's lacks what reads a trained model."""

from collections.abc import Iterator
from contextlib import contextmanager

from geoat_edge.core.errors import GeoatError


@contextmanager
def needing_the_export_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise GeoatError(
            f"this needs {error.name}; in geoat's folder, run: pip install '.[export]'"
        ) from None
