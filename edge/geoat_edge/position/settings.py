"""Where a node's position comes from."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from geoat_edge.core.settings import Settings, Shown
from geoat_edge.position.coordinates import parse_position

GPSD_PORT = 2947


class PositionSettings(Settings):
    position: Annotated[tuple[float, float] | None, Shown("LAT,LON")] = Field(
        default=None, description="A fixed position in degrees, such as 60.1699,24.9384."
    )

    @field_validator("position", mode="before")
    @classmethod
    def _parse(cls, position: object) -> tuple[float, float] | None:
        return None if position is None else parse_position(position)


class GpsSettings(Settings):
    gpsd: Annotated[str, Shown("HOST:PORT")] = Field(
        default=f"localhost:{GPSD_PORT}", description="Where gpsd listens."
    )

    @field_validator("gpsd")
    @classmethod
    def _is_an_address(cls, address: str) -> str:
        _host_and_port(address.strip())
        return address.strip()

    @property
    def gpsd_address(self) -> tuple[str, int]:
        return _host_and_port(self.gpsd)


def _host_and_port(address: str) -> tuple[str, int]:
    problem = ValueError(f"{address!r} must be HOST or HOST:PORT, such as localhost:{GPSD_PORT}")
    try:
        url = urlsplit("//" + address)
        host, port = url.hostname, url.port
        (host or "").encode("idna")  # as the resolver will
    except ValueError:
        raise problem from None
    if not host or host.isdigit() or url.path or port == 0:
        raise problem
    return host, port or GPSD_PORT
