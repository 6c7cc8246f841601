import itertools
import threading
import time
from types import SimpleNamespace

import numpy as np

from geoat_edge.audio.windows import Block
from geoat_edge.sources import microphone
from tests.support.processes import wait_until


def test_a_driver_that_always_overflows_is_a_fault_until_it_gives_a_window(monkeypatch):
    mended, quarters, openings = threading.Event(), itertools.count(), []

    def read():
        time.sleep(0.001)
        return Block(np.zeros(25, np.float32), next(quarters) / 4, after_loss=not mended.is_set())

    def stream(device):
        openings.append(device)
        return SimpleNamespace(name=device, rate=100, read=read, open=int, close=int, interrupt=int)

    monkeypatch.setattr(microphone, "Stream", stream)
    monkeypatch.setattr(microphone, "RETRY_S", 0)
    with microphone.Microphone("mic") as source:
        wait_until(lambda: len(openings) > 1)
        assert source.fault == microphone.BROKEN_UP
        mended.set()
        assert source.next_window(30) and source.fault is None
