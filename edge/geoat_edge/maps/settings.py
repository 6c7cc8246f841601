"""Where the map comes from."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from geoat_edge.core.settings import Shown, StateSettings, UserPath

PUBLIC_OVERPASS = "https://overpass-api.de/api/interpreter"
NO_MAP = (
    "no map, so tags come from sound alone; give --map an OpenStreetMap extract (.osm.pbf) of the area, "
    "or --overpass a server"
)


class MapSettings(StateSettings):
    map: Annotated[UserPath | None, Shown("FILE")] = Field(
        default=None, description="OpenStreetMap extract (.osm.pbf, .osm) or a pack from `map build`."
    )
    overpass: Annotated[str | None, Shown("URL|public|off")] = Field(
        default=None,
        description="Overpass server for places outside --map. It learns the position.  [default: off]",
    )
    map_cache_days: Annotated[float, Shown("DAYS")] = Field(
        default=30, gt=0, description="Age at which a tile from Overpass is fetched again."
    )
    map_cache_mb: Annotated[float, Shown("MB")] = Field(
        default=200, gt=0, description="Disk space for tiles from Overpass."
    )

    @field_validator("overpass")
    @classmethod
    def _is_a_server(cls, server: str | None) -> str | None:
        if server is None:
            return None
        server = server.strip()
        if server.lower() in ("public", "off"):
            return server.lower()
        url = urlsplit(server)
        if url.username is not None:
            raise ValueError("a user name or password in the URL is not supported")
        is_plain = server.isascii() and server.isprintable() and " " not in server
        if not (is_plain and url.scheme in ("http", "https") and url.hostname and url.port != 0):
            raise ValueError("must be public, off or a URL such as https://HOST/api/interpreter")
        return server if url.path.strip("/") else url._replace(path="/api/interpreter").geturl()

    @property
    def overpass_url(self) -> str | None:
        """The server to ask, if the user has named one."""
        return {"public": PUBLIC_OVERPASS, "off": None}.get(self.overpass or "off", self.overpass)
