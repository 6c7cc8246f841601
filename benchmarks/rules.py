"""What 50 rules add to a window: CPU time of the pipeline with the crash memory, with and without them."""

import random
import statistics
import tempfile
import time
from pathlib import Path

from geoat_edge.alerts.rules import Rule
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.labels import BUILT_IN_LABELS
from geoat_edge.daemon.memory import CrashMemory
from geoat_edge.pipeline import Pipeline
from geoat_edge.settings import RunSettings
from tests.support.sample_records import sample_record

WINDOWS = 8640
RULES = 50


def street():
    """A day whose level and classes come in spells, as a street's do."""
    chance, level, heard = random.Random(1), 60, set()
    for index in range(WINDOWS):
        level += 0.05 * (60 - level) + chance.gauss(0, 2.5)
        heard = {label for label in BUILT_IN_LABELS if chance.random() < (0.8 if label in heard else 0.015)}
        yield sample_record(
            index, {label: 0.8 if label in heard else 0.05 for label in BUILT_IN_LABELS}, level
        )


def mixed_rules():
    chance = random.Random(2)
    for number in range(RULES):
        conditions = [
            {"labels": chance.sample(BUILT_IN_LABELS, 2)},
            {"LAeq_over": chance.uniform(60, 80), "minutes": chance.choice([1, 15, 60])},
            {"LAFmax_over": chance.uniform(75, 90)},
            {
                "labels": chance.sample(BUILT_IN_LABELS, 3),
                "LAeq_over": 55,
                "minutes": 15,
                "hours": "23:00-07:00",
            },
        ]
        yield Rule(name=f"rule {number}", **conditions[number % 4])


def main():
    cases = {
        "no rules": [],
        "50 mixed rules": list(mixed_rules()),
        "50 rules that all hold all day": [
            Rule(name=f"rule {n}", LAeq_over=n / 10, minutes=15) for n in range(RULES)
        ],
    }
    with tempfile.TemporaryDirectory() as folder:
        pipelines, took = {}, {name: [] for name in cases}
        for name, rules in cases.items():
            settings, faults = (
                RunSettings(state_dir=Path(folder, name), timezone="Europe/Helsinki"),
                FaultRegister(),
            )
            pipelines[name] = Pipeline(settings, [], faults)
            pipelines[name].follow(settings, dict.fromkeys(BUILT_IN_LABELS, 0.5), rules)
            CrashMemory(settings, faults).serve(pipelines[name])
        holding = dict.fromkeys(cases, 0)
        for record in street():
            for name, pipeline in pipelines.items():
                began = time.process_time()
                pipeline.take(record)
                took[name].append(1000 * (time.process_time() - began))
                holding[name] += len(pipeline.alerts.holding()) / WINDOWS
    print("| rules | alerts open, on average | ms a window | added |\n|---|--:|--:|--:|")
    for name, times in took.items():
        mean = statistics.mean(times)
        print(
            f"| {name} | {holding[name]:.1f} | {mean:.2f} | {mean - statistics.mean(took['no rules']):.2f} |"
        )


if __name__ == "__main__":
    main()
