import signal
import subprocess
import sys

STUCK = """
import signal, time
from geoat_edge.core import service
service.STOP_LIMIT_S = 1
service.StopSignal()
signal.raise_signal(signal.SIGTERM)
time.sleep(600)
"""


def test_a_stop_signal_ends_even_a_daemon_that_is_stuck():
    assert subprocess.run([sys.executable, "-c", STUCK], timeout=60).returncode == -signal.SIGALRM
