"""Reading a checkpoint in PyTorch's format from before 1.6, as PANNs' are, without running its code.

PyTorch now reads these only by running it. The file is five pickles, then each storage's length and bytes.
"""

import pickle
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch

_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
_STORAGES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
_PLAIN_DATA = {("torch", "Size"), ("__builtin__", "set")}


class _View(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Ignored:
    """PANNs' training script saves its sampler's NumPy arrays beside the weights."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self.dtypes: dict[str, torch.dtype] = {}  # of each storage

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _View(*arguments[:4])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda view, *_: view
        if module == "torch" and name in _STORAGES:
            return _STORAGES[name]
        if module.partition(".")[0] in ("numpy", "_codecs") or (module, name) in _PLAIN_DATA:
            return _Ignored
        raise pickle.UnpicklingError(f"it names {module}.{name}")

    def persistent_load(self, identity: Any) -> str:
        _, dtype, storage, *_ = identity
        self.dtypes[storage] = dtype
        return storage


def is_old_checkpoint(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def read_old_checkpoint(path: Path) -> dict[str, torch.Tensor]:
    """The tensors under `model`, or else at the top."""
    with path.open("rb") as file:
        try:
            _magic, _version, _system = (_Unpickler(file).load() for _ in range(3))
            saved = (contents := _Unpickler(file)).load()
            storages = {name: _storage(file, contents.dtypes[name]) for name in _Unpickler(file).load()}
        except (pickle.UnpicklingError, EOFError):
            if not file.peek(1):
                raise EOFError("it is cut short") from None
            raise
    views: Mapping[str, Any] = saved.get("model", saved)
    return {
        name: storages[view.storage].as_strided(view.shape, view.strides, view.offset)
        for name, view in views.items()
        if isinstance(view, _View)
    }


def _storage(file: BinaryIO, dtype: torch.dtype) -> torch.Tensor:
    length = file.read(8)
    size = int.from_bytes(length, "little") * dtype.itemsize
    content = bytearray(file.read(min(size, Path(file.name).stat().st_size)))
    if len(length) < 8 or len(content) < size:
        raise EOFError
    return torch.frombuffer(content, dtype=dtype) if size else torch.empty(0, dtype=dtype)
