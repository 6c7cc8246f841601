"""The exporter's settings. `--help` imports this module, so it imports nothing heavy."""

from typing import Annotated, Literal

from pydantic import Field

from geoat_edge.core.settings import Shown, StateSettings, UserPath
from geoat_train.settings import CacheSettings, Commas


class BundleSettings(CacheSettings):
    out: Annotated[UserPath, Shown("DIR")] = Field(
        description="Folder for the bundle. One there is replaced."
    )
    name: Annotated[str | None, Shown("NAME")] = Field(
        default=None,
        pattern=r"^\w[\w.-]*$",
        max_length=64,
        description="The model's name in records, before its hash.  [default: BACKBONE-FUSION]",
    )
    precisions: Annotated[list[Literal["int8", "fp16", "fp32"]], Commas, Shown("A,B,...")] = Field(
        default=["int8", "fp16"],
        min_length=1,
        description="Of int8 (CPUs), fp16 (GPUs) and fp32 (both). fp32 replaces one that loses accuracy.  "
        "[default: int8,fp16]",
    )
    clips: Annotated[int, Shown("N")] = Field(
        default=1000, ge=1, description="Most validation clips to compare the graphs on."
    )
    audio_dir: Annotated[UserPath | None, Shown("DIR")] = Field(
        default=None, description="Folder of the clips, if they have moved since training."
    )


class EngineSettings(StateSettings):
    via: Annotated[Literal["onnx", "torch-tensorrt"], Shown("onnx|torch-tensorrt")] = Field(
        default="onnx", description="Build from the bundle's graph, or from the trained PyTorch model."
    )
    run: Annotated[UserPath | None, Shown("RUN")] = Field(
        default=None, description="The trained model, for torch-tensorrt.  [default: where it was at export]"
    )
