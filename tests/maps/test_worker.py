import contextlib
import os

from geoat_edge.core.processes import Worker


def test_ctrl_c_does_not_reach_a_worker_that_is_still_starting():
    with contextlib.closing(Worker()) as worker:
        assert worker.call("os:getpgrp") != os.getpgrp()
