"""The starter that an adaptation starts from, and what it makes of each clip."""

import functools
import hashlib
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

from geoat_edge.core.errors import InputError
from geoat_edge.core.files import write_atomically
from geoat_edge.model.bundle import LOGMEL
from geoat_edge.model.logmel import LogMel
from geoat_edge.model.quantise import to_int8
from geoat_edge.model.starter.adapters import (
    ADAPTERS,
    DETAIL_WIDTH,
    MEANING_WIDTH,
    Adapters,
    span_means,
)
from geoat_edge.model.starter.cache import encoder_weights
from geoat_edge.model.starter.graph import Graph
from geoat_edge.model.starter.head import ARRAYS, LEAD, NOTES, SILENCE, Head, classify
from geoat_edge.model.starter.hearing import BANDWIDTH_HZ, FRONT_END
from geoat_edge.model.starter.weights import FOLDER
from geoat_train.cache import ArrayCache
from geoat_train.data.clips import Clip
from geoat_train.features import Sounds, cached

SPANS, FEATURES = len(span_means()), MEANING_WIDTH + DETAIL_WIDTH
_FILES = (ADAPTERS, ARRAYS, NOTES)


@dataclass(frozen=True)
class Hearing:
    """Of some clips. A label that the starter lacks has no lead, and a logit of 0 unless all is silent."""

    features: np.ndarray  # (clips, spans, features)
    leads: np.ndarray  # (clips, spans, labels): where the starter hears each label
    logits: np.ndarray  # (clips, labels), without the place

    def of(self, rows: np.ndarray) -> "Hearing":
        return Hearing(self.features[rows], self.leads[rows], self.logits[rows])


class Start:
    """A run keeps a copy of its starter, so it does not change when a release brings a new one."""

    def __init__(self, folder: Path = FOLDER) -> None:
        try:
            self._files = {name: (folder / name).read_bytes() for name in _FILES}
            self.adapters, self.head = Adapters.load(folder), Head.load(folder)
        except Exception as error:  # from the system, zipfile, zlib, json or NumPy
            raise InputError(f"{folder} does not hold a starter's {', '.join(_FILES)}: {error}") from None
        self.labels = list(self.head.thresholds)
        self.digest = hashlib.sha256(b"".join(self._files.values())).hexdigest()[:16]

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for name, content in self._files.items():
            write_atomically(folder / name, content)

    def nodes(self, graph: Graph) -> tuple[str, str]:
        """The spans' features and the starter's logits. The graph also gains LEAD and SILENCE."""
        features, level = self.adapters.span_features(graph, encoder_weights(), LOGMEL)
        return features, classify(graph, self.head, features, level)

    def hear(self, clips: Sequence[Clip], labels: int, cache_dir: Path | None = None) -> Hearing:
        """In INT8, as a node's CPU does. `labels` counts the starter's own and those added after them."""
        listen: Sounds = self._listen
        if cache_dir:
            cache = ArrayCache(cache_dir, "starter", (self.digest, FRONT_END, BANDWIDTH_HZ))
            listen = cached(cache, clips, listen, "Hearing clips")
        own = len(self.labels)
        features, leads, logits, silence = np.hsplit(
            listen(clips), np.cumsum([SPANS * FEATURES, SPANS * own, own])
        )
        return Hearing(
            features.reshape(-1, SPANS, FEATURES),
            np.pad(leads.reshape(-1, SPANS, own), ((0, 0), (0, 0), (0, labels - own))),
            np.hstack([logits, silence.repeat(labels - own, axis=1)]),
        )

    def _listen(self, clips: Sequence[Clip]) -> np.ndarray:
        session, logmel = self._session, LogMel(FRONT_END, BANDWIDTH_HZ)

        def listen(clip: Clip) -> np.ndarray:
            return np.concatenate(session.run(None, {LOGMEL: logmel(*clip.read())[None]}), axis=None)

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return np.stack(list(pool.map(listen, clips)))

    @functools.cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        graph = Graph()
        features, logits = self.nodes(graph)
        outputs = dict.fromkeys([features, LEAD, logits, SILENCE])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        with tempfile.TemporaryDirectory() as scratch:
            fp32, int8 = Path(scratch, "fp32.onnx"), Path(scratch, "int8.onnx")
            onnx.save(graph.model({LOGMEL: [1, FRONT_END.frames, FRONT_END.mels]}, outputs), fp32)
            to_int8(fp32, int8)
            return onnxruntime.InferenceSession(int8, options, providers=["CPUExecutionProvider"])
