"""Models on one encoder have its file in common, in transit and on the node's disk."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from geoat_edge.core.errors import InputError
from geoat_edge.model.bundle import (
    CONTEXT,
    LOGITS,
    LOGMEL,
    Description,
    KnownAnswer,
    finish_bundle,
    open_bundle,
)
from geoat_edge.model.encoder_file import ENCODER
from geoat_edge.model.installed import InstalledModels
from geoat_edge.model.loading import load_tagger
from geoat_edge.model.quantise import to_fp16, to_int8
from geoat_edge.model.settings import ModelSettings
from tests.support.simulated_gpu import simulated_gpu
from tests.support.tiny_bundle import FRONT_END

INT8, FP16 = "encoder-int8.bin", "encoder-fp16.bin"


@pytest.fixture
def make(tiny_model, tmp_path):
    """Each head also names and orders the encoder's weights in its own way."""
    tiny = open_bundle(tiny_model)
    logmel, context = tiny.known_answer().logmel, tiny.known_answer().context

    def make(head, encoder=0):
        random, heard = np.random.default_rng(encoder), logmel[0].size
        first, second = random.normal(size=(heard, 128)) / 1000, random.normal(size=(128, 256)) / 10
        own = np.random.default_rng(head).normal(size=(256, 2)) / 10
        names = [f"{ENCODER}{(head + layer) % 2}" for layer in range(2)]
        weights = dict(sorted({names[0]: first, names[1]: second, "own": own}.items()))
        shapes = {LOGMEL: [1, FRONT_END.frames, FRONT_END.mels], CONTEXT: [1, 2], LOGITS: [1, 2]}
        *inputs, output = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items())
        nodes = [
            helper.make_node("Flatten", [LOGMEL], ["a"]),
            helper.make_node("MatMul", ["a", names[0]], ["b"]),
            helper.make_node("MatMul", ["b", names[1]], ["c"]),
            helper.make_node("Gemm", ["c", "own", CONTEXT], [LOGITS]),
        ]
        constants = [numpy_helper.from_array(array.astype(np.float32), n) for n, array in weights.items()]
        graph = helper.make_graph(nodes, "two layers", inputs, [output], constants)
        source, folder = tmp_path / "fp32.onnx", tmp_path / f"model-{head}-{encoder}"
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8), source)
        folder.mkdir()
        to_int8(source, folder / "int8.onnx")
        to_fp16(source, folder / "fp16.onnx", [{LOGMEL: logmel[:1], CONTEXT: context[:1]}])
        answer = KnownAnswer(logmel, context, logmel.reshape(2, -1) @ first @ second @ own)
        return finish_bundle(folder, Description(**dict(tiny.manifest)), tiny.pair_table(), answer)

    return make


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return ModelSettings(state_dir=tmp_path / "state", backend="cpu")


def test_two_heads_on_one_encoder_have_the_same_encoder_files(make):
    one, other = make(1), make(2)
    for name in (INT8, FP16):
        assert one.files[name] == other.files[name]
    assert one.graph("int8").stat().st_size < (one.folder / INT8).stat().st_size / 10
    assert make(1, encoder=1).files[INT8] != one.files[INT8]


def test_installed_models_share_the_file_and_outlive_each_other(make, settings):
    models, source = InstalledModels(settings), make(1)
    one, other = models.install(source.folder), models.install(make(2).folder)
    assert (one.folder / INT8).samefile(other.folder / INT8)
    assert not (one.folder / INT8).samefile(source.folder / INT8)
    for head in (3, 4):
        last = models.install(make(head).folder)
    assert not one.folder.exists() and load_tagger(settings).id == last.id


def test_a_built_in_model_lends_its_encoder(make, settings, tmp_path):
    built_in = shutil.copytree(make(1).folder, tmp_path / "cache/geoat/starter-0")
    models, adapted = InstalledModels(settings), make(2)
    assert models.find(adapted.files[INT8]) == built_in / INT8
    assert models.find(adapted.files["int8.onnx"]) is None
    assert (models.install(adapted.folder).folder / INT8).samefile(built_in / INT8)


def test_a_damaged_encoder_is_refused_and_not_handed_on(make, settings):
    models = InstalledModels(settings)
    one = models.install(make(1).folder)
    (one.folder / INT8).write_bytes(b"worn out")
    with pytest.raises(InputError, match=f"damaged: {INT8}"):
        load_tagger(settings)
    assert models.install(make(2).folder).id == load_tagger(settings).id


def test_a_copy_may_lack_the_whole_of_what_only_a_gpu_reads(make, settings):
    bundle = make(1)
    assert bundle.files.keys() - bundle.manifest.files_for_a_cpu() == {"fp16.onnx", FP16}
    (bundle.folder / FP16).unlink()
    with pytest.raises(InputError, match=f"incomplete: {FP16}"):
        open_bundle(bundle.folder)
    bundle.graph("fp16").unlink()
    installed = InstalledModels(settings).install(bundle.folder)
    assert (installed.id, installed.precisions) == (bundle.id, ["int8"])


@pytest.mark.slow
def test_tensorrt_parses_a_shared_encoder_and_builds_again_for_another(make, settings):
    models, on_gpu = InstalledModels(settings), settings.model_copy(update={"backend": "tensorrt"})
    models.install(make(2).folder)
    first = models.install(make(1).folder)
    with simulated_gpu():
        assert load_tagger(on_gpu).backend.name == "tensorrt-fp16"
        others = (make(1, encoder) for encoder in range(1, 20))
        models.install(
            next(other for other in others if other.files["fp16.onnx"] == first.files["fp16.onnx"]).folder
        )
        load_tagger(on_gpu)
    assert len(list(settings.state_dir.glob("engines/*.engine"))) == 2
