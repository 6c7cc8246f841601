"""The starter beside YAMNet, stock transformers and a plain FP32 ONNX export: accuracy, false tags and cost.

Needs the test data, and `pip install ai-edge-litert` for YAMNet. Name parts to run only those.
`sonyc` and `ablations` fit heads, and so need the synthesisers that docs/starter.md names.
"""

import os
import sys
import tempfile
from pathlib import Path

os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"))

from benchmarks.starter.ablations import ablations
from benchmarks.starter.accuracy import added_classes, scenes_accuracy, stock_accuracy
from benchmarks.starter.cost import cost
from benchmarks.starter.elsewhere import elsewhere
from benchmarks.starter.sonyc import sonyc

PARTS = {
    "sonyc": sonyc,
    "elsewhere": elsewhere,
    "scenes": scenes_accuracy,
    "classes": added_classes,
    "cost": cost,
    "ablations": ablations,
    "stock": stock_accuracy,
}

if unknown := set(sys.argv[1:]) - PARTS.keys():
    sys.exit(f"no part is called {unknown.pop()}; choose from {', '.join(PARTS)}")
with tempfile.TemporaryDirectory() as scratch:
    for part in sys.argv[1:] or PARTS:
        PARTS[part](Path(scratch))
