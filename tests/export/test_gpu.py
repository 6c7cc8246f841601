"""Real engines on a real GPU: `pytest -m gpu`."""

import numpy as np
import pytest

from geoat_edge.core.errors import ServiceError
from geoat_edge.model.loading import load_tagger
from geoat_edge.model.settings import ModelSettings
from geoat_edge.model.tagger import Tagger
from geoat_edge.model.tensorrt.engines import Engines
from geoat_edge.model.tensorrt.execution import TensorRtBackend
from geoat_edge.model.tensorrt.libraries import gpu_name, import_tensorrt
from geoat_export.torch_engine import torch_compiler
from geoat_train.settings import BACKBONE_NAMES
from tests.support.processes import run_program, wait_until
from tests.support.watched_model import WatchedModel

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(1800)]

MODELS = [*zip(BACKBONE_NAMES, ("early", "inter", "late", "audio"), strict=True), ("ast", "gsc")]


@pytest.fixture(autouse=True)
def real_gpu():
    try:
        import_tensorrt()
        gpu_name()
    except ServiceError as error:
        pytest.skip(str(error))


@pytest.fixture
def settings(tmp_path):
    return lambda bundle, backend: ModelSettings(
        state_dir=tmp_path / "state", model=bundle.folder, backend=backend
    )


def assert_the_trainers_scores(tagger, run):
    """Several windows in turn, so that a replayed CUDA graph must take up new inputs."""
    clips = run.clips("test")
    scores = [tagger.scores(*clip.read(), clip.pairs) for clip in clips]
    assert np.abs(scores - run.scores(clips)).max() < 0.01


@pytest.mark.parametrize(("backbone", "fusion"), MODELS)
def test_an_engine_from_the_onnx_graph(exported, settings, backbone, fusion):
    run, bundle = exported(backbone, fusion)
    built = load_tagger(settings(bundle, "tensorrt"))
    cached = load_tagger(settings(bundle, "auto"))
    for tagger in (built, cached):
        assert tagger.backend.name == "tensorrt-fp16"
        assert_the_trainers_scores(tagger, run)


@pytest.mark.parametrize(("backbone", "fusion"), MODELS)
def test_an_engine_from_torch_tensorrt(exported, settings, backbone, fusion):
    pytest.importorskip("torch_tensorrt")
    run, bundle = exported(backbone, fusion)
    backend = Engines(settings(bundle, "auto")).build(bundle, torch_compiler(bundle, None))
    assert backend.name == "tensorrt-fp16"
    assert_the_trainers_scores(Tagger(bundle, backend), run)


@pytest.mark.parametrize("via", ["onnx", "torch-tensorrt"])
def test_the_node_takes_up_the_engine_of_the_command(exported, settings, tmp_path, via):
    if via == "torch-tensorrt":
        pytest.importorskip("torch_tensorrt")
    run, bundle = exported("clap", "late")
    result = run_program(
        "geoat-export", "tensorrt", bundle.folder, "--via", via, "--state-dir", tmp_path / "state"
    )
    assert result.returncode == 0, result.stderr
    tagger = load_tagger(settings(bundle, "auto"))
    assert tagger.backend.name == "tensorrt-fp16"
    assert_the_trainers_scores(tagger, run)


def test_auto_tags_on_the_cpu_and_then_on_the_gpu(exported, settings):
    run, bundle = exported("clap", "late")
    with WatchedModel(settings(bundle, "auto")) as model:
        assert model.tagger().backend.name == "cpu-int8"
        wait_until(lambda: model.faults() or model.tagger().backend.name == "tensorrt-fp16", timeout=1500)
        assert model.faults() == []
        assert_the_trainers_scores(model.tagger(), run)


def test_what_is_not_an_engine_is_refused():
    with pytest.raises(ServiceError, match="cannot load the engine"):
        TensorRtBackend(bytes(1000), "fp16")
