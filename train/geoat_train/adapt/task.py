"""What an adaptation is to learn: which labels, from which clips, and with which pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from geoat_edge.core.errors import InputError
from geoat_edge.core.labels import ROAD_VEHICLES
from geoat_edge.model.context import PairTable
from geoat_train.adapt.change import Change, Priors, fit_change, shift
from geoat_train.adapt.place_table import place_table, places_of, rule_shifts, telling_pairs
from geoat_train.adapt.start import Hearing
from geoat_train.data.clips import UNSURE, Clip, Dataset, targets_of
from geoat_train.data.labels import folded
from geoat_train.data.sites import sites_of
from geoat_train.scoring import contexts_of
from geoat_train.settings import FusionName

FEWEST_CLIPS = 5  # with a label, and without it
_TRAFFIC = "Road traffic"


@dataclass(frozen=True)
class Task:
    clips: list[Clip]
    labels: list[str]  # the starter's, and then the new ones
    new: np.ndarray  # these two mark labels
    learnt: np.ndarray
    left_out: list[str]  # new labels with too few clips
    targets: np.ndarray  # UNSURE throughout for a label that the data does not know
    table: PairTable
    contexts: np.ndarray
    fusion: FusionName

    def fit(self, hearing: Hearing, rows: np.ndarray, priors: Priors) -> Change:
        contexts, count = self.contexts[rows], len(self.labels)
        return fit_change(
            hearing.of(rows),
            places_of(contexts, self.table, count),
            rule_shifts(contexts, count),
            self.targets[rows],
            self.learnt,
            self.new,
            self.fusion == "inter",
            priors,
        )

    def mean_shift(self, hearing: Hearing, change: Change) -> np.ndarray:
        """Of each label's logit, over all clips."""
        return shift(change, hearing, places_of(self.contexts, self.table, len(self.labels))).mean(axis=0)


def make_task(data: Dataset, built_in: list[str], fusion: FusionName, rows: np.ndarray) -> Task:
    """Only the clips at `rows` may be learnt from."""
    spelling = {folded(label): label for label in (*data.labels, *built_in)}
    spelt = {label: spelling[folded(label)] for label in data.labels}
    offered = list(spelt.values())
    clips = [_in_the_starters_words(clip, spelt) for clip in data.clips]
    taught = [clips[row] for row in rows]
    enough = _with_enough_clips(taught, offered)
    if not enough:
        raise InputError(
            f"no label of {data.source} is on {FEWEST_CLIPS} clips and absent from {FEWEST_CLIPS}, "
            "so there is nothing to learn; label more clips"
        )
    labels = [*built_in, *(label for label in enough if label not in built_in)]
    table = place_table(labels, [] if fusion == "audio" else telling_pairs(taught, sites_of(taught)), taught)
    return Task(
        clips,
        labels,
        new=~np.isin(labels, built_in),
        learnt=np.isin(labels, enough),
        left_out=[label for label in offered if label not in labels],
        targets=np.where(np.isin(labels, offered), targets_of(clips, labels), np.float32(UNSURE)),
        table=table,
        contexts=contexts_of(clips, table),
        fusion=fusion,
    )


def _in_the_starters_words(clip: Clip, spelt: dict[str, str]) -> Clip:
    """To the starter a car is road traffic, whether or not the labeller ticked both."""

    def said(names: frozenset[str]) -> frozenset[str]:
        own = frozenset(spelt[name] for name in names)
        return own | {_TRAFFIC} if own.intersection(ROAD_VEHICLES) and _TRAFFIC in spelt.values() else own

    return replace(clip, labels=said(clip.labels), unsure=said(clip.unsure) - said(clip.labels))


def _with_enough_clips(clips: Sequence[Clip], labels: list[str]) -> list[str]:
    targets = targets_of(clips, labels)
    fewer = np.minimum((targets == 1).sum(axis=0), (targets == 0).sum(axis=0))
    return [label for label, count in zip(labels, fewer, strict=True) if count >= FEWEST_CLIPS]
