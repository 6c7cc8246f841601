"""Moving an encoder's weights out of a graph, into a file that every model on that encoder has in common."""

import hashlib
from pathlib import Path

import onnx
from onnx.external_data_helper import set_external_data

# Starts the names of a graph's constants that belong to its encoder.
ENCODER = "encoder/"
# Smaller ones stay in the graph. They include biases, whose last bits can differ between machines.
SMALLEST_BYTES = 16384
_ALIGNMENT = 64


def split_off_encoder(graph: Path, encoder: Path) -> None:
    """The file depends on the weights' bytes alone, and not on their names or their order in the graph."""
    model = onnx.load(graph)
    tensors = [
        tensor
        for tensor in model.graph.initializer
        if tensor.name.startswith(ENCODER) and len(tensor.raw_data) >= SMALLEST_BYTES
    ]
    encoder.unlink(missing_ok=True)
    if not tensors:
        return
    with encoder.open("wb") as file:
        for tensor in sorted(tensors, key=lambda tensor: hashlib.sha256(tensor.raw_data).digest()):
            set_external_data(tensor, encoder.name, offset=file.tell(), length=file.write(tensor.raw_data))
            file.write(bytes(-file.tell() % _ALIGNMENT))
            tensor.ClearField("raw_data")
    onnx.save(model, graph)
