"""What it costs a node to take up an adapted starter: bytes to fetch, peak memory, and any lost window."""

import argparse
import json
import re
import tempfile
import time
from datetime import datetime
from pathlib import Path

import numpy as np

from geoat_edge.model.bundle import MANIFEST, open_bundle
from geoat_edge.model.starter.cache import starter_bundle
from tests.support.daemon import Daemon
from tests.support.microphone import VirtualMicrophone
from tests.support.processes import edge, run_program, wait_until
from tests.support.shared import REPOSITORY


def memory_mb(process, field):
    return (
        int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6
    )


def adapted_starter(folder):
    classes = folder.with_name("classes.txt")
    classes.write_text("Chainsaw\nFrog\nSkateboard\n")
    run_program("geoat-export", "starter", "--classes", classes, "--out", folder, check=True)
    (folder / MANIFEST).write_text(
        json.dumps(json.loads((folder / MANIFEST).read_text()) | {"name": "update"})
    )
    manifest, held = open_bundle(folder).manifest, set(starter_bundle().files.values())
    needed = manifest.files_for_a_cpu()
    lacking = [name for name, sha256 in needed.items() if sha256 not in held]
    for what, names in {
        "the bundle": manifest.files,
        "its files for a CPU": needed,
        "not on the node": lacking,
    }.items():
        print(f"{what:20}{sum((folder / name).stat().st_size for name in [*names, MANIFEST]) / 1e6:7.2f} MB")
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="each is an install and a rollback")
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as name, VirtualMicrophone() as microphone:
        update = adapted_starter(Path(name, "update"))
        flags = ["--device=testmic", "--position=60.17,24.94", f"--map={REPOSITORY / 'examples/town.osm'}"]
        with Daemon(Path(name), *flags, "--backend=cpu", env=microphone.env) as daemon:

            def show(step, model):
                wait_until(
                    lambda: [1 for last in daemon.records[-1:] if last["model"].startswith(model)], 120
                )
                time.sleep(3)  # the old model's pages are given back within a second
                now, peak = (memory_mb(daemon.process, field) for field in ("VmRSS", "VmHWM"))
                capture = sum(memory_mb(child, "VmHWM") for child in daemon.process.children())
                print(f"{step:10}{now:10.0f}{peak:10.0f}{peak + capture:14.0f}", flush=True)

            print(f"{'after':10}{'RSS MB':>10}{'peak MB':>10}{'with capture':>14}")
            show("start", "starter")
            for command, model in [(["install", update], "update"), (["rollback"], "starter")] * rounds:
                edge("model", *command, "--state-dir", daemon.state_dir, check=True)
                show(command[0], model)
            starts = [
                datetime.fromisoformat(record["start"].replace("Z", "+00:00")) for record in daemon.records
            ]
    steps = np.diff([start.timestamp() for start in starts])
    print(f"{len(starts)} windows, which start {steps.min():.2f} to {steps.max():.2f} s apart")


if __name__ == "__main__":
    main()
