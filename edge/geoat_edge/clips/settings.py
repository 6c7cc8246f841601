"""Whether a node gives clips to its hub. None of these is `Changeable`, so no order can set them."""

from typing import Annotated

from pydantic import Field, model_validator

from geoat_edge.core.messages import WINDOW_S, Sampling
from geoat_edge.core.settings import Shown
from geoat_edge.fleet.settings import FleetSettings

WINDOWS_A_DAY = 86400 // WINDOW_S
# A clip with the scores of a built-in model takes 75 kB.
PLANNED_BYTES = 80_000


class ClipSettings(FleetSettings):
    clips_a_day: Annotated[int, Shown("N")] = Field(
        default=0,
        ge=0,
        le=WINDOWS_A_DAY,
        description="Send the hub this many 10 s clips of sound a day, encrypted to --fleet-key.",
    )
    clips_mb_a_day: Annotated[float | None, Shown("MB")] = Field(
        default=None,
        ge=PLANNED_BYTES / 1e6,
        le=1000,
        description="The most that clips may take in a UTC day.  [default: 0.08 for each]",
    )
    clips_with_voices: bool = Field(default=False, description="Also take clips with a hint of voices.")

    @model_validator(mode="after")
    def _clips_can_be_sealed(self) -> "ClipSettings":
        if self.clips_a_day and not self.fleet_key:
            raise ValueError("--clips-a-day needs --fleet-key, since clips are encrypted to it")
        return self

    @property
    def clip_bytes_a_day(self) -> int:
        return round(self.clips_mb_a_day * 1e6) if self.clips_mb_a_day else self.clips_a_day * PLANNED_BYTES

    @property
    def planned_clips(self) -> int:
        """A small budget is spread over the day, or every clip would be of its first hours."""
        return min(self.clips_a_day, self.clip_bytes_a_day // PLANNED_BYTES)

    @property
    def sampling(self) -> Sampling | None:
        planned = self.planned_clips
        return Sampling(a_day=planned, with_voices=self.clips_with_voices) if planned else None
