"""Whose orders a node obeys."""

from typing import Annotated

from pydantic import Field, model_validator

from geoat_edge.core.settings import Shown, StateSettings, UserPath
from geoat_edge.mqtt.settings import BrokerSettings


class FleetSettings(BrokerSettings, StateSettings):
    fleet_key: Annotated[UserPath | None, Shown("FILE")] = Field(
        default=None, description="Obey the hub whose `geoat-hub key` this file holds.  [default: nobody]"
    )

    @model_validator(mode="after")
    def _orders_can_come(self) -> "FleetSettings":
        if self.fleet_key and not self.mqtt:
            raise ValueError("--fleet-key needs --mqtt, since orders come through the broker")
        return self
