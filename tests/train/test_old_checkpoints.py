"""Checkpoints in PyTorch's format from before 1.6."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.core.errors import InputError
from geoat_train.backbones.weights import read_weights

DTYPES = [
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
    torch.int64,
    torch.int32,
    torch.uint8,
    torch.bool,
]
SHAPES = st.lists(st.integers(0, 4), max_size=3)


def save(content, path):
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


@pytest.fixture(scope="module")
def published(root):
    sampler = {"indexes": np.arange(5), "pointer": np.int64(3)}
    content = {"model": torch.nn.BatchNorm1d(3).state_dict(), "sampler": sampler}
    return save(content, root / "published.pth").read_bytes()


@given(st.lists(st.tuples(SHAPES, st.sampled_from(DTYPES)), max_size=4), st.booleans())
def test_every_tensor_comes_back(root, kinds, nested):
    torch.manual_seed(0)
    shared = torch.randn(4, 5)
    weights = {"turned": shared.T, "part": shared[1:, 2], "learnt": torch.nn.Parameter(shared + 1)}
    weights |= {str(n): (100 * torch.randn(shape)).to(dtype) for n, (shape, dtype) in enumerate(kinds)}
    path = save(
        {"model": weights, "rng": torch.get_rng_state(), "seen": {shared.shape}} if nested else weights,
        root / "any.pth",
    )
    torch.testing.assert_close(read_weights(path), weights, rtol=0, atol=0)


@given(st.data())
def test_a_broken_download_is_named(root, published, data):
    (path := root / "cut.pth").write_bytes(published[: data.draw(st.integers(20, len(published) - 1))])
    with pytest.raises(InputError, match="it is cut short"):
        read_weights(path)


@given(st.data())
def test_a_damaged_byte_gives_weights_or_one_line(root, published, data):
    damaged = bytearray(published)
    damaged[data.draw(st.integers(0, len(published) - 1))] ^= data.draw(st.integers(1, 255))
    (path := root / "damaged.pth").write_bytes(damaged)
    try:
        assert all(map(torch.is_tensor, read_weights(path).values()))
    except InputError as error:
        assert str(error).startswith(str(path)) and "\n" not in str(error)
