import platform
import subprocess
import sys

import pytest

FAULTS = """
import resource
from geoat_train.hardware import reusing_freed_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    bytearray(64 << 20)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with reusing_freed_memory():
    first, again = faults(), faults()
print(first, again, faults())
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_reused_while_training_and_then_given_back():
    first, again, afterwards = map(int, subprocess.check_output([sys.executable, "-c", FAULTS]).split())
    assert again < min(first, afterwards) / 10
