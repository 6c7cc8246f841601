"""Delivery to a real mosquitto: `python -m benchmarks.delivery [PART]...`."""

import logging
import sys
import tempfile
from pathlib import Path

from benchmarks.delivery import backlog, card, collecting, fleet, quota, volume

PARTS = {
    "backlog": backlog,
    "quota": quota,
    "collecting": collecting,
    "fleet": fleet,
    "card": card,
    "volume": volume,
}

# The outages are meant, so their warnings are noise.
logging.disable(logging.WARNING)
for name in sys.argv[1:] or PARTS:
    # /tmp may be in memory, where a commit costs nothing.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        print(f"\n{PARTS[name].__doc__.splitlines()[0]}\n", flush=True)
        PARTS[name].main(Path(folder))
