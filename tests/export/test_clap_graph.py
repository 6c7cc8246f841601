"""CLAP in its published shape, which is not traced but gets the starter's hand-written graph."""

import numpy as np
import onnxruntime
import pytest
import torch

from geoat_edge.model.cpu import load_cpu_backend
from geoat_edge.model.tagger import Tagger
from geoat_train.backbones.htsat import Clap
from geoat_train.backbones.htsat_graph import clap_graph, has_graph
from geoat_train.data.clips import targets_of
from geoat_train.metrics import summarise
from tests.support.tensorrt_checks import assert_tensorrt_10_3_has_its_operators, assert_tensorrt_builds
from tests.support.tiny_training import make_tiny_run

pytestmark = pytest.mark.slow

PUBLISHED = {"first_width": 96, "depths": [2, 2, 6, 2], "heads": [4, 8, 16, 32]}
PUBLISHED |= {"patch": 4, "window": 8, "width": 512, "dropout": 0.1}


@torch.no_grad()
def test_the_graph_gives_pytorch_s_embedding_whatever_the_weights():
    torch.manual_seed(0)
    clap = Clap(**PUBLISHED).eval()
    for name, tensor in clap.state_dict().items():
        if "norm" in name and tensor.is_floating_point() or "position_bias" in name:  # noqa: RUF021
            tensor += 0.5 * torch.rand_like(tensor)
    logmel = torch.randn(1, 1001, 64)
    session = onnxruntime.InferenceSession(clap_graph(clap).SerializeToString())
    assert np.abs(session.run(None, {"logmel": logmel.numpy()})[0] - clap(logmel).numpy()).max() < 1e-4
    assert has_graph(clap)
    clap.open_context_input()
    assert not has_graph(clap)


@pytest.mark.parametrize("change", [{"window": 4}, {"heads": [2, 8, 16, 32]}, {"depths": [2, 2, 1, 1]}])
def test_a_clap_of_another_shape_is_left_to_the_tracer(change):
    assert not has_graph(Clap(**PUBLISHED | change))


@pytest.fixture(scope="module")
def frozen(root, export_to):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Clap, "forward", lambda *_: pytest.fail("the fit ran its encoder in PyTorch"))
        run = make_tiny_run(root, "clap", "late", tiny=False, clips=18, frozen=True, mixed_precision="auto")
    return run, export_to(run, root / "bundle-frozen-clap")


def test_a_node_gives_the_scores_that_a_frozen_fit_saw(frozen):
    run, bundle = frozen
    backend, clips = load_cpu_backend(bundle), run.clips("test")
    scores = np.array([Tagger(bundle, backend).scores(*clip.read(), clip.pairs) for clip in clips])
    found = summarise(targets_of(clips, run.config.labels), scores, run.config.labels, run.thresholds)
    assert backend.name == "cpu-int8"
    assert all(found[name] == run.metrics["test"][name] for name in ("ap", "micro_map", "f1"))
    assert np.abs(scores - run.scores(clips)).max() < 0.05


def test_tensorrt_takes_its_fp16_graph(frozen):
    assert_tensorrt_10_3_has_its_operators(frozen[1].graph("fp16"))
    assert_tensorrt_builds(frozen[1].graph("fp16"))
