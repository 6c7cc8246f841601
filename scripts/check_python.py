"""Refuses a Python that geoat cannot run on, before an environment is made with it."""

import sys
from pathlib import Path

newest = (Path(__file__).parents[1] / ".python-version").read_text().strip()
if sys.version_info[:2] > tuple(map(int, newest.split("."))):
    sys.exit(f"error: ONNX Runtime has no build for this Python; install {newest}, and name it in PYTHON")
