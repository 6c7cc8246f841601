"""A TensorRT engine straight from the PyTorch model, by Torch-TensorRT."""

import copy
import functools
from pathlib import Path

import torch
from torch import Tensor, nn

from geoat_edge.core.errors import InputError, ServiceError, UsageError
from geoat_edge.model.backend import TOLERANCE, known_answer_error
from geoat_edge.model.bundle import Bundle, Precision
from geoat_edge.model.tensorrt.builder import WORKSPACE_BYTES, avoid_known_miscompiles
from geoat_edge.model.tensorrt.engines import Compiler
from geoat_edge.model.tensorrt.libraries import import_or_explain
from geoat_export.comparison import EagerBackend
from geoat_train.fusion import GeoModel
from geoat_train.run import is_run, load_run


class _HalfBackbone(nn.Module):
    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone.half()

    def forward(self, logmel: Tensor, context: Tensor | None) -> Tensor:
        return self.backbone(logmel.half(), None if context is None else context.half()).float()


class Deployed(nn.Module):
    """The model with its precision written in. An engine's inputs take their names from `forward`."""

    def __init__(self, model: GeoModel, precision: Precision) -> None:
        super().__init__()
        self.model = copy.deepcopy(model)
        if precision == "fp16" and self.model.backbone is not None:
            self.model.backbone = _HalfBackbone(self.model.backbone)  # type: ignore[assignment]

    def forward(self, logmel: Tensor, context: Tensor) -> Tensor:
        return self.model(logmel, context)


def torch_compiler(bundle: Bundle, run: Path | None) -> Compiler:
    return functools.partial(compile_engine, trained_model(bundle, run))


def trained_model(bundle: Bundle, run: Path | None) -> GeoModel:
    """The model that `bundle` was exported from. Without `run`, it is looked for where it was then."""
    if "run" not in bundle.manifest.provenance:
        raise UsageError(
            f"{bundle.id} was not trained by geoat-train, so it has no PyTorch model; use --via onnx"
        )
    folder = run or bundle.folder / bundle.manifest.provenance["run"]
    if not (run or is_run(folder)):
        raise UsageError(f"name the run that {bundle.id} was exported from with --run")
    trained = load_run(folder)
    model, answer, config = trained.model(), bundle.known_answer(), trained.config
    shapes = (config.front_end, config.context_width, config.labels)
    same_shapes = shapes == (bundle.manifest.front_end, answer.context.shape[1], bundle.manifest.labels)
    if not (same_shapes and known_answer_error(EagerBackend(model), answer) <= TOLERANCE["fp32"]):
        raise InputError(f"{folder} is not the run that {bundle.id} was exported from")
    return model


def compile_engine(model: GeoModel, bundle: Bundle, precision: Precision, timing_cache: Path) -> bytes:
    torch_tensorrt = import_or_explain(
        "torch_tensorrt", "install the torch-tensorrt that matches your PyTorch"
    )
    if not torch.cuda.is_available():
        raise ServiceError(f"PyTorch {torch.__version__} sees no GPU; Torch-TensorRT needs a CUDA build")
    avoid_known_miscompiles()
    answer = bundle.known_answer()
    inputs = [torch.from_numpy(cases[:1]).cuda() for cases in (answer.logmel, answer.context)]
    try:
        with torch.no_grad():
            program = torch.export.export(Deployed(model, precision).eval().cuda(), tuple(inputs))
        return torch_tensorrt.dynamo.convert_exported_program_to_serialized_trt_engine(
            program,
            arg_inputs=inputs,
            use_explicit_typing=True,  # later releases always do this, and ignore the option
            workspace_size=WORKSPACE_BYTES,
            timing_cache_path=str(timing_cache),
        )
    except (RuntimeError, AssertionError) as error:
        reason = str(error.__cause__ or error).partition("\n")[0]
        raise ServiceError(f"Torch-TensorRT built no engine: {reason}") from None
