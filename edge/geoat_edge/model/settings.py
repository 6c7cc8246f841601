"""Which model runs, and on what."""

from typing import Annotated, Literal

from pydantic import Field

from geoat_edge.core.settings import Shown, StateSettings, UserPath


class ModelSettings(StateSettings):
    model: Annotated[UserPath | None, Shown("DIR")] = Field(
        default=None, description="Model bundle.  [default: the installed model, or else the starter]"
    )
    backend: Annotated[Literal["auto", "cpu", "tensorrt"], Shown("auto|cpu|tensorrt")] = Field(
        default="auto", description="What runs the model; auto uses TensorRT where it works."
    )
    threads: Annotated[int, Shown("N")] = Field(
        default=1, ge=1, le=256, description="CPU threads for the model."
    )
