"""The bundle: a folder with a model and all that a node needs to run it. docs/bundle.md has the format."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, model_validator

from geoat_edge.core.errors import InputError, first_problem
from geoat_edge.maps.osm_pairs import SquareRule
from geoat_edge.model.context import PairTable, Pooling
from geoat_edge.model.logmel import FrontEnd

FORMAT_VERSION = 2
MANIFEST = "bundle.json"
PAIR_TABLE = "tags.npz"
KNOWN_ANSWER = "known_answer.npz"
FILE_NAME = r"^\w[\w.-]*$"
Precision = Literal["int8", "fp16", "fp32"]
PRECISIONS: tuple[Precision, ...] = ("int8", "fp16", "fp32")

# Every graph: float32 log-mel (1, frames, mels) and context (1, width) in, logits (1, labels) out.
LOGMEL, CONTEXT, LOGITS = "logmel", "context", "logits"


class Description(BaseModel):
    """What a bundle's maker says of the model."""

    model_config = ConfigDict(frozen=True)

    name: str = Field(pattern=FILE_NAME, max_length=64)
    labels: list[str] = Field(min_length=1)
    thresholds: dict[str, Annotated[float, Field(ge=0, le=1)]]
    front_end: FrontEnd
    bandwidth_hz: float = Field(gt=0)
    square: SquareRule
    pooling: Pooling
    provenance: dict[str, Any]
    metrics: dict[str, Any]

    @model_validator(mode="after")
    def _has_one_threshold_a_label(self) -> "Description":
        if sorted(self.labels) != sorted(self.thresholds):
            raise ValueError("each label must occur once and have one threshold")
        return self


class Manifest(Description):
    format: int
    files: dict[Annotated[str, StringConstraints(pattern=FILE_NAME)], str]  # name to SHA-256

    def files_for_a_cpu(self) -> dict[str, str]:
        """All but the FP16 graph and its encoder, if there is another. A copy with just these opens."""
        if not self.files.keys() & {graph_name("int8"), graph_name("fp32")}:
            return self.files
        return {name: sha256 for name, sha256 in self.files.items() if name not in graph_files("fp16")}


@dataclass(frozen=True)
class KnownAnswer:
    """Graph inputs with a leading axis of one or more cases, and the FP32 model's logits for them."""

    logmel: np.ndarray
    context: np.ndarray
    logits: np.ndarray


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    files: dict[str, str]  # those of the manifest that this copy has

    @property
    def id(self) -> str:
        """Changes with anything that changes a record."""
        content = json.dumps(self.manifest.model_dump(exclude={"provenance", "metrics"}), sort_keys=True)
        return f"{self.manifest.name}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"

    @property
    def precisions(self) -> list[Precision]:
        return [precision for precision in PRECISIONS if graph_name(precision) in self.files]

    def graph(self, precision: Precision) -> Path:
        return self.folder / graph_name(precision)

    def pair_table(self) -> PairTable:
        return PairTable.load(self.folder / PAIR_TABLE, self.manifest.pooling)

    def known_answer(self) -> KnownAnswer:
        with np.load(self.folder / KNOWN_ANSWER) as arrays:
            return KnownAnswer(**arrays)


def graph_name(precision: Precision) -> str:
    return f"{precision}.onnx"


def encoder_name(precision: Precision) -> str:
    return f"encoder-{precision}.bin"


def graph_files(precision: Precision) -> tuple[str, str]:
    return graph_name(precision), encoder_name(precision)


def open_bundle(folder: Path) -> Bundle:
    """Refuses a bundle that is damaged, incomplete or newer than this release."""
    manifest = read_manifest(folder)
    for_a_gpu = any((folder / name).exists() for name in graph_files("fp16"))
    bundle = Bundle(folder, manifest, manifest.files if for_a_gpu else manifest.files_for_a_cpu())
    for name in sorted({PAIR_TABLE, KNOWN_ANSWER, *bundle.files}):
        if name not in bundle.files or not (folder / name).is_file():
            raise InputError(f"the model {folder} is incomplete: {name} is missing")
        if file_sha256(folder / name) != bundle.files[name]:
            raise InputError(
                f"the model {folder} is damaged: {name} does not match its checksum; copy it again"
            )
    if not bundle.precisions:
        raise InputError(f"the model {folder} is incomplete: it lists no ONNX graph")
    return bundle


def finish_bundle(folder: Path, description: Description, table: PairTable, answer: KnownAnswer) -> Bundle:
    """Complete a folder that already holds its graphs. The manifest is written last."""
    from geoat_edge.model.encoder_file import split_off_encoder

    table.save(folder / PAIR_TABLE)
    np.savez_compressed(folder / KNOWN_ANSWER, **vars(answer))
    names = [PAIR_TABLE, KNOWN_ANSWER]
    for graph, encoder in map(graph_files, PRECISIONS):
        if (folder / graph).exists():
            split_off_encoder(folder / graph, folder / encoder)
            names += [name for name in (graph, encoder) if (folder / name).exists()]
    files = {name: file_sha256(folder / name) for name in names}
    manifest = Manifest(**dict(description), format=FORMAT_VERSION, files=files)
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    # As a node reads it: a default of 1000 comes back as 1000.0, which would change the id.
    return Bundle(folder, read_manifest(folder), files)


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        problem = f"it is not a folder with a {MANIFEST}" if folder.exists() else "it does not exist"
        raise InputError(f"cannot open the model {folder}: {problem}")
    try:
        document = json.loads((folder / MANIFEST).read_bytes())
        version = document.get("format") if isinstance(document, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(
                f"the model {folder} has format {version}, newer than {FORMAT_VERSION}; upgrade geoat"
            )
        return Manifest.model_validate(document)
    except ValueError as error:
        problem = first_problem(error) if isinstance(error, ValidationError) else str(error)
        raise InputError(f"the model {folder} is damaged: {MANIFEST}: {problem}") from None
