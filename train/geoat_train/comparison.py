"""Training a grid of models on the same splits, and gathering their figures."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from geoat_edge.maps.osm_pairs import SquareRule
from geoat_train.data.clips import Dataset, targets_of
from geoat_train.data.labels import coarsened
from geoat_train.data.places import with_map_pairs
from geoat_train.data.splits import Split, make_split
from geoat_train.documents import read_json
from geoat_train.encoders import Encoders
from geoat_train.fitting import Fitter
from geoat_train.hardware import is_main_process
from geoat_train.metrics import summarise
from geoat_train.reports.results import ZERO_SHOT, Result
from geoat_train.run import METRICS
from geoat_train.settings import BackboneName, CompareSettings, FusionName
from geoat_train.zero_shot import zero_shot_scores

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cell:
    """One model of the grid, to be trained once a seed."""

    task: str
    data: Dataset = field(repr=False)
    backbone: BackboneName | None
    fusion: FusionName
    side_m: float | None = None  # in the sweep

    def folder(self, seed: int) -> Path:
        name = "-".join(
            filter(None, (self.backbone, self.fusion, f"{self.side_m:g}m" if self.side_m else None))
        )
        return Path(self.task, name, f"seed-{seed}")


def run_grid(data: Dataset, settings: CompareSettings) -> list[Result]:
    """Finished runs are kept and an unfinished one resumes. Of several processes, only one gets results."""
    seeds = range(1, settings.seeds + 1)
    splits = [make_split(data, seed, settings.split, settings.split_dir) for seed in seeds]
    cells = _cells(data, settings)
    encoders = Encoders(data.clips, settings, settings.weights_by_backbone)
    if settings.zero_shot or any(cell.backbone for cell in cells):
        for backbone in settings.grid_backbones:
            encoders.pretrained(backbone)  # missing weights show now, and not hours on
    fitter = Fitter(encoders)
    jobs = [(cell, seed) for cell in cells for seed in seeds]
    for number, (cell, seed) in enumerate(jobs, start=1):
        if is_main_process():
            state = ", already done" if (settings.out / cell.folder(seed) / METRICS).exists() else ""
            log.info(f"run {number} of {len(jobs)}: {cell.folder(seed)}{state}")
        fitter.fit(
            cell.data, splits[seed - 1], cell.backbone, cell.fusion, seed, settings.out / cell.folder(seed)
        )
    if not is_main_process():
        return []
    results = [
        Result(
            cell.task, cell.backbone, cell.fusion, splits[0].protocol,
            [read_json(settings.out / cell.folder(seed) / METRICS) for seed in seeds], cell.side_m,
        )
        for cell in cells
    ]  # fmt: skip
    return results + (
        _zero_shot(encoders, _tasks(data, settings), splits, settings) if settings.zero_shot else []
    )


def _tasks(data: Dataset, settings: CompareSettings) -> dict[str, Dataset]:
    if settings.table2:
        return {"fine": data, "coarse": coarsened(data)}
    return {"coarse": coarsened(data)} if settings.coarse else {"fine": data}


def _cells(data: Dataset, settings: CompareSettings) -> list[Cell]:
    """The quick ones first, so that data without places fails at once."""
    tasks = _tasks(data, settings).items()
    cells = [Cell(task, clips, None, "gsc") for task, clips in tasks if "gsc" in settings.grid_fusions]
    if settings.map:
        for side in sorted(set(settings.sides)):
            placed = _tasks(with_map_pairs(data, settings.map, SquareRule(side_m=side)), settings)
            cells += [Cell(task, clips, None, "gsc", side) for task, clips in placed.items()]
    return cells + [
        Cell(task, clips, backbone, fusion)
        for task, clips in tasks
        for backbone in settings.grid_backbones
        for fusion in settings.grid_fusions
        if fusion != "gsc"
    ]


def _zero_shot(
    encoders: Encoders, tasks: dict[str, Dataset], splits: list[Split], settings: CompareSettings
) -> list[Result]:
    """On the test clips of each seed, so that the figures stand beside those of the trained models."""
    results = []
    for task, data in tasks.items():
        row_of = {clip.id: row for row, clip in enumerate(data.clips)}
        targets = targets_of(data.clips, data.labels)
        tests = [[row_of[name] for name in split.ids["test"]] for split in splits]
        for backbone in settings.grid_backbones:
            if (scores := zero_shot_scores(encoders, backbone, data.labels)) is not None:
                runs: list[dict[str, Any]] = [
                    {"test": summarise(targets[rows], scores[rows], data.labels)} for rows in tests
                ]
                results.append(Result(task, backbone, ZERO_SHOT, splits[0].protocol, runs))
    return results
