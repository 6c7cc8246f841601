"""Every install has the workstation's programs, but a node's lacks their libraries."""

from collections.abc import Iterator
from contextlib import contextmanager

from geoat_edge.core.errors import GeoatError


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise GeoatError(
            f"this needs {error.name}; in geoat's folder, run: pip install '.[{extra}]'"
        ) from None
