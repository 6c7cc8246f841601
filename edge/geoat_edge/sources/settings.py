"""Which microphone to use."""

from typing import Annotated

from pydantic import Field

from geoat_edge.core.settings import Settings, Shown


class MicrophoneSettings(Settings):
    device: Annotated[str | None, Shown("NAME")] = Field(
        default=None,
        description="The microphone's name, or part of it; `devices` lists them.  [default: the system's]",
    )
