"""The daemon's model: it follows installs and rollbacks and moves to the GPU, without holding up a window."""

import logging
import threading
import time

from geoat_edge.core.backoff import Backoff
from geoat_edge.core.errors import GeoatError, InputError, ServiceError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.heap import release_freed_memory
from geoat_edge.model.bundle import Bundle
from geoat_edge.model.catalogue import ModelChoice, open_model
from geoat_edge.model.cpu import load_cpu_backend, share_working_memory
from geoat_edge.model.failover import GPU_FAULT, Failover
from geoat_edge.model.installed import InstalledModels
from geoat_edge.model.loading import choose_backend
from geoat_edge.model.settings import ModelSettings
from geoat_edge.model.tagger import Tagger
from geoat_edge.model.tensorrt.engines import Engines
from geoat_edge.model.tensorrt.libraries import probe_gpu

log = logging.getLogger(__name__)

UPDATE_FAULT = "model.update"
POLL_S = 1.0
STOP_S = 2.0  # a rollback may be downloading the starter, which must not hold up a shutdown
RETRY_POLLS = 600  # between tries to load an update that failed
LET_GO_S = 10  # by when the node has let go of a replaced model
PROBE_PAUSES_S = 5, 600  # the first and the longest, while there is no GPU


class LiveModel:
    """A context manager. Entering loads the model, and raises if there is none that works."""

    def __init__(self, settings: ModelSettings, faults: FaultRegister) -> None:
        self._settings, self._faults = settings, faults
        self._installed = InstalledModels(settings)
        self._stop = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="model", daemon=True)
        self._probe_pauses, self._next_probe = Backoff(*PROBE_PAUSES_S), 0.0
        self._wanted: ModelChoice | None = None  # the last bundle that was tried, whether or not it loaded
        self._loaded: ModelChoice | None = None

    def __enter__(self) -> "LiveModel":
        share_working_memory()
        self._load_newest_that_works(
            [self._settings.model] if self._settings.model else self._installed.history()
        )
        self._watcher.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._watcher.join(STOP_S)

    def tagger(self) -> Tagger:
        """Call before each window, and keep the result for that window only."""
        return self._tagger

    def _load_newest_that_works(self, history: list[ModelChoice]) -> None:
        """A worn SD card must not silence a node that still has an earlier model."""
        self._wanted = history[-1]
        for remaining, choice in reversed(list(enumerate(history))):
            try:
                return self._load(choice)
            except InputError as error:
                if not remaining:
                    raise
                self._faults.set(UPDATE_FAULT, f"running an earlier model, because {error}")

    def _load(self, choice: ModelChoice) -> None:
        bundle = open_model(choice)
        backend = choose_backend(bundle, self._settings, self._cpu_first, self._is_interrupted)
        self._tagger, self._loaded = Tagger(bundle, backend), choice
        self._faults.set(GPU_FAULT, None)
        self._next_probe, self._loaded_at = 0, time.monotonic()

    def _cpu_first(self, bundle: Bundle, settings: ModelSettings) -> Failover:
        return Failover(load_cpu_backend(bundle, settings.threads), self._faults)

    def _watch(self) -> None:
        self._accelerate()
        polls = 0
        while not self._stop.wait(POLL_S):
            polls += 1
            # A replaced model's pages go back soon. Otherwise seldom, since the next window needs them again.
            if polls % RETRY_POLLS == 0 or time.monotonic() - self._loaded_at < LET_GO_S:
                release_freed_memory()
            if self._settings.model:
                self._accelerate()
                continue
            try:
                self._follow_installs(retry=polls % RETRY_POLLS == 0)
            except Exception as error:  # whatever is wrong with an update, the present model keeps tagging
                self._faults.set(UPDATE_FAULT, f"keeping the model {self._tagger.id}: {error}")

    def _follow_installs(self, retry: bool) -> None:
        wanted = self._installed.history()[-1]
        changed, self._wanted = wanted != self._wanted, wanted
        if wanted == self._loaded:
            self._faults.set(UPDATE_FAULT, None)
        elif changed or retry:
            self._load(wanted)
            self._faults.set(UPDATE_FAULT, None)
            log.info("switched to the model %s", self._tagger.id)
        self._accelerate()

    def _accelerate(self) -> None:
        failover = self._tagger.backend
        if not isinstance(failover, Failover) or failover.tried or not self._has_gpu(failover):
            return
        try:
            engines = Engines(self._settings, self._is_interrupted)
            failover.use(engines.load_or_build(self._tagger.bundle, on_stale=failover.report))
        except InterruptedError:
            return
        except Exception as error:  # NVIDIA's bindings raise plain built-in errors
            failover.report(error)
        failover.tried = True

    def _has_gpu(self, failover: Failover) -> bool:
        """Its driver may load after the node has started."""
        if time.monotonic() < self._next_probe:
            return False
        try:
            probe_gpu(self._is_interrupted)
        except InterruptedError:
            return False
        except (ServiceError, OSError) as error:
            failover.report(error)
            self._next_probe = time.monotonic() + self._probe_pauses.next_s()
            return False
        return True

    def _is_interrupted(self) -> bool:
        """A build takes minutes, and must not delay a shutdown or a rollback."""
        try:
            superseded = not self._settings.model and self._installed.history()[-1] != self._wanted
        except (GeoatError, OSError):
            superseded = False
        return superseded or self._stop.is_set()
