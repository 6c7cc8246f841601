"""Which microphone to use, and which of its channels."""

from typing import Annotated

from pydantic import Field

from geoat_edge.core.settings import Settings, Shown


class ChannelSettings(Settings):
    channel: Annotated[int | None, Shown("N")] = Field(
        default=None,
        ge=1,
        le=1024,
        description="The one channel to listen to; 1 is the left.  [default: the first that is live]",
    )


class MicrophoneSettings(ChannelSettings):
    device: Annotated[str | None, Shown("NAME")] = Field(
        default=None,
        description="The microphone's name, or part of it; `devices` lists them.  [default: the system's]",
    )
