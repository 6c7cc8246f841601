"""The microphone as a source of windows that outlives unplugging, hangs and a slow consumer."""

import contextlib
import dataclasses
import logging
import queue
import threading

import numpy as np

from geoat_edge.audio.windows import LiveWindow, WindowCutter
from geoat_edge.core.errors import ServiceError
from geoat_edge.core.messages import WINDOW_S
from geoat_edge.sources.stream import Stream

RETRY_S = 3
QUEUE_WINDOWS = 6
WINDOW_PATIENCE_S = 2 * WINDOW_S
BROKEN_UP = "the microphone loses audio too often to tag any; check its cable, its power and the CPU's load"

log = logging.getLogger(__name__)


class Microphone:
    def __init__(self, device: str | None) -> None:
        self.fault: str | None = None
        self.dropped_windows = 0
        self.gaps = 0
        self._device = device
        self._windows: queue.Queue[LiveWindow] = queue.Queue(QUEUE_WINDOWS)
        self._dropped_last = False
        self._stream: Stream | None = None
        self._reopen = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_listening, name="microphone", daemon=True)

    def __enter__(self) -> "Microphone":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def is_waiting_for_device(self) -> bool:
        return self.fault is not None and self._thread.is_alive()

    def next_window(self, timeout_s: float) -> LiveWindow | None:
        try:
            return self._windows.get(timeout=timeout_s)
        except queue.Empty:
            return None

    def reopen(self) -> None:
        self._reopen = True

    def stop(self) -> None:
        """Ends capture, and queues the window in progress."""
        self._stopping.set()
        if self._stream:
            self._stream.interrupt()
        self._thread.join(1)

    def _keep_listening(self) -> None:
        while not self._stopping.is_set():
            try:
                self._stream = Stream(self._device)
                with contextlib.closing(self._stream):
                    self._listen(self._stream)
            except (ServiceError, OSError) as error:
                if not self._stopping.is_set():
                    self.fault = str(error)
            self._stopping.wait(RETRY_S)

    def _listen(self, stream: Stream) -> None:
        stream.open()
        block = stream.read()
        log.info("listening to %r at %d Hz", stream.name, stream.rate)
        if self.fault != BROKEN_UP:
            self.fault = None
        earlier_gaps, last_window = self.gaps, block.arrived
        cutter = WindowCutter(stream.rate, stream.name, after_gap=earlier_gaps > 0)
        self._reopen = False
        try:
            while not (self._stopping.is_set() or self._reopen):
                if windows := cutter.add(block):
                    self.fault, last_window = None, block.arrived
                    self._offer(windows)
                self.gaps = earlier_gaps + cutter.gaps
                if block.arrived - last_window > WINDOW_PATIENCE_S:
                    raise ServiceError(BROKEN_UP)
                block = stream.read()
        finally:
            self._offer(cutter.finish())
            self.gaps += not self._stopping.is_set()

    def _offer(self, windows: list[LiveWindow]) -> None:
        for window in windows:
            try:
                self._windows.put_nowait(
                    dataclasses.replace(window, after_gap=window.after_gap or self._dropped_last)
                )
                self._dropped_last = False
            except queue.Full:
                self.dropped_windows += 1
                self._dropped_last = True


def record(device: str | None, seconds: float) -> tuple[np.ndarray, int, str]:
    """A short recording, kept in memory: its samples, its rate and the device's name."""
    with contextlib.closing(Stream(device)) as stream:
        stream.open()
        size = round(seconds * stream.rate)
        blocks: list[np.ndarray] = []
        while sum(map(len, blocks)) < size:
            blocks.append(stream.read().samples)
    return np.concatenate(blocks)[:size], stream.rate, stream.name
