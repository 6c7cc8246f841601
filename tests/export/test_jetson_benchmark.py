"""The Jetson benchmark's own logic. Its times mean nothing here."""

import pytest

from benchmarks import jetson
from tests.support.simulated_gpu import simulated_gpu

pytestmark = pytest.mark.slow


def test_it_compares_each_back_end_and_fails_when_the_engine_disagrees(
    exported, tmp_path, capsys, monkeypatch
):
    _, bundle = exported("ast", "late")
    with simulated_gpu():
        jetson.measure(bundle, None, tmp_path, repeats=1, device="cpu")
        rows = {line[:26].strip(): line.split() for line in capsys.readouterr().out.splitlines()}
        assert float(rows["PyTorch, FP32"][-1]) == 0 < float(rows["TensorRT"][-1])
        monkeypatch.setattr(jetson, "MOST_DIFFERENCE", 0)
        with pytest.raises(SystemExit, match="TensorRT is more than"):
            jetson.measure(bundle, None, tmp_path, repeats=1, device="cpu")
