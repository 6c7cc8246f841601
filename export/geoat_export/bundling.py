"""From a trained run to a bundle whose graphs have each been compared with PyTorch."""

import logging
import os
from collections.abc import Sequence
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from geoat_edge.core.errors import GeoatError
from geoat_edge.model.backend import Backend
from geoat_edge.model.bundle import (
    CONTEXT,
    LOGMEL,
    PRECISIONS,
    Bundle,
    Description,
    KnownAnswer,
    Precision,
    finish_bundle,
    graph_name,
    open_bundle,
)
from geoat_edge.model.context import PairTable
from geoat_edge.model.cpu import CpuBackend
from geoat_edge.model.known_inputs import extreme_sounds, known_inputs
from geoat_edge.model.logmel import LogMel
from geoat_edge.model.quantise import Feed, to_fp16
from geoat_export.adapted import MOST_CLIPS, write_adapted
from geoat_export.comparison import (
    PYTORCH,
    EagerBackend,
    Inputs,
    Result,
    compare,
    cpu_ms,
    mark_for,
    objection,
    stored_maps,
)
from geoat_export.destination import bundle_destination
from geoat_export.graph import write_fp32
from geoat_export.lowering import write_int8, write_with_gpu_rounding
from geoat_export.pair_table import full_pair_table
from geoat_export.settings import BundleSettings
from geoat_export.validation import validation_clips
from geoat_train.data.clips import Clip, targets_of
from geoat_train.run import Run, load_run
from geoat_train.settings import STARTER

log = logging.getLogger(__name__)

# INT8 convolutions take their ranges from these clips. FP16 needs only the order of magnitude.
INT8_EXAMPLES, FP16_EXAMPLES = 16, 2
_TESTS = ("test", "test_withheld", "test_shuffled")


def export_bundle(run_folder: Path, maps: Sequence[Path], settings: BundleSettings) -> Bundle:
    run = load_run(run_folder)
    with bundle_destination(settings.out) as folder:
        if run.config.backbone == STARTER:
            clips = validation_clips(run, min(settings.clips, MOST_CLIPS), settings.audio_dir)
            write_adapted(run.adapted(), _description(run, settings, {}), clips, settings, folder)
        else:
            clips = validation_clips(run, settings.clips, settings.audio_dir)
            table = full_pair_table(run, maps, settings.cache_dir)
            graphs = _Graphs(run, table, clips, folder)
            whole = len(clips) == len(run.clips("validation"))
            trained = stored_maps(run.metrics.get("validation")) if whole else None
            results = graphs.keep_the_accurate(settings.precisions, trained)
            report = {"clips": len(clips), "run": trained, "graphs": results}
            finish_bundle(folder, _description(run, settings, report), table, graphs.answer)
    return open_bundle(settings.out)


class _Graphs:
    def __init__(self, run: Run, table: PairTable, clips: list[Clip], folder: Path) -> None:
        self._config, self._table, self._clips, self._folder = run.config, table, clips, folder
        self._model = run.model()
        self._eager = EagerBackend(self._model)
        self._logmel = LogMel(run.config.front_end, run.config.bandwidth_hz)
        sounds, contexts = known_inputs(self._logmel, table)
        self._known: list[Inputs] = list(zip(sounds, contexts, strict=True))
        self._extremes = list(zip(extreme_sounds(self._logmel), contexts, strict=True))
        self.answer = KnownAnswer(
            sounds, contexts, np.stack([self._eager.logits(*case) for case in self._known])
        )
        if not np.isfinite(self.answer.logits).all():
            raise GeoatError(f"the model in {run.folder} gives scores that are not finite; train it again")

    def keep_the_accurate(self, wanted: Sequence[Precision], trained: Result | None) -> dict[str, Result]:
        """Leaves in the folder each wanted graph that passes, and the FP32 one in place of any other."""
        precisions = [precision for precision in reversed(PRECISIONS) if precision in ("fp32", *wanted)]
        backends = {precision: self._write(precision) for precision in precisions}
        log.info("comparing the graphs with PyTorch on %d validation clips", len(self._clips))
        targets = targets_of(self._clips, self._config.labels)
        named: dict[str, Backend] = {PYTORCH: self._eager, **backends}  # type: ignore[dict-item]
        results = compare(named, self._clips, self._inputs, targets, trained)
        marks = {name: mark_for(results[name], trained, results["fp32"]) for name in backends}
        objections = {
            precision: objection(backend, results[precision], marks[precision], self.answer, self._extremes)
            for precision, backend in backends.items()
        }
        if objections["fp32"]:
            raise GeoatError(f"the exported FP32 graph is not the trained model: {objections['fp32']}")
        weights = sum(tensor.nbytes for tensor in self._model.state_dict().values())
        results[PYTORCH] |= self._cost(self._eager, weights) | {"verdict": "the reference"}
        for precision, backend in backends.items():
            path = self._path(precision)
            timed = CpuBackend(path, precision) if precision == "fp16" else backend
            results[precision] |= self._cost(timed, path.stat().st_size) | {"verdict": "kept"}
            if reason := objections[precision]:
                log.warning("falling back from %s to fp32: %s", precision, reason)
                results[precision]["verdict"] = f"dropped: {reason}"
                path.unlink()
        if "fp32" not in wanted and not any(objections.values()):
            results["fp32"]["verdict"] = "not needed"
            self._path("fp32").unlink()
        return results

    def _write(self, precision: Precision) -> Backend:
        log.info("writing the %s graph", precision)
        path, source = self._path(precision), self._path("fp32")
        if precision == "fp32":
            write_fp32(self._model, _feed(self._known[1]), path)
        elif precision == "int8":
            write_int8(source, path, self._examples(INT8_EXAMPLES, self._known))
        else:
            to_fp16(source, path, self._examples(FP16_EXAMPLES, [*self._known, *self._extremes]))
            write_with_gpu_rounding(path, path := self._folder / "rounded.onnx")
        return CpuBackend(path, precision)

    def _examples(self, clips: int, others: Sequence[Inputs]) -> list[Feed]:
        return [_feed(inputs) for inputs in (*map(self._inputs, self._clips[:clips]), *others)]

    def _inputs(self, clip: Clip) -> Inputs:
        sound = self._logmel(*clip.read()) if self._config.backbone else self._known[0][0]
        return sound, self._table.vector(clip.pairs)

    def _cost(self, backend: Backend, size: int) -> Result:
        return {"mb": round(size / 1e6, 1), "cpu_ms": cpu_ms(backend, self._known[1])}

    def _path(self, precision: Precision) -> Path:
        return self._folder / graph_name(precision)


def _feed(inputs: Inputs) -> Feed:
    return {LOGMEL: inputs[0][None], CONTEXT: inputs[1][None]}


def _description(run: Run, settings: BundleSettings, report: dict[str, Any]) -> Description:
    config = run.config
    return Description(
        name=settings.name or "-".join(filter(None, (config.backbone, config.fusion))),
        labels=config.labels,
        thresholds=run.thresholds,
        front_end=config.front_end,
        bandwidth_hz=config.bandwidth_hz,
        square=config.square,
        pooling=config.pooling,
        provenance={
            "run": os.path.relpath(run.folder.resolve(), settings.out.resolve()),
            **config.model_dump(
                mode="json", include={"backbone", "fusion", "split", "recipe", "data_digest"}
            ),
            "weights": _without_folders(config.weights),
            "bert": _without_folders(config.bert),
            "exported": f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%SZ}",
            "versions": {package: version(package) for package in ("geoat", "torch", "onnxruntime")},
        },
        metrics={name: _headline(run.metrics[name], name == "test") for name in _TESTS if name in run.metrics}
        | {"export": report},
    )


def _headline(summary: dict[str, Any], by_label: bool) -> dict[str, Any]:
    return {
        name: value
        for name, value in summary.items()
        if not isinstance(value, dict) or (by_label and name == "ap")
    }


def _without_folders(source: str | None) -> str | None:
    """A hub name as it is; of a path on this machine, only the last part."""
    return Path(source).name if source and Path(source).is_absolute() else source
