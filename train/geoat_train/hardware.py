"""Which processor to use, at which precision, and which process of several speaks for all."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from geoat_edge.core.errors import UsageError
from geoat_edge.core.heap import release_freed_memory

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # from glibc's malloc.h
_USUAL_TRIM_BYTES, _USUAL_MMAP_MAX = 64 << 20, 65536


@dataclass(frozen=True)
class Hardware:
    accelerator: str
    mixed_precision: str  # bf16, fp16 or off

    @property
    def device(self) -> torch.device:
        if self.accelerator == "cuda":
            return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        return torch.device(self.accelerator)

    @property
    def batch(self) -> int:
        """Clips to score at once. A CPU is quickest while their activations fit its cache."""
        return 4 if self.accelerator == "cpu" else 16

    def autocast(self) -> torch.autocast:
        return torch.autocast(
            self.accelerator, _DTYPES.get(self.mixed_precision), self.mixed_precision != "off"
        )


CPU = Hardware("cpu", "off")


def choose_hardware(accelerator: str, precision: str) -> Hardware:
    """Either may be `auto`."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if accelerator == "auto":
        accelerator = next(name for name, found in available.items() if found)
    if not available[accelerator]:
        raise UsageError(f"--accelerator: this PyTorch finds no {accelerator} device")
    if precision == "fp16" and accelerator == "cpu":
        raise UsageError("--mixed-precision: fp16 needs a GPU; use bf16")
    return Hardware(accelerator, _native_precision(accelerator) if precision == "auto" else precision)


def _native_precision(accelerator: str) -> str:
    if accelerator == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    # Emulated bf16 is slower than FP32.
    return "bf16" if accelerator == "cpu" and torch.cpu._is_avx512_bf16_supported() else "off"


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """glibc gives each large tensor fresh pages, whose faults take a sixth of a training step on a CPU."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
    mallopt(_MMAP_MAX, 0)
    mallopt(_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        mallopt(_MMAP_MAX, _USUAL_MMAP_MAX)
        mallopt(_TRIM_THRESHOLD, _USUAL_TRIM_BYTES)
        release_freed_memory()


def is_main_process() -> bool:
    """Known from the launcher's variables, since work starts before the processes have met."""
    return all(
        os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    )
