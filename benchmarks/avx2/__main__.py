"""`python -m benchmarks.avx2 COMMAND...` runs it with AVX-512, VNNI and bf16 hidden from it and its children.

Libraries then choose their AVX2 kernels. The core, its caches and its clock are still this machine's.
Needs gcc, and `cpuid_fault` in /proc/cpuinfo.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

with tempfile.TemporaryDirectory() as scratch:
    library = Path(scratch, "hide.so")
    subprocess.run(
        ["gcc", "-O2", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("hide.c")], check=True
    )
    sys.exit(subprocess.call(sys.argv[1:], env=os.environ | {"LD_PRELOAD": str(library)}))
