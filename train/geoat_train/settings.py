"""The trainer's settings. `--help` imports this module, so it imports nothing heavy."""

from typing import Annotated, Any, Final, Literal, get_args

import platformdirs
from pydantic import BeforeValidator, Field, model_validator

from geoat_edge.core.settings import Settings, Shown, UserPath
from geoat_edge.maps.osm_pairs import LARGEST_SIDE_M, SMALLEST_SIDE_M

BackboneName = Literal["panns", "ast", "clap", "msclap"]
STARTER: Final = "starter"  # adapted, not trained, so it is not among the backbones that `compare` takes
FitBackbone = Literal[BackboneName, "starter"]
FusionName = Literal["audio", "gsc", "early", "inter", "late"]
Protocol = Literal["files", "site", "paper"]
BACKBONE_NAMES: tuple[BackboneName, ...] = get_args(BackboneName)
FUSION_NAMES: tuple[FusionName, ...] = get_args(FusionName)
DEFAULT_BERT = "google-bert/bert-base-uncased"
NOT_FROZEN = "early fusion changes the backbone's input, so it cannot be --frozen; use inter or late"
_NOT_FOR_THE_STARTER = (
    "coarse", "bandwidth", "epochs", "patience", "learning_rate", "batch_size", "context_dropout",
    "auxiliary_loss", "devices", "machines",
)  # fmt: skip


def _items(value: Any) -> Any:
    """A list as a flag spells it, without repeats."""
    if not isinstance(value, str):
        return value
    return list(dict.fromkeys(item.strip() for item in value.split(",") if item.strip()))


Commas = BeforeValidator(_items)
Side = Annotated[float, Field(ge=SMALLEST_SIDE_M, le=LARGEST_SIDE_M)]


class CacheSettings(Settings):
    cache_dir: Annotated[UserPath, Shown("DIR")] = Field(
        default_factory=lambda: platformdirs.user_cache_path("geoat"),
        description="Folder for features and BERT rows; safe to delete.  [default: ~/.cache/geoat]",
    )


class DataSettings(Settings):
    labels: Annotated[list[str] | None, Commas, Shown("A,B,...")] = Field(
        default=None,
        description="The label set; any other label in the data is an error.  "
        "[default: class_labels.json, or else the labels that occur]",
    )
    audio_dir: Annotated[UserPath | None, Shown("DIR")] = Field(
        default=None, description="Folder of the clips.  [default: beside the data, or in audio/ there]"
    )
    map: Annotated[UserPath | None, Shown("FILE")] = Field(
        default=None, description="Map or OSM extract in which to look up each clip's coordinates."
    )


class SquareSettings(Settings):
    side: Annotated[Side | None, Shown("METRES")] = Field(
        default=None,
        description="Side of the square around a clip whose tags are looked up.  "
        "[default: as prepared, or else 1000]",
    )


class SplitSettings(Settings):
    split: Annotated[Protocol | None, Shown("files|site|paper")] = Field(
        default=None,
        description="files: the data's split_N folders. site: whole sites held out. "
        "paper: stratified by clip.  [default: files if there are any, or else site]",
    )
    split_dir: Annotated[UserPath | None, Shown("DIR")] = Field(
        default=None,
        description="Folder of the split_N folders, or of one split for all seeds.  "
        "[default: the data's, or splits/ in it]",
    )


class SeedsSettings(Settings):
    seeds: Annotated[int, Shown("N")] = Field(default=5, ge=1, le=100, description="Use seeds 1 to N.")


class AcceleratorSettings(CacheSettings):
    accelerator: Annotated[Literal["auto", "cpu", "cuda", "mps"], Shown("auto|cpu|cuda|mps")] = Field(
        default="auto", description="Where to compute."
    )


class TrainingSettings(AcceleratorSettings, SplitSettings, SquareSettings, DataSettings):
    mixed_precision: Annotated[Literal["auto", "bf16", "fp16", "off"], Shown("auto|bf16|fp16|off")] = Field(
        default="auto",
        description="auto takes what the processor does natively; INT8 for a frozen CLAP on a CPU.",
    )
    coarse: bool = Field(
        default=False, description="Learn Geo-ATBench's 3 coarse classes in place of its 28."
    )
    frozen: bool = Field(
        default=False, description="Keep the backbone as it is, and train the rest in minutes."
    )
    bert: Annotated[str, Shown("NAME|DIR")] = Field(
        default=DEFAULT_BERT, description="The BERT that reads tags."
    )
    epochs: Annotated[int | None, Shown("N")] = Field(
        default=None, ge=1, description="Most epochs.  [default: 100; 15 if frozen]"
    )
    patience: Annotated[int | None, Shown("N")] = Field(
        default=None,
        ge=1,
        description="Stop after N epochs without a better one.  [default: 15; 4 if frozen]",
    )
    learning_rate: Annotated[float | None, Shown("RATE")] = Field(
        default=None, gt=0, description="AdamW's first rate.  [default: 1e-5; 1e-4 for gsc; 1e-3 if frozen]"
    )
    batch_size: Annotated[int | None, Shown("N")] = Field(
        default=None,
        ge=2,
        description="Clips a step and device.  [default: 16; 64 for gsc; 8 to 64 if frozen]",
    )
    context_dropout: Annotated[float, Shown("SHARE")] = Field(
        default=0.3, ge=0, lt=1, description="Share of training clips that are shown without their place."
    )
    auxiliary_loss: bool = Field(default=False, description="Add the paper's optional loss to late fusion.")
    bandwidth: Annotated[float | None, Shown("HZ")] = Field(
        default=None, ge=1000, description="Ignore sound above this.  [default: half the clips' lowest rate]"
    )
    devices: Annotated[int, Shown("N")] = Field(
        default=1, ge=1, description="GPUs, or CPU processes, on each machine."
    )
    machines: Annotated[int, Shown("N")] = Field(
        default=1, ge=1, description="Machines; each needs MASTER_ADDR, MASTER_PORT and NODE_RANK."
    )
    checkpoint_every: Annotated[float, Shown("SECONDS")] = Field(
        default=30, ge=0, description="Least time between checkpoints, which are made at the end of an epoch."
    )


class FitSettings(TrainingSettings):
    out: Annotated[UserPath, Shown("RUN")] = Field(
        description="Folder for the run. An unfinished one resumes."
    )
    backbone: Annotated[FitBackbone, Shown("|".join(get_args(FitBackbone)))] = Field(
        default="clap", description="The audio encoder. starter adapts the built-in model, from few clips."
    )
    fusion: Annotated[FusionName, Shown("|".join(FUSION_NAMES))] = Field(
        default="late", description="How sound and place are joined."
    )
    weights: Annotated[str | None, Shown("NAME|PATH")] = Field(
        default=None,
        description="The backbone's weights: a hub name, folder or file.  [default: the published]",
    )
    seed: Annotated[int, Shown("N")] = Field(
        default=1, ge=0, lt=2**31, description="Chooses the split, and seeds the training."
    )

    @model_validator(mode="after")
    def _can_be_frozen(self) -> "FitSettings":
        if self.frozen and self.fusion == "early":
            raise ValueError(NOT_FROZEN)
        return self

    @model_validator(mode="after")
    def _suits_the_starter(self) -> "FitSettings":
        if self.backbone == STARTER:
            if self.fusion in ("gsc", "early"):
                raise ValueError(f"the starter cannot take {self.fusion} fusion; use audio, inter or late")
            for name in _NOT_FOR_THE_STARTER:
                if getattr(self, name) != type(self).model_fields[name].default:
                    raise ValueError(f"--{name.replace('_', '-')} does not apply to --backbone starter")
        return self


class CompareSettings(SeedsSettings, TrainingSettings):
    out: Annotated[UserPath, Shown("DIR")] = Field(
        description="Folder for runs and report. Finished runs are kept."
    )
    backbones: Annotated[list[BackboneName] | None, Commas, Shown("A,B,...")] = Field(
        default=None, min_length=1, description=f"Of {', '.join(BACKBONE_NAMES)}.  [default: clap]"
    )
    fusions: Annotated[list[FusionName] | None, Commas, Shown("A,B,...")] = Field(
        default=None, description=f"Of {', '.join(FUSION_NAMES)}.  [default: all; all but early if frozen]"
    )
    weights: Annotated[list[str], Commas, Shown("BACKBONE=PATH,...")] = Field(
        default=[], description="Weights by backbone: a hub name, folder or file.  [default: the published]"
    )
    table2: bool = Field(
        default=False, description="The paper's Table 2: panns, ast and msclap, on both tasks."
    )
    zero_shot: bool = Field(default=False, description="Also score each backbone without any training.")
    sides: Annotated[list[Side], Commas, Shown("METRES,...")] = Field(
        default=[], description="Also train gsc on squares of these sides. Needs coordinates and --map."
    )

    @property
    def grid_backbones(self) -> list[BackboneName]:
        return self.backbones or (["panns", "ast", "msclap"] if self.table2 else ["clap"])

    @property
    def grid_fusions(self) -> list[FusionName]:
        if self.fusions is not None:
            return self.fusions
        return [fusion for fusion in FUSION_NAMES if not (self.frozen and fusion == "early")]

    @property
    def weights_by_backbone(self) -> dict[str, str]:
        return {name: source for name, _, source in (item.partition("=") for item in self.weights)}

    @model_validator(mode="after")
    def _is_a_possible_grid(self) -> "CompareSettings":
        if self.frozen and "early" in self.grid_fusions:
            raise ValueError(NOT_FROZEN)
        if not (self.grid_fusions or self.zero_shot or self.sides):
            raise ValueError("--fusions is empty, so there is nothing to compare")
        if self.sides and not self.map:
            raise ValueError("--sides needs --map, to look the squares up")
        for name, source in self.weights_by_backbone.items():
            if name not in BACKBONE_NAMES or not source:
                raise ValueError(f"--weights: write BACKBONE=PATH, as in panns=Cnn14.pth, not {name!r}")
        return self


class PrepareSettings(SquareSettings, DataSettings):
    out: Annotated[UserPath, Shown("DIR")] = Field(description="New folder for the data set's metadata.json.")


class WriteSplitsSettings(SeedsSettings, SquareSettings, DataSettings):
    split: Annotated[Literal["site", "paper"], Shown("site|paper")] = Field(
        default="site", description="site: whole sites held out. paper: stratified by clip."
    )
    out: Annotated[UserPath | None, Shown("DIR")] = Field(
        default=None, description="Folder for the split_N folders.  [default: the data's]"
    )


class EvaluateSettings(AcceleratorSettings, DataSettings):
    part: Annotated[Literal["train", "validation", "test"], Shown("train|validation|test")] = Field(
        default="test", description="Which of a run's clips to score, where the data is a run."
    )
