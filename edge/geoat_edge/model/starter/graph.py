"""A few lines of sugar for writing an ONNX graph by hand."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from geoat_edge.model.encoder_file import ENCODER
from geoat_edge.model.quantise import FULL_PRECISION

OPSET = 18
Shapes = Mapping[str, list[int] | None]


class Graph:
    def __init__(self) -> None:
        self.neurons: list[str] = []  # the hidden layer of each feed-forward network, for pruning
        self.stages: list[str] = []  # the tokens that each stage hands on, for distilling
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._prefix = self._constant_prefix = ""

    def op(self, kind: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node and return its output's name. An input is a name, or else a constant."""
        name = f"{self._prefix}{kind}{len(self._nodes)}"
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self._nodes.append(helper.make_node(kind, names, [output or name], name, **attributes))
        return output or name

    def linear(self, x: str, weight: np.ndarray, bias: np.ndarray) -> str:
        """`weight` has the shape (outputs, inputs)."""
        return self.op("Add", self.op("MatMul", x, weight.T), bias)

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        self._prefix = FULL_PRECISION
        yield
        self._prefix = ""

    @contextmanager
    def shared(self) -> Iterator[None]:
        """For constants that all heads have in common. A bundle keeps them in a file of their own."""
        self._constant_prefix = ENCODER
        yield
        self._constant_prefix = ""

    def model(self, inputs: Shapes, outputs: Shapes) -> onnx.ModelProto:
        sides = [
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in side.items()]
            for side in (inputs, outputs)
        ]
        graph = helper.make_graph(self._nodes, "starter", sides[0], sides[1], self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=8)

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        name = f"{self._constant_prefix}constant{len(self._constants)}"
        self._constants.append(
            numpy_helper.from_array(array.astype(np.float32 if array.dtype.kind == "f" else np.int64), name)
        )
        return name
