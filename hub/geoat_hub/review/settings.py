"""The settings of `geoat-hub clips import`."""

from typing import Annotated

from pydantic import Field

from geoat_edge.core.settings import Shown
from geoat_edge.core.zones import ZoneName
from geoat_edge.position.settings import PositionSettings
from geoat_edge.sources.settings import ChannelSettings
from geoat_hub.settings import DataSettings


class ImportSettings(ChannelSettings, PositionSettings, DataSettings):
    timezone: ZoneName = Field(
        default=None, description="The zone of times that name none.  [default: the hub's]"
    )
    most: Annotated[int, Shown("N")] = Field(
        default=500, ge=1, le=20_000, description="Of more windows than this, so many are drawn at random."
    )
