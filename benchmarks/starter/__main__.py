"""A built-in model beside YAMNet, stock transformers and a plain ONNX export: accuracy, false tags and cost.

Needs the test data, and `pip install ai-edge-litert` for YAMNet. Name parts to run only those.
`sonyc` and `ablations` fit heads, and so need the synthesisers that docs/starter.md names.
"""

import argparse
import os
import tempfile
from pathlib import Path

os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"))

from benchmarks.starter.ablations import ablations
from benchmarks.starter.accuracy import added_classes, scenes_accuracy, stock_accuracy
from benchmarks.starter.cost import cost
from benchmarks.starter.elsewhere import elsewhere
from benchmarks.starter.sonyc import sonyc
from geoat_edge.model.catalogue import BUILT_IN, DEFAULT

PARTS = {
    "sonyc": sonyc,
    "elsewhere": elsewhere,
    "scenes": scenes_accuracy,
    "classes": added_classes,
    "cost": cost,
    "ablations": ablations,
    "stock": stock_accuracy,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
parser.add_argument("--model", choices=BUILT_IN, default=DEFAULT, help="cost always times both")
options = parser.parse_args()
if unknown := set(options.parts) - PARTS.keys():
    parser.error(f"no part is called {unknown.pop()}; choose from {', '.join(PARTS)}")
with tempfile.TemporaryDirectory() as scratch:
    for part in options.parts or PARTS:
        PARTS[part](Path(scratch), options.model)
