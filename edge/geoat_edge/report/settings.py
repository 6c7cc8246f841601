"""The settings that the report shares with the hub's pages."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from geoat_edge.core.settings import Shown, StateSettings, UserPath
from geoat_edge.core.zones import ZoneName


class ReportSettings(StateSettings):
    map: Annotated[UserPath | None, Shown("FILE")] = Field(
        default=None,
        description="An OpenStreetMap extract or a pack, whose streets are drawn behind the nodes.",
    )
    timezone: ZoneName = Field(
        default=None, description="The nodes' zone, such as Europe/Helsinki. Lden and Lnight need it."
    )
    periods: Annotated[tuple[int, int, int], Shown("H,H,H")] = Field(
        default=(7, 19, 23),
        description="The hours at which day, evening and night begin.  [default: 7,19,23]",
    )

    @field_validator("periods", mode="plain")
    @classmethod
    def _are_three_hours(cls, periods: Any) -> tuple[int, ...]:
        parts = periods if isinstance(periods, list | tuple) else str(periods).split(",")
        texts = [str(part).strip().removesuffix(":00") for part in parts]
        hours = tuple(int(text) for text in texts if text.isdecimal())
        if not (len(hours) == len(texts) == 3 and 0 < hours[0] < hours[1] < hours[2] <= 24):
            raise ValueError(f"{periods!r} must be three rising whole hours up to 24, such as 7,19,23")
        return hours
