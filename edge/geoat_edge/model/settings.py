"""Which model runs, and on what."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from geoat_edge.core.settings import Shown, StateSettings
from geoat_edge.model.catalogue import METAVAR, ModelChoice, model_choice


class ModelSettings(StateSettings):
    model: Annotated[ModelChoice | None, Shown(METAVAR)] = Field(
        default=None,
        description="A bundle, or a built-in model.  [default: the installed model, or else the starter]",
    )
    backend: Annotated[Literal["auto", "cpu", "tensorrt"], Shown("auto|cpu|tensorrt")] = Field(
        default="auto", description="What runs the model; auto uses TensorRT where it works."
    )
    threads: Annotated[int, Shown("N")] = Field(
        default=1, ge=1, le=256, description="CPU threads for the model."
    )

    @field_validator("model", mode="before")
    @classmethod
    def _folder_or_name(cls, typed: object) -> object:
        return model_choice(typed) if isinstance(typed, Path | str) else typed

    def model_from_anywhere(self) -> ModelChoice | None:
        """For a process with another working folder."""
        return self.model.absolute() if isinstance(self.model, Path) else self.model
