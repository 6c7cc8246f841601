"""Making a built-in model's bundle from CLAP's weights, our own parameters and the place prior."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import onnx

from geoat_edge.maps.osm_pairs import SquareRule
from geoat_edge.model.bundle import (
    CONTEXT,
    LOGITS,
    LOGMEL,
    PRECISIONS,
    Bundle,
    Description,
    KnownAnswer,
    finish_bundle,
    graph_name,
)
from geoat_edge.model.context import PairTable
from geoat_edge.model.cpu import CpuBackend
from geoat_edge.model.known_inputs import extreme_sounds, known_inputs
from geoat_edge.model.logmel import LogMel
from geoat_edge.model.quantise import to_fp16, to_int8
from geoat_edge.model.starter.adapters import Adapters
from geoat_edge.model.starter.graph import Graph
from geoat_edge.model.starter.head import Head, classify
from geoat_edge.model.starter.light.encoder import Light
from geoat_edge.model.starter.prior import prior_table
from geoat_edge.model.starter.weights import REPOSITORY, REVISION, Weights, read_weights

Encoder = Adapters | Light


def build_starter(
    weights: Weights, encoder: Encoder, head: Head, folder: Path, precisions: Collection[str]
) -> Bundle:
    labels = list(head.thresholds)
    table = prior_table(labels)
    description = Description(
        name=encoder.name,
        labels=labels,
        thresholds=head.thresholds,
        front_end=encoder.front_end,
        bandwidth_hz=encoder.bandwidth_hz,
        square=SquareRule(),
        pooling=table.pooling,
        provenance={
            "teacher" if isinstance(encoder, Light) else "encoder": f"{REPOSITORY}@{REVISION}",
            **head.provenance,
        },
        metrics={},
    )
    return build_bundle(_model(weights, encoder, head), description, table, folder, precisions)


def build_bundle(
    model: onnx.ModelProto,
    description: Description,
    table: PairTable,
    folder: Path,
    precisions: Collection[str],
) -> Bundle:
    """All models on one encoder get the same encoder files."""
    logmel = LogMel(description.front_end, description.bandwidth_hz)
    frames, contexts = known_inputs(logmel, table)
    graphs = {precision: folder / graph_name(precision) for precision in PRECISIONS}

    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, graphs["fp32"])
    logits = np.stack(list(map(CpuBackend(graphs["fp32"], "fp32").logits, frames, contexts)))
    if "int8" in precisions:
        to_int8(graphs["fp32"], graphs["int8"])
    if "fp16" in precisions:
        feeds = [{LOGMEL: sound[None], CONTEXT: contexts[:1]} for sound in (*frames, *extreme_sounds(logmel))]
        to_fp16(graphs["fp32"], graphs["fp16"], feeds)
    if "fp32" not in precisions:
        graphs["fp32"].unlink()

    return finish_bundle(folder, description, table, KnownAnswer(frames, contexts, logits))


def _model(weights: Weights, encoder: Encoder, head: Head) -> onnx.ModelProto:
    graph = Graph()
    heard = classify(graph, head, *encoder.span_features(graph, weights, LOGMEL))
    with graph.full_precision():
        graph.op("Add", heard, CONTEXT, output=LOGITS)
    per_label = [1, len(head.thresholds)]
    return graph.model(
        {LOGMEL: [1, encoder.front_end.frames, encoder.front_end.mels], CONTEXT: per_label},
        {LOGITS: per_label},
    )


def shipped(name: str) -> tuple[Encoder, Head]:
    encoder = Light.load() if name == Light.name else Adapters.load()
    return encoder, Head.load(encoder.folder)


def build_shipped(name: str, weights: str, folder: str, *precisions: str) -> None:
    """For `run_child`. `weights` is the file of CLAP's, or empty for a model that needs none."""
    build_starter(read_weights(Path(weights)) if weights else {}, *shipped(name), Path(folder), precisions)
