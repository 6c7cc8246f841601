import csv
import itertools
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.core.errors import InputError
from geoat_train.data.clips import Clip, Dataset, targets_of
from geoat_train.data.folds import make_folds
from geoat_train.data.loading import load_dataset
from geoat_train.data.sites import sites_of
from geoat_train.data.splits import PARTS, make_split, write_split

LABELS = ["common", "middling", "rare"]


def dataset(count, sites, seed=0, key="site"):
    random = np.random.default_rng(seed)
    clips = []
    for number in range(count):
        site = f"site={number if number < sites else random.integers(sites)}"
        labels = frozenset(np.array(LABELS)[random.random(3) < [0.6, 0.2, 0.04]].tolist())
        place = {"site": site} if key == "site" else {"pairs": frozenset({site})}
        clips.append(Clip(str(number), Path(f"{number}.wav"), labels=labels, **place))
    return Dataset(Path("/nowhere/clips.csv"), clips, LABELS)


@given(st.integers(3, 60), st.integers(0, 999), st.sampled_from(["site", "pairs"]))
def test_by_default_no_site_is_in_two_parts(sites, seed, key):
    data = dataset(80, sites, seed, key)
    parts = make_split(data, seed).clips(data).values()
    assert sorted(int(clip.id) for clips in parts for clip in clips) == list(range(80))
    held = [{getattr(clip, key) for clip in clips} for clips in parts]
    assert all(held) and sum(map(len, held)) == sites


@pytest.mark.parametrize(("protocol", "slack"), [("paper", 0.03), ("site", 0.07)])
def test_each_label_is_split_70_15_15_and_seeds_differ(protocol, slack):
    data = dataset(1000, 200)
    splits = [make_split(data, seed, protocol) for seed in range(1, 6)]
    for split in splits:
        counts = np.array(
            [[len(clips), *targets_of(clips, LABELS).sum(0)] for clips in split.clips(data).values()]
        )
        assert np.abs(counts / counts.sum(axis=0) - [[0.7], [0.15], [0.15]]).max() < slack
    assert len({tuple(split.ids["test"]) for split in splits}) == 5
    assert make_split(data, 1, protocol) == splits[0]


def test_copies_of_a_sound_stay_together():
    data = dataset(60, 60)
    data = replace(data, clips=[replace(clip, digest=str(int(clip.id) // 2)) for clip in data.clips])
    assert (
        sum(len({clip.digest for clip in clips}) for clips in make_split(data, 1).clips(data).values()) == 30
    )


def test_a_site_is_one_however_it_is_typed():
    spellings = ["Main square", "main  Square", "\uff2dain square", "Depot"]
    clips = [Clip(site, Path(site), site=site) for site in spellings]
    assert sites_of(clips).tolist() == [0, 0, 0, 1]


def test_a_clip_without_a_site_joins_the_named_one_at_its_position():
    rows = [(None, (60, 24)), ("Quay", (60, 24)), ("Depot", (61, 24)), (None, (62, 24))]
    clips = [Clip(str(n), Path(str(n)), site=site, position=at) for n, (site, at) in enumerate(rows)]
    assert sites_of(clips).tolist() == [0, 0, 1, 2]


def at_metres(norths, sites=None):
    """Clips on one meridian, each with tags of its own."""
    return [
        Clip(str(n), Path(str(n)), site=site, position=(45 + north / 111_195, 9), pairs=frozenset({f"n={n}"}))
        for n, (north, site) in enumerate(zip(norths, sites or [None] * len(norths), strict=True))
    ]


@given(st.lists(st.tuples(st.integers(0, 5), st.floats(-24, 24)), min_size=1))
def test_scattered_fixes_of_one_spot_are_one_site(fixes):
    sites = sites_of(at_metres([200 * spot + error for spot, error in fixes]))
    spots = [spot for spot, _ in fixes]
    assert len(set(zip(spots, sites, strict=True))) == len(set(spots)) == len(set(sites))


def test_a_route_does_not_chain_into_one_site_and_named_sites_stay_apart():
    assert sites_of(at_metres(range(0, 180, 30))).tolist() == [0, 0, 1, 1, 2, 2]
    assert sites_of(at_metres([-10, 0, 10], [None, "Quay", "Depot"])).tolist() == [0, 0, 1]


def bus(count, step_m):
    clips = [replace(clip, labels=frozenset({"common"})) for clip in at_metres(np.arange(count) * step_m)]
    return Dataset(Path("/nowhere/clips.csv"), clips, LABELS)


def metres_between(clips, others):
    return min(abs(clip.position[0] - other.position[0]) for clip in clips for other in others) * 111_195


@given(st.integers(0, 999), st.integers(150, 2000))
def test_a_bus_s_overlapping_squares_are_never_on_both_sides(seed, step_m):
    data = bus(100, step_m)
    parts = make_split(data, seed).clips(data)
    assert all(metres_between(*pair) > 1000 for pair in itertools.combinations(parts.values(), 2))
    assert sum(map(len, parts.values())) > 60
    folds = make_folds(data, seed, None, None)
    assert folds.scored.tolist() == list(range(100))
    for rows in folds.rounds:
        assert metres_between(*([data.clips[row] for row in side] for side in rows)) > 1000


def test_a_route_within_one_square_cannot_be_split_by_site():
    for split in (make_split, make_folds):
        with pytest.raises(InputError, match=r"squares overlap.*--split paper"):
            split(bus(15, 60), 1, None, None)


def test_one_split_s_folder_serves_every_seed(tmp_path):
    data = dataset(20, 20)
    split = make_split(data, 1)
    write_split(data, split, tmp_path / "original_split")
    assert make_split(data, 4, split_dir=tmp_path / "original_split").ids == split.ids


def test_too_few_sites_is_an_error():
    with pytest.raises(InputError, match=r"2 site.*--split paper"):
        make_split(dataset(40, 2), 1)


def test_split_files_are_written_and_then_obeyed(train, tones, tmp_path):
    shutil.copy(tones / "metadata.json", tmp_path)
    (tmp_path / "audio").symlink_to(tones / "audio")
    train("split", tmp_path, "--split", "paper")
    assert "exists" in train("split", tmp_path, fails=True).stderr
    data = load_dataset(tmp_path)
    assert json.loads((tmp_path / "split_5/class_labels.json").read_text()) == data.labels
    split = make_split(data, 5)
    assert (split.protocol, split.ids) == ("files", make_split(data, 5, "paper").ids)
    with (tmp_path / "split_5/test.csv").open("a") as file:
        file.write(f"{split.ids['train'][0]},Tram\n")
    with pytest.raises(InputError, match=r"is also in train\.csv"):
        make_split(data, 5)


def test_names_stay_text_in_split_files(tmp_path):
    data = dataset(20, 20)
    data = replace(data, clips=[replace(clip, id=f"={clip.id}+1") for clip in data.clips])
    split = make_split(data, 1)
    write_split(data, split, tmp_path / "split_1")
    for part in PARTS:
        rows = list(csv.DictReader((tmp_path / f"split_1/{part}.csv").read_text().splitlines()))
        assert rows and all(row["id"].startswith("'=") for row in rows)
    assert make_split(data, 1, "files", tmp_path).ids == split.ids
