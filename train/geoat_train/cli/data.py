"""`geoat-train prepare` and `split`, and the DATA argument of all commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.core.flags import with_settings
from geoat_train.settings import DataSettings, PrepareSettings, WriteSplitsSettings

if TYPE_CHECKING:
    from geoat_train.data.clips import Dataset

DataArgument = Annotated[
    Path, typer.Argument(metavar="DATA", help="A CSV of clips, or a folder in the Geo-ATBench layout.")
]


def open_data(
    path: Path, settings: DataSettings, side: float | None, split_dir: Path | None = None
) -> "Dataset":
    """Checked, and with pairs from the map if there is one."""
    from geoat_edge.maps.osm_pairs import SquareRule
    from geoat_train.data.loading import load_dataset
    from geoat_train.data.places import with_map_pairs

    data = load_dataset(path, settings, split_dir)
    side = side or data.square.side_m
    if settings.map:
        data = with_map_pairs(data, settings.map, SquareRule(side_m=side))
    elif side != data.square.side_m and any(clip.pairs for clip in data.clips):
        raise UsageError(
            f"--side {side:g} needs --map: the tags in {data.source} are of {data.square.side_m:g} m squares"
        )
    return data


@with_settings
def prepare(data: DataArgument, settings: PrepareSettings) -> None:
    """Check every clip, look its coordinates up in a map, and write a data set."""
    from geoat_train.data.atbench import refuse_to_overwrite, write_dataset
    from geoat_train.data.sites import sites_of

    refuse_to_overwrite(settings.out)
    dataset = open_data(data, settings, settings.side)
    clips = dataset.clips
    if not settings.map and any(clip.position and not clip.pairs for clip in clips):
        raise UsageError(f"{dataset.source} has coordinates; give --map to turn them into tags")
    write_dataset(dataset, settings.out)
    print(f"{settings.out}: {len(clips)} clips from {sites_of(clips).max() + 1} sites")
    print(f"{sum(bool(clip.pairs) for clip in clips):6}  with map tags")
    for label in dataset.labels:
        print(f"{sum(label in clip.labels for clip in clips):6}  {label}")


@with_settings
def split(data: DataArgument, settings: WriteSplitsSettings) -> None:
    """Write 70/15/15 splits as split_N folders, in Geo-ATBench's format."""
    from geoat_train.data.splits import make_split, write_split

    dataset = open_data(data, settings, settings.side)
    out = settings.out or dataset.source.parent
    if taken := sorted(out.glob("split_[0-9]*")):
        raise InputError(f"{taken[0]} exists; remove the split_N folders, or choose another --out")
    for seed in range(1, settings.seeds + 1):
        made = make_split(dataset, seed, settings.split)
        write_split(dataset, made, out / f"split_{seed}")
        print(f"{out}/split_{seed}: " + ", ".join(f"{len(ids)} {part}" for part, ids in made.ids.items()))
