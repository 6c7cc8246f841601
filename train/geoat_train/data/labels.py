"""The label set of a data set: one spelling for each label, and Geo-ATBench's coarse classes."""

import difflib
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from geoat_edge.core.errors import InputError
from geoat_edge.core.labels import COARSE_GROUPS, LABELS
from geoat_train.data.clips import Clip, Dataset

log = logging.getLogger(__name__)

MAX_LABELS = 2000
_CONTROLS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x1f\x7f]")
RARE = 2  # clips; a label on so few, and like a commoner one, is probably a slip
# Geo-ATBench's paper and README spell some labels otherwise than its files do.
_OTHER_SPELLINGS = {
    "insects (flying)": "insects", "insects(flying)": "insects",
    "falling water": "falling water/rain", "shout/scream": "shout or scream",
}  # fmt: skip


def _tidy(label: str) -> str:
    return " ".join(_CONTROLS.sub(" ", unicodedata.normalize("NFC", label)).split())


def folded(label: str) -> str:
    """What two spellings of one label or site have in common."""
    key = unicodedata.normalize("NFKC", _tidy(label)).casefold()
    return _OTHER_SPELLINGS.get(key, key)


def occurring(clips: Iterable[Clip]) -> list[str]:
    """The labels of `clips`, each in its commonest spelling; in Geo-ATBench's, if they are all its own."""
    counts = Counter(_tidy(label) for clip in clips for label in sorted(clip.labels | clip.unsure))
    spellings = {folded(label): label for label, _ in reversed(counts.most_common())}
    if spellings.keys() <= set(map(folded, LABELS)):
        return [label for label in LABELS if folded(label) in spellings]
    return [spellings[key] for key in sorted(spellings)]


def respelt(clips: list[Clip], labels: list[str], problems: list[str]) -> list[Clip]:
    """`clips` with their labels spelt as in `labels`. Each unknown label is a problem."""
    spelling = {folded(label): label for label in labels}
    if len(spelling) < len(labels):
        raise InputError("the label set names a label twice")
    if len(labels) > MAX_LABELS:
        raise InputError(f"there are {len(labels)} labels, and the limit is {MAX_LABELS}")
    unknown: dict[str, list[str]] = {}

    def known(names: frozenset[str], clip: Clip) -> frozenset[str]:
        for name in names:
            if folded(name) not in spelling:
                unknown.setdefault(_tidy(name), []).append(clip.id)
        return frozenset(spelling[key] for key in map(folded, names) if key in spelling)

    clips = [
        replace(clip, labels=known(clip.labels, clip), unsure=known(clip.unsure, clip)) for clip in clips
    ]
    for name, ids in sorted(unknown.items()):
        close = difflib.get_close_matches(folded(name), spelling, n=1)
        hint = f"; did you mean {spelling[close[0]]!r}?" if close else ""
        problems.append(f"unknown label {name!r} on {len(ids)} clip(s), such as {ids[0]}{hint}")
    return clips


def tidied(data: Dataset) -> Dataset:
    """For a label set that nobody declared: drops labels that no clip surely has, and points out slips."""
    counts = Counter(label for clip in data.clips for label in clip.labels)
    if never := [label for label in data.labels if not counts[label]]:
        log.warning(f"leaving out labels that are only ever unsure: {', '.join(never)}")
    common = [label for label in data.labels if counts[label] > RARE]
    for label in data.labels:
        if 0 < counts[label] <= RARE and (close := difflib.get_close_matches(label, common, 1, 0.75)):
            log.warning(f"only {counts[label]} clip(s) have the label {label!r}; did you mean {close[0]!r}?")
    clips = [replace(clip, unsure=clip.unsure.difference(never)) for clip in data.clips]
    return replace(data, clips=clips, labels=[label for label in data.labels if counts[label]])


def coarsened(data: Dataset) -> Dataset:
    group_of = {folded(label): group for group, labels in COARSE_GROUPS.items() for label in (group, *labels)}
    if others := [label for label in data.labels if folded(label) not in group_of]:
        raise InputError(
            f"the coarse classes group Geo-ATBench's labels, which do not include {', '.join(others)}"
        )

    def groups(labels: frozenset[str]) -> frozenset[str]:
        return frozenset(group_of[folded(label)] for label in labels)

    clips = [replace(clip, labels=groups(clip.labels), unsure=groups(clip.unsure)) for clip in data.clips]
    return replace(data, clips=clips, labels=list(COARSE_GROUPS))
