"""How long `report` takes for simulated records, and how large its page is, beside pandas and plotly.

python -m benchmarks.report               a month of one node and of ten, from JSON Lines and CSV
python -m benchmarks.report --demo FILE   only write a simulated fortnight of a small fleet
"""

import argparse
import csv
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta, timezone
from itertools import product
from pathlib import Path

import numpy as np

from geoat_edge.core.labels import LABELS
from geoat_edge.core.messages import Record, format_time
from geoat_edge.sinks.files.rows import flatten

ZONE = "Europe/Helsinki"
FIRST = datetime(2026, 5, 3, 21, tzinfo=timezone.utc)  # midnight before a Monday in Helsinki
# For each class: its busiest hour, how many hours that lasts, how often it is heard then, and the dB it adds.
HABITS = {
    "Car": (13, 6, 0.7, 4), "Bus": (12, 6, 0.16, 7), "Truck": (9, 3, 0.14, 10), "Tram": (14, 6, 0.2, 9),
    "Speech": (18, 4, 0.45, 1), "Bird sounds": (5, 1.8, 0.6, 0), "Music": (23, 1.6, 0.35, 6),
    "Footsteps": (15, 4, 0.22, 0), "Shout or scream": (1, 1.5, 0.1, 7), "Dog": (19, 2, 0.06, 3),
    "Siren": (16, 9, 0.012, 17), "Bell": (12, 0.4, 0.15, 5),
}  # fmt: skip


def simulate(node: int, days: float, every_class: bool = False):
    """One node's records. Every sixth node rides a bus, and each loses its link for a while."""
    random = np.random.default_rng(node)
    seconds = np.arange(0, days * 86400, 10)
    outage = random.uniform(0, days * 86400)
    seconds = seconds[(seconds < outage) | (seconds > outage + random.uniform(0, days * 4000))]
    hour, weekend = seconds / 3600 % 24, (seconds + 4 * 3600) // 86400 % 7 >= 5
    habits = dict.fromkeys(LABELS, (12, 24, 0.03, 1)) | HABITS if every_class else HABITS
    level = random.uniform(44, 57) + 5 * np.cos((hour - 14) * np.pi / 12) + random.normal(0, 1.5, len(hour))
    background, heard = level - 3, {}
    for label, (peak, width, often, added) in habits.items():
        chance = (
            often * np.exp(-0.5 * (((hour - peak + 12) % 24 - 12) / width) ** 2) * random.uniform(0.6, 1.3)
        )
        chance *= np.where(weekend, 1.8 if peak in (23, 1) else 0.4 if label == "Truck" else 0.85, 1)
        heard[label] = random.random(len(hour)) < chance
        level = level + added * heard[label] * random.uniform(0.4, 1, len(hour))
    moving = node % 6 == 5
    turn = seconds * 0.00211 + node if moving else np.full(len(seconds), node * 2.4)
    reach = 0.0045 + 0.0005 * np.sin(3 * turn) if moving else 0.0015 + 0.0008 * np.sqrt(node)
    lat, lon = 60.1716 + 0.8 * reach * np.sin(turn), 24.9443 + 2 * reach * np.cos(turn)
    level += 4 * np.sin(2 * turn) * moving
    name = f"{'bus' if moving else 'pole'}-{node + 1:02}"
    for at, second in enumerate(seconds.tolist()):
        eq = round(float(level[at]), 2)
        yield {
            "schema": 1, "id": f"{name}/5eed/{at}", "node": name,
            "start": format_time(FIRST + timedelta(seconds=second)), "duration_s": 10.0, "clock": "ntp",
            "position": {"lat": round(lat[at], 6), "lon": round(lon[at], 6), "source": "gps", "age_s": 0.4},
            "context": "fresh",
            "tags": [{"label": label, "score": 0.8125} for label in heard if heard[label][at]],
            "level": {"unit": "dB SPL", "LAeq": eq, "LCeq": round(eq + 9, 2), "LZeq": round(eq + 11, 2),
                      "LAFmax": round(eq + 6, 2), "LCpeak": round(eq + 25, 2), "LA10": round(eq + 2, 2),
                      "LA90": round(float(background[at]), 2)},
            "flags": [], "model": "simulated",
        }  # fmt: skip


def as_json_lines(records) -> str:
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def as_csv(records) -> tuple[str, str]:
    """The header, and the rows."""
    text = io.StringIO()
    table = csv.writer(text)
    for record in records:
        row = flatten(Record.model_validate(record))
        table.writerow(row.values())
    return ",".join(row) + "\r\n", text.getvalue()


def write_months(folder: Path, sizes: list[int], formats: list[str]) -> None:
    """Further nodes are copies of the first, under other names."""
    records = list(simulate(0, 31, every_class=True))
    for suffix in formats:
        header, body = as_csv(records) if suffix == "csv" else ("", as_json_lines(records))
        for nodes in sizes:
            with (folder / f"{nodes}.{suffix}").open("w", newline="") as file:
                file.write(header)
                file.writelines(body.replace("pole-01", f"pole-{node:02}") for node in range(nodes))


def cost(command: list, page: Path) -> tuple[float, float, float, float]:
    """Wall s, CPU s, peak MB, and the page's MB."""
    began = time.perf_counter()
    _, status, used = os.wait4(subprocess.Popen([*command, page], stderr=subprocess.DEVNULL).pid, 0)
    assert status == 0, command
    wall_s = time.perf_counter() - began
    return wall_s, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, page.stat().st_size / 1e6


def compare(folder: Path, sizes: list[int], formats: list[str]) -> None:
    # Elsewhere, since a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_months, folder, sizes, formats).result()
    program = Path(sys.executable).with_name("geoat-edge")
    print(f"{'input':18}{'program':8}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}{'page MB':>9}{'CPU ratio':>11}")
    for nodes, suffix in product(sizes, formats):
        records, page = folder / f"{nodes}.{suffix}", folder / "report.html"
        costs = {
            "geoat": cost([program, "report", records, "--timezone", ZONE, "--overwrite", "-o"], page),
            "pandas": cost([sys.executable, "-m", "benchmarks.plain_report", records, ZONE], page),
        }
        for name, (wall_s, cpu_s, peak_mb, page_mb) in costs.items():
            print(
                f"{f'{nodes} x month, {suffix}':18}{name:8}{wall_s:8.1f}{cpu_s:8.1f}{peak_mb:9.0f}"
                f"{page_mb:9.1f}{cpu_s / costs['geoat'][1]:11.1f}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--demo", type=Path, metavar="FILE")
    parser.add_argument("--nodes", type=int, nargs="+", default=[1, 10], help="the sizes to compare")
    parser.add_argument("--formats", nargs="+", choices=["jsonl", "csv"], default=["jsonl", "csv"])
    arguments = parser.parse_args()
    if demo := arguments.demo:
        with demo.open("w") as file:
            file.writelines(as_json_lines(simulate(node, 14)) for node in range(6))
        return
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder), arguments.nodes, arguments.formats)


if __name__ == "__main__":
    main()
