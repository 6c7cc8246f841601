"""Finding published weights, in a folder or on the hub, and reading them without running their code."""

import json
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open

from geoat_edge.core.errors import InputError, ServiceError
from geoat_train.backbones.base import Weights
from geoat_train.backbones.old_checkpoints import is_old_checkpoint, read_old_checkpoint

HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
WEIGHT_SUFFIXES = (".pth", ".pt", ".bin", ".safetensors")
TRANSFORMERS_FILES = ("model.safetensors", "pytorch_model.bin")

# PANNs' training script saves its sampler's NumPy arrays beside the weights.
_NUMPY_DATA: list[Any] = [
    np.ndarray,
    np.dtype,
    *(type(np.dtype(name)) for name in ("int32", "int64", "float32", "float64")),
    *(
        (function, f"numpy.{core}.multiarray.{function.__name__}")  # type: ignore[union-attr]
        for function in (np.empty(0).__reduce__()[0], np.int64(0).__reduce__()[0])
        for core in ("core", "_core")
    ),
]


def is_hub_name(source: str) -> bool:
    return (
        bool(HUB_NAME.fullmatch(source))
        and not source.endswith(WEIGHT_SUFFIXES)
        and not Path(source).exists()
    )


def find_file(source: str, *names: str) -> Path:
    """The first of `names` that a folder or hub repository has; `source` itself if it is a file."""
    if is_hub_name(source):
        return _from_hub(source, names)
    path = Path(source).expanduser()
    for candidate in (path, *(path / name for name in names)):
        if candidate.is_file():
            return candidate
    problem = f"it has no {' or '.join(names)}" if path.exists() else "no such file or folder"
    raise InputError(f"cannot load weights from {source}: {problem}")


def _from_hub(repository: str, names: tuple[str, ...]) -> Path:
    import huggingface_hub
    from huggingface_hub.errors import RemoteEntryNotFoundError

    for name in names:
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, name), str):
            return Path(cached)
    for name in names:
        try:
            return Path(huggingface_hub.hf_hub_download(repository, name))
        except RemoteEntryNotFoundError:
            continue
        except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
            raise ServiceError(
                f"{repository} is not a folder here, and the Hugging Face hub did not give its {name}: "
                f"{str(error).splitlines()[0]}"
            ) from None
    raise InputError(f"cannot load weights from {repository}: it has no {' or '.join(names)}")


def read_config(source: str) -> dict[str, Any]:
    path = find_file(source, "config.json")
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise InputError(f"cannot load weights from {source}: give the folder with its config.json") from None


def read_weights(path: Path, prefix: str = "") -> Weights:
    """The tensors whose names start with `prefix`."""
    try:
        if not path.stat().st_size:
            raise EOFError("it is empty")
        if path.suffix == ".safetensors":
            with safe_open(path, "pt") as file:
                return {name: file.get_tensor(name) for name in file.keys() if name.startswith(prefix)}  # noqa: SIM118
        if is_old_checkpoint(path):
            saved: dict[str, Any] = read_old_checkpoint(path)
        else:
            with torch.serialization.safe_globals(_NUMPY_DATA):
                saved = torch.load(path, map_location="cpu", weights_only=True)
        return {name: tensor for name, tensor in saved.get("model", saved).items() if name.startswith(prefix)}
    except pickle.UnpicklingError:
        raise InputError(f"{path} is not a file of plain weights; pickled code is never run") from None
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(f"{path} is not a readable file of weights: {error}".splitlines()[0]) from None


def renamed(weights: Weights, rules: dict[str, str]) -> Weights:
    """Apply each regular expression in turn to every name."""
    for pattern, replacement in rules.items():
        weights = {re.sub(pattern, replacement, name): tensor for name, tensor in weights.items()}
    return weights


def fill(module: torch.nn.Module, weights: Weights, source: object) -> None:
    """Load all of `module`'s tensors, so that none stays random. Spare ones in `weights` are left."""
    own = module.state_dict()
    wrong = [
        name for name, tensor in own.items() if name not in weights or weights[name].shape != tensor.shape
    ]
    if wrong:
        raise InputError(
            f"{source} does not fit: {len(wrong)} tensors are missing or misshapen, such as {wrong[0]}"
        )
    module.load_state_dict({name: weights[name] for name in own})
