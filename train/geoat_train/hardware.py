"""Which processor to use, at which precision, and which process of several speaks for all."""

import os
from dataclasses import dataclass

import torch

from geoat_edge.core.errors import UsageError

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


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


def is_main_process() -> bool:
    """Known from the launcher's variables, since work starts before the processes have met."""
    return all(
        os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    )
