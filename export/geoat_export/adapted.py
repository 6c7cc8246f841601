"""An adapted starter's bundle. Its encoder files are the starter's, so a node fetches only the rest."""

from pathlib import Path

import numpy as np
import onnx

from geoat_edge.core.errors import GeoatError
from geoat_edge.model.backend import TOLERANCE, known_answer_error
from geoat_edge.model.bundle import CONTEXT, LOGITS, LOGMEL, MANIFEST, Bundle, Description, Precision
from geoat_edge.model.cpu import CpuBackend
from geoat_edge.model.logmel import LogMel
from geoat_edge.model.starter.build import build_bundle
from geoat_edge.model.starter.graph import Graph, Shapes
from geoat_edge.model.starter.head import LEAD, SILENCE
from geoat_edge.model.starter.hearing import BANDWIDTH_HZ, FRONT_END
from geoat_export.comparison import Result, cpu_ms, result_of
from geoat_export.settings import BundleSettings
from geoat_train.adapt.model import Adapted
from geoat_train.data.clips import Clip, targets_of
from geoat_train.scoring import contexts_of

# Enough to show a graph that is not the trained model. Its precision needs no choosing.
MOST_CLIPS = 16
# In a score. The trainer hears in INT8, so the other graphs differ from it by INT8's error.
_MOST_DIFFERENCE = {"int8": 0.02, "fp16": 0.5, "fp32": 0.5}


def write_adapted(
    model: Adapted,
    description: Description,
    clips: list[Clip],
    settings: BundleSettings,
    folder: Path,
) -> None:
    bundle = build_bundle(adapted_model(model), description, model.table, folder, settings.precisions)
    contexts = contexts_of(clips, model.table)
    reference = model.scorer(settings.cache_dir)(clips, contexts[None])[0]
    graphs = {name: _compared(bundle, name, clips, contexts, reference) for name in bundle.precisions}
    report = {"clips": len(clips), "part": "training", "graphs": graphs}
    manifest = bundle.manifest.model_copy(update={"metrics": description.metrics | {"export": report}})
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")


def _compared(
    bundle: Bundle, precision: Precision, clips: list[Clip], contexts: np.ndarray, reference: np.ndarray
) -> Result:
    backend, logmel = CpuBackend(bundle.graph(precision), precision), LogMel(FRONT_END, BANDWIDTH_HZ)
    inputs = [(logmel(*clip.read()), context) for clip, context in zip(clips, contexts, strict=True)]
    logits = np.stack([backend.logits(*case) for case in inputs])
    result = result_of(logits, reference, targets_of(clips, bundle.manifest.labels))
    if (difference := result["score_difference"]) > _MOST_DIFFERENCE[precision]:
        raise GeoatError(
            f"the {precision} graph is not the trained model: a score is off by {difference:.2f}"
        )
    if not (error := known_answer_error(backend, bundle.known_answer())) <= TOLERANCE[precision]:
        raise GeoatError(f"the {precision} graph misses the known answer by {error:.1%}")
    size = round(bundle.graph(precision).stat().st_size / 1e6, 1)
    return result | {"mb": size, "cpu_ms": cpu_ms(backend, inputs[0]), "verdict": "kept; MB without encoder"}


def adapted_model(model: Adapted) -> onnx.ModelProto:
    """The twin of the trainer's `logits_of`. Where a label's weights are zero, it adds exactly nothing."""
    change = {name: tensor.numpy() for name, tensor in model.change.items()}
    built_in, labels, width = len(model.start.labels), model.label_count, len(model.table.unknown)
    graph = Graph()
    op = graph.op
    features, heard = model.start.nodes(graph)
    with graph.full_precision():
        widen = np.eye(built_in, labels)
        logits = op("Add", op("MatMul", heard, widen), op("Mul", SILENCE, 1 - widen.sum(axis=0)))
        leads, features = op("MatMul", LEAD, widen), op("Sub", features, change["centre"])
        moved = op("Add", leads, op("MatMul", features, change["sound"]))
        terms = [
            op(
                "Mul",
                op("Slice", CONTEXT, [0], [labels], [1]),
                op("Slice", CONTEXT, [labels], [labels + 1], [1]),
            ),
            op("Sub", op("ReduceLogSumExp", moved, [0]), op("ReduceLogSumExp", leads, [0])),
            op("Add", op("Mul", logits, change["gain"]), change["bias"]),
        ]
        if "place" in change:
            places = op("Slice", op("Sub", CONTEXT, model.table.unknown), [labels + 1], [width], [1])
            terms.append(op("MatMul", places, change["place"]))
        if "joint" in change:
            sound = op("MatMul", op("Slice", features, [0], [1], [0]), change["sound_axes"])
            products = op("Mul", op("Transpose", sound), op("MatMul", places, change["place_axes"]))
            terms.append(op("MatMul", op("Reshape", products, [1, -1]), change["joint"]))
        for term in terms[:-1]:
            logits = op("Add", logits, term)
        op("Add", logits, terms[-1], output=LOGITS)
    inputs: Shapes = {LOGMEL: [1, FRONT_END.frames, FRONT_END.mels], CONTEXT: [1, width]}
    return graph.model(inputs, {LOGITS: [1, labels]})
