"""The hub on a simulated fleet, beside InfluxDB: `python -m benchmarks.hub [pages] [influx] [collect]`.

The data is made once, in --folder, and takes 2.5 GB. Each figure is taken through `geoat-hub serve`.
"""

import argparse
import os
import re
import secrets
import shutil
import subprocess
import time
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

import psutil

from benchmarks.hub import influx
from benchmarks.hub.data import FIRST, ZONE, fill, node_name
from geoat_edge.analysis.calendar import DAY_S
from geoat_edge.core.messages import format_time
from geoat_hub.store.layout import day_of
from tests.hub.support import Hub
from tests.support.broker import Mosquitto
from tests.support.messages import LEVEL, record
from tests.support.processes import wait_until


def pages(days):
    """For each page: the hub's path and query, and the same for InfluxDB."""
    end = FIRST + days * DAY_S
    night, month = (end - 28 * 3600, end - 20 * 3600), (FIRST, end)

    def query(span, **more):
        first, last = (format_time(datetime.fromtimestamp(each, timezone.utc)) for each in span)
        return {"from": first, "to": last, **more}

    return {
        "The fleet now": ("/nodes", {}, influx.fleet_now(end - 3600, end)),
        "A node's night": ("/period", query(night, node="pole-2"), influx.period("pole-2", *night, 60)),
        "A node's month": ("/period", query(month, node="pole-2"), influx.period("pole-2", *month, 3600)),
        "The fleet's night": ("/period", query(night), influx.period(None, *night, 600)),
        "The fleet's month": ("/period", query(month), influx.period(None, *month, 3600)),
        "Routes, a month": ("/routes", query(month), influx.routes(*month)),
        "Alerts, a month": ("/alerts", query(month), influx.alerts(*month)),
    }


def cpu_s(server):
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


def peak_mb(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1000


def timed(server, ask):
    """After a run to warm up: the least time by the clock, and the server's mean CPU time, in ms."""
    ask()
    before, clock = cpu_s(server), []
    while len(clock) < 2 or (cpu_s(server) - before < 1.5 and len(clock) < 100):
        began = time.perf_counter()
        ask()
        clock.append(time.perf_counter() - began)
    return 1000 * min(clock), 1000 * (cpu_s(server) - before) / len(clock)


def timed_page(hub, path, query):
    return timed(hub, lambda: hub.api.get(path, params=query).raise_for_status())


def megabytes(*folders):
    return (
        sum(file.stat().st_blocks * 512 for folder in folders for file in folder.rglob("*") if file.is_file())
        / 1e6
    )


def served(folder, *flags):
    return Hub(folder, "--timezone", ZONE, *flags)


def filled(folder, nodes, days):
    hub = fill(served(folder).data, nodes, days)
    hub.store.mend_roll_ups()
    return hub


def linked_copy(source, folder, first_day=""):
    """Files are replaced and never changed, so hard links make a copy."""
    shutil.rmtree(folder, ignore_errors=True)

    def earlier(_, names):
        return [name for name in names if re.search(r"\d{4}-\d\d-\d\d$", name) and name[-10:] < first_day]

    def copy(file, to):
        (os.link if file.endswith(".parquet") else shutil.copy)(file, to)

    shutil.copytree(source, served(folder).data, ignore=earlier, copy_function=copy)
    return folder


def whole_fleet(options):
    folder = filled(options.folder / "fleet", options.nodes, options.days).folder
    print(f"disk: {megabytes(folder / 'store'):,.0f} MB of records, {megabytes(folder):,.0f} MB in all")
    asked = pages(options.days)
    with served(folder.parent) as hub:
        for name, (path, query, _) in asked.items():
            print("| {} | {:,.0f} | {:,.0f} |".format(name, *timed_page(hub, path, query)), flush=True)
        print(f"peak memory: {peak_mb(hub):,.0f} MB")
    tenth = max(options.days // 10, 2)
    with served(
        linked_copy(folder, options.folder / "few-days", day_of(FIRST + (options.days - tenth) * DAY_S))
    ) as hub:
        figures = timed_page(hub, *asked["A node's night"][:2])
        print("| A node's night, with {} days stored | {:,.0f} | {:,.0f} |".format(tenth, *figures))


def beside_influx(options):
    opened = filled(options.folder / "share", options.share, options.days)
    with influx.Influx(options.folder / "influx") as other, served(opened.folder.parent) as hub:
        other.fill(opened, options.share, options.days)
        count = other.ask("SELECT count(LAeq) FROM windows").json()["results"][0]["series"][0]["values"][0][1]
        print(f"InfluxDB holds {count:,} windows, after {cpu_s(other):.0f} CPU s")
        own, theirs = megabytes(opened.folder), megabytes(other.folder / "data", other.folder / "wal")
        print(f"disk: {own:,.0f} MB against {theirs:,.0f} MB, {theirs / own:.1f} times less")
        print("| Page | Hub, ms | InfluxDB, ms | Ratio | Hub, CPU ms | InfluxDB, CPU ms | Ratio |")
        for name, (path, query, statements) in pages(options.days).items():
            both = zip(
                timed_page(hub, path, query), timed(other, partial(other.ask, *statements)), strict=True
            )
            cells = " | ".join(f"{own:,.1f} | {theirs:,.1f} | {theirs / own:.1f}" for own, theirs in both)
            print(f"| {name} | {cells} |", flush=True)
        print(f"peak memory: {peak_mb(hub):,.0f} MB against {peak_mb(other):,.0f} MB")


def collect(options):
    """A backlog that waits at the broker, and belongs in a day that is full already."""
    source = filled(options.folder / "fleet", options.nodes, options.days).folder
    folder = linked_copy(source, options.folder / "collecting")
    each, run = options.messages // options.nodes, secrets.token_hex(6)
    level = LEVEL.model_copy(update={"unit": "dB SPL", "LAeq_1s": [51.2] * 10})
    with Mosquitto(folder / "broker") as broker, served(folder, *broker.flags) as hub:
        hub.wait_collecting()
        hub.stop()
        for node in map(node_name, range(options.nodes)):
            starts = (datetime.fromtimestamp(FIRST + 10 * at, timezone.utc) for at in range(each))
            records = (
                record(0, node, id=f"{node}/{run}/{at}", start=start, level=level)
                for at, start in enumerate(starts)
            )
            command = ["mosquitto_pub", "-h", "127.0.0.1", "-p", str(broker.subscriber_port), "-q", "1", "-l"]
            lines = "".join(made.model_dump_json() + "\n" for made in records)
            subprocess.run([*command, "-t", f"geoat/{node}/windows"], input=lines, text=True, check=True)
        hub.start()
        began, before, total = time.perf_counter(), cpu_s(hub), each * options.nodes
        for stage, is_done in {
            "acknowledged": lambda counts: counts["stored"] >= total,
            "in Parquet and rolled up": lambda counts: not counts["waiting"],
        }.items():
            wait_until(lambda is_done=is_done: time.sleep(0.2) or is_done(hub.get("/hub")["counts"]), 900)
            clock, cpu = time.perf_counter() - began, cpu_s(hub) - before
            print(
                f"{total:,} messages {stage}: {total / clock:,.0f} a second, {total / cpu:,.0f} a CPU second"
            )
        print(f"peak memory: {peak_mb(hub):,.0f} MB")


PARTS = {"pages": whole_fleet, "influx": beside_influx, "collect": collect}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=list(PARTS))
parser.add_argument("--folder", type=Path, default=Path("/var/tmp/geoat-hub-benchmark"))
parser.add_argument("--nodes", type=int, default=200)
parser.add_argument("--days", type=int, default=30)
parser.add_argument("--share", type=int, default=10, help="the nodes that InfluxDB is given")
parser.add_argument("--messages", type=int, default=100_000)
arguments = parser.parse_args()
for part in arguments.parts:
    PARTS[part](arguments)
