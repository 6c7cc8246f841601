"""A microphone or a camera as a source of windows that outlives unplugging, hangs and a slow consumer."""

import contextlib
import dataclasses
import logging
import math
import queue
import threading

import numpy as np

from geoat_edge.audio.channels import pick_channel
from geoat_edge.audio.hearing import Hearing
from geoat_edge.audio.levels import measure
from geoat_edge.audio.windows import SHORTEST_TAIL_S, Stretch, WindowCutter
from geoat_edge.core.backoff import Backoff
from geoat_edge.core.errors import ServiceError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.messages import WINDOW_S, Calibration, Input, Record, is_deaf
from geoat_edge.settings import RunSettings
from geoat_edge.sources.capture import Opened
from geoat_edge.sources.heard import Heard, answering
from geoat_edge.sources.source import LiveSource, Window
from geoat_edge.sources.stream import Stream
from geoat_edge.sources.tuning import INPUT_FAULTS, Tuning, tune

RETRY_S = 1, 4  # at first, and at most
QUEUE_WINDOWS = 6
WINDOW_PATIENCE_S = 2 * WINDOW_S
REOPEN_AFTER_WINDOWS = 30  # of dead or stuck input, which may be the driver's doing
BROKEN_UP = "the microphone loses audio too often to tag any; check its cable, its power and the CPU's load"

log = logging.getLogger(__name__)


class Listener:
    """A thread reads and cuts the input. The caller's thread takes the windows, and judges their levels."""

    def __init__(self, settings: RunSettings, faults: FaultRegister) -> None:
        self.gaps = self.dropped_windows = 0
        self.input: Input | None = None
        self.calibration: Calibration | None = None
        self._settings, self._faults = settings, faults
        self._windows: queue.Queue[tuple[Window, Tuning]] = queue.Queue(QUEUE_WINDOWS)
        self._stream: Stream | None = None
        self._absence: str | None = None
        self._backoff = Backoff(*RETRY_S)
        self._channel: int | None = None
        self._latest: tuple[np.ndarray, int] | None = None
        self._heard_until = -math.inf
        self._dropped_last = self._reopen = False
        self._tuning: Tuning | None = None
        self._hearing: Hearing | None = None
        self._heard = Heard(device=str(settings.device))
        self._deaf_windows = 0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_listening, name="microphone", daemon=True)
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "Listener":
        self._stack.enter_context(answering(self._settings, self._heard_now))
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            self.stop()

    @property
    def is_waiting_for_device(self) -> bool:
        return self._absence is not None and self._thread.is_alive()

    def next_window(self, timeout_s: float) -> Window | None:
        try:
            window, tuning = self._windows.get(timeout=timeout_s)
        except queue.Empty:
            return None
        before = self._tuning and (self._tuning.opened.key, self._tuning.channel)
        if not self._hearing or before != (tuning.opened.key, tuning.channel):
            self._hearing = Hearing(self._settings, tuning.opened.key, tuning.channel)
            if tuning.opened.channels > 1:
                log.info("using channel %d of %d", tuning.channel, tuning.opened.channels)
        self._tuning, self.calibration = tuning, tuning.calibration
        self.input = Input(name=tuning.opened.name, channel=tuning.channel)
        if self._hearing.is_faint:
            level = measure(window.samples, window.rate, window.calibration_db)
            if self._hearing.shortfall_db(level, window.calibration_db) > 0:
                return dataclasses.replace(window, flags=(*window.flags, "faint"))
        return window

    def review(self, record: Record) -> None:
        assert self._hearing and self._tuning
        self._faults.set("microphone.calibration", self._tuning.calibration_fault)
        for flag, text in INPUT_FAULTS.items():
            self._faults.set(f"microphone.{flag}", text if flag in record.flags else None)
        if deaf := is_deaf(record.flags):
            self._deaf_windows += 1
            self._reopen |= self._deaf_windows % REOPEN_AFTER_WINDOWS == 0
        else:
            self._deaf_windows = 0
            self._hearing.add(record.level, self.calibration.offset_db if self.calibration else None)
        self._faults.set(
            "microphone.faint", self._hearing.complaint() if self._hearing.is_faint and not deaf else None
        )
        heard = {
            "tuning": self._tuning,
            "level": record.level,
            "flags": record.flags,
            "scores": record.scores or {},
        }
        self._heard = self._heard.model_copy(update=heard)

    def recent_level(self) -> float | None:
        if self._absence or not self._latest:
            return None
        frames, rate = self._latest
        return measure(
            pick_channel(frames, rate, self._channel or self._settings.channel, None)[0], rate
        ).LAeq

    def stop(self) -> None:
        """Ends capture, and queues the window in progress."""
        self._stopping.set()
        if self._stream:
            self._stream.interrupt()
        self._thread.join(1)

    def _heard_now(self) -> Heard:
        if self._absence:
            return Heard(device=self._heard.device, faults=[self._absence])
        faults = [fault.text for fault in self._faults.active() if fault.code.startswith("microphone.")]
        return self._heard.model_copy(update={"faults": faults})

    def _set_absence(self, cause: str | None) -> None:
        self._absence = cause
        self._faults.set("microphone.absent", cause)

    def _keep_listening(self) -> None:
        while not self._stopping.is_set():
            try:
                self._stream = Stream(self._settings)
                with contextlib.closing(self._stream):
                    self._listen(self._stream)
            except (ServiceError, OSError) as error:
                if not self._stopping.is_set():
                    self._set_absence(str(error))
            self._stopping.wait(self._backoff.next_s())

    def _listen(self, stream: Stream) -> None:
        opened, block = stream.open(), stream.read()
        log.info("listening to %r at %d Hz", opened.name, opened.rate)
        if self._absence != BROKEN_UP:
            self._set_absence(None)
        earlier_gaps, last_window = self.gaps, block.arrived
        cutter = WindowCutter(opened.rate, stream.kind.pace, after_gap=earlier_gaps > 0)
        if self._channel and self._channel > opened.channels:
            self._channel, self._latest = None, None
        self._reopen = False
        try:
            while not (self._stopping.is_set() or self._reopen):
                self._latest = block.samples, opened.rate
                if stretches := cutter.add(block):
                    last_window = block.arrived
                    self._set_absence(None)
                    self._backoff.reset()
                    self._offer(stretches, opened, stream.kind.pace.bursts)
                    del stretches  # the other channels are not held while this one is tagged
                self.gaps = earlier_gaps + cutter.gaps
                if block.arrived - last_window > WINDOW_PATIENCE_S + stream.kind.pace.bursts * WINDOW_S:
                    raise ServiceError(BROKEN_UP)
                block = stream.read()
        finally:
            self._offer(cutter.finish(), opened, stream.kind.pace.bursts)
            self.gaps += not self._stopping.is_set()

    def _offer(self, stretches: list[Stretch], opened: Opened, may_repeat: bool) -> None:
        for stretch in stretches:
            frames, started = stretch.samples, stretch.started
            # A server greets a listener with its last seconds, which may have been heard before the break.
            if may_repeat and (overlap_s := self._heard_until - started) > SHORTEST_TAIL_S:
                frames, started = frames[round(overlap_s * opened.rate) :], self._heard_until
                if len(frames) < SHORTEST_TAIL_S * opened.rate:
                    self._dropped_last |= stretch.after_gap
                    continue
            self._heard_until = started + len(frames) / opened.rate
            after_gap = stretch.after_gap or self._dropped_last
            window, tuning = tune(self._settings, opened, frames, started, self._channel, after_gap)
            self._channel = tuning.channel
            try:
                self._windows.put_nowait((window, tuning))
                self._dropped_last = False
            except queue.Full:
                self.dropped_windows += 1
                self._dropped_last = True


def open_source(settings: RunSettings, faults: FaultRegister) -> LiveSource:
    return Listener(settings, faults)
