import re
import subprocess
import sys

import httpx
import psutil
import pytest

from tests.support.processes import wait_until
from tests.support.shared import REPOSITORY


@pytest.mark.slow
def test_make_fleet_brings_up_live_nodes_and_leaves_nothing_running(tmp_path, tiny_model):
    (rules := tmp_path / "rules.toml").write_text('[[rule]]\nname = "any"\nLAeq_over = 1\n')
    command = [sys.executable, REPOSITORY / "examples/fleet.py", f"--model={tiny_model}", f"--rules={rules}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as fleet:
        try:
            address = next(found[0] for line in fleet.stdout if (found := re.search(r"http://\S+", line)))

            def heard():
                nodes = httpx.get(f"{address}api/v1/nodes", timeout=60, trust_env=False).json()["nodes"]
                found = {row["node"]: row["state"] for row in nodes if row["unit"] == "dB SPL"}
                found = found if sum(bool(row["alerts"]) for row in nodes) == 3 else {}
                return len(found) == 4 and found

            states = wait_until(heard, 180, "each node's record and alert")
            assert states == {"bus-1": "imported", "pole-1": "online", "pole-2": "online", "pole-3": "online"}
            children = psutil.Process(fleet.pid).children()
        finally:
            fleet.terminate()
    assert fleet.returncode == 0 and not any(child.is_running() for child in children)
