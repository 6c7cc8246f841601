"""The shipped starter on other real recordings: what it should find, and what it should not."""

import csv

import numpy as np
import soundfile

from benchmarks.starter.replaying import replay
from benchmarks.starter.sonyc import GROUPS, STREETS, street_rows
from geoat_train.starter.calibration import URGENT
from tests.support.shared import SHARED

TOOLS = ("drilling", "jackhammer", "hand_saw", "chainsaw")
NATURE = ("birds", "rain", "waves", "summer-night")
RATE = 48000


def elsewhere(scratch, model):
    rows = street_rows("urbansas")
    results = replay([STREETS / row["file"] for row in rows], model)
    print()
    for word, label in (("car", "Car"), ("bus", "Bus"), ("truck", "Truck"), ("motorbike", "Motorcycle")):
        has = np.array([word in row["labels"] for row in rows])
        traffic, own = results.tagged(GROUPS["engine"])[has].sum(), results.tagged([label])
        print(f"Urbansas, {has.sum()} with a {word}: a vehicle on {traffic}, {label} on {own[has].sum()}")
        print(f"  {label} on {own[~has].sum()} of the other {(~has).sum()}")
    empty = np.array([not row["labels"] for row in rows])
    traffic, cars = (results.tagged([label])[empty].sum() for label in ("Road traffic", "Car"))
    print(f"Urbansas, {empty.sum()} with no labelled vehicle: Road traffic on {traffic}, Car on {cars}")

    with (SHARED / "sounds/clips.tsv").open(encoding="utf-8") as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["split"] == "check"]
    for label, kinds in (("Construction", TOOLS), ("Ventilation", ["air_conditioner"])):
        own = [row for row in rows if row["original"] in kinds]
        said = replay([SHARED / "sounds" / row["file"] for row in own], model).tagged([label])
        each = {kind: said[[row["original"] == kind for row in own]] for kind in kinds}
        counts = ", ".join(f"{kind} {tags.sum()}/{len(tags)}" for kind, tags in each.items())
        print(f"{label} on {said.sum()} of {len(said)} check clips: {counts}")

    nature = replay([SHARED / f"recordings/{name}.opus" for name in NATURE], model)
    wrong = nature.tagged(GROUPS["engine"] + GROUPS["human-voice"])
    print(f"Traffic or a voice in {wrong.sum()} of {len(wrong)} windows of {', '.join(NATURE)}")
    for name, folder in (("places", STREETS / "places"), ("field recordings", SHARED / "recordings")):
        urgent = replay(sorted(folder.glob("*.opus")), model).tagged(URGENT)
        print(f"Siren, Explosion or Shout in {urgent.sum()} of {len(urgent)} windows of {name}")
    _faults(scratch, model)


def _faults(scratch, model):
    rng, time = np.random.default_rng(0), np.arange(10 * RATE) / RATE
    thumps = [scratch / f"thump-{number}.wav" for number in range(30)]
    for path in thumps:
        offset = rng.uniform(-0.8, 0.8) * np.exp(-time / 10 ** rng.uniform(-2, 0.5))
        soundfile.write(path, offset + rng.normal(0, 10 ** rng.uniform(-5, -2.5), len(time)), RATE)
    print(f"A tag on {replay(thumps, model).tags.any(axis=1).sum()} of {len(thumps)} DC offsets that settle")

    # A tag on a moment of a recording is false if no window of that recording gets it.
    moments = {}
    for source in sorted(SHARED.glob("recordings/*.opus")):
        samples, rate = soundfile.read(source)
        whole = replay([source], model).tags.any(axis=0)
        for number, seconds in enumerate([0.1, 0.25, 0.5, 1] * 4):
            start = rng.integers(len(samples) - rate)
            path = scratch / f"{source.stem}-{number}.wav"
            soundfile.write(path, samples[start : start + int(seconds * rate)], rate)
            moments[path] = whole
    results, right = replay(list(moments), model), np.array(list(moments.values()))
    wrong, found = (results.tags & ~right).any(axis=1), (results.tags & right).any(axis=1)
    print(
        f"Of {len(moments)} clips of 0.1 to 1 s, {wrong.sum()} get a false tag and {found.sum()} a true one"
    )
