"""The node's code around TensorRT, with NVIDIA's parser and builder and a simulated GPU.

ONNX Runtime plays each engine, so nothing here shows that a real one computes the right scores.
"""

import gc
import sys
import time

import numpy as np
import onnx
import psutil
import pytest

from geoat_edge.core.errors import ServiceError
from geoat_edge.model import live
from geoat_edge.model.installed import InstalledModels
from geoat_edge.model.loading import load_tagger
from geoat_edge.model.settings import ModelSettings
from geoat_edge.model.tensorrt import engines
from geoat_edge.model.tensorrt.builder import build_engine
from geoat_edge.model.tensorrt.engines import Engines
from geoat_edge.model.tensorrt.libraries import has_tensorrt
from tests.support.gpu_bundle import make_gpu_bundle, reseal
from tests.support.processes import wait_until
from tests.support.simulated_gpu import simulated_gpu
from tests.support.tiny_bundle import HIGH_HZ, LOW_HZ, tone
from tests.support.watched_model import WatchedModel

WINDOWS = [(tone(LOW_HZ, 10), 16000), (tone(HIGH_HZ, 10), 16000, frozenset({"railway=tram"}))]


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(live, "POLL_S", 0.02)
    with simulated_gpu() as device:
        yield device


@pytest.fixture
def builds(gpu, monkeypatch):
    """The graphs built so far. Builds run in this process, which saves a second each."""
    built = []

    def build(graph, timing_cache, interrupted):
        built.append(graph.name)
        return build_engine(graph, timing_cache)

    monkeypatch.setattr(engines, "build_in_subprocess", build)
    return built


@pytest.fixture
def bundle(tmp_path):
    return make_gpu_bundle(tmp_path / "bundle")


@pytest.fixture
def settings(tmp_path, bundle):
    return lambda backend: ModelSettings(state_dir=tmp_path / "state", model=bundle.folder, backend=backend)


def assert_same_scores(tagger, reference):
    for window in WINDOWS * 2:
        assert tagger.scores(*window) == pytest.approx(reference.scores(*window), abs=0.005)


def runs_on(model, name):
    return wait_until(lambda: model.tagger().backend.name == name, what=name)


def use_unknown_operator(bundle, precision):
    model = onnx.load(bundle.graph(precision))
    model.graph.node[-1].op_type = "Unheard"
    onnx.save(model, bundle.graph(precision))
    return reseal(bundle)


def test_the_buffers_carry_each_window_in_and_its_own_scores_out(gpu, settings):
    tagger = load_tagger(settings("tensorrt"))
    assert tagger.backend.name == "tensorrt-fp16"
    assert_same_scores(tagger, load_tagger(settings("cpu")))


def test_the_builder_imports_nothing_from_the_working_folder(gpu, settings, tmp_path, monkeypatch):
    (tmp_path / "signal.py").write_text("raise SystemExit('my own script')")
    monkeypatch.chdir(tmp_path)
    assert load_tagger(settings("tensorrt")).backend.name == "tensorrt-fp16"


def test_a_window_is_one_graph_launch_and_allocates_nothing(gpu, builds, settings):
    tagger = load_tagger(settings("tensorrt"))
    gpu.calls.clear()
    tagger.scores(*WINDOWS[0])
    assert gpu.calls == {"cudaGraphLaunch": 1, "cudaStreamSynchronize": 1}


def test_an_engine_that_cannot_be_captured_still_runs(gpu, builds, settings):
    gpu.faults.add("uncapturable")
    assert_same_scores(load_tagger(settings("tensorrt")), load_tagger(settings("cpu")))
    assert not gpu.calls["cudaGraphLaunch"]


def test_a_dropped_engine_frees_all_that_it_held(gpu, builds, settings):
    tagger = load_tagger(settings("tensorrt"))
    assert gpu.held
    del tagger
    gc.collect()
    assert not gpu.held


def test_an_engine_is_built_once_for_each_gpu_and_version(gpu, builds, settings, monkeypatch):
    for _ in range(2):
        load_tagger(settings("tensorrt"))
    assert len(builds) == 1
    gpu.name = b"Another GPU"
    load_tagger(settings("tensorrt"))
    monkeypatch.setattr(sys.modules["tensorrt"], "__version__", "11.4.1")
    load_tagger(settings("tensorrt"))
    assert len(builds) == 3


def test_old_engines_do_not_fill_the_disk(gpu, builds, settings, tmp_path):
    for number in range(engines.KEPT + 2):
        Engines(settings("auto")).build(make_gpu_bundle(tmp_path / f"m{number}", f"m{number}"))
    assert len(list((tmp_path / "state/engines").glob("*.engine"))) == engines.KEPT


def test_a_damaged_timing_cache_is_replaced(gpu, builds, settings, bundle):
    cache = Engines(settings("auto"))
    cache.timing_cache.write_bytes(b"worn out" * 100)
    cache.build(bundle)
    assert cache.timing_cache.read_bytes() == b"timings+"


def test_a_build_starts_from_the_timings_of_the_one_before(gpu, builds, settings, bundle):
    for _ in range(2):
        Engines(settings("auto")).build(bundle)
    assert [timings for _, timings in gpu.builds] == [b"timings", b"timings+"]


@pytest.mark.parametrize(
    ("capability", "version", "flags"),
    [((11, 0), "10.13.3.9", "-mine -peep:fc_h_fusion=off"), ((8, 7), "10.3.0", "-mine")],
)
def test_thor_s_builder_is_told_not_to_fuse_projections(
    gpu, builds, settings, bundle, monkeypatch, capability, version, flags
):
    monkeypatch.setenv("__LUNOWUD", "-mine")
    monkeypatch.setattr(sys.modules["tensorrt"], "__version__", version)
    gpu.capability = capability
    for _ in range(2):
        Engines(settings("auto")).build(bundle)
    assert [given for given, _ in gpu.builds] == [flags, flags]


@pytest.mark.slow
def test_auto_takes_up_a_gpu_whose_driver_loads_late(gpu, builds, settings, tmp_path, monkeypatch):
    (booting := tmp_path / "booting").touch()
    monkeypatch.setenv("SIMULATED_NO_DRIVER_WHILE", str(booting))
    monkeypatch.setattr(live, "PROBE_PAUSES_S", (0.05, 0.05))
    with WatchedModel(settings("auto")) as model:
        assert "cudaErrorNoDevice" in wait_until(model.faults)[0]
        booting.unlink()
        runs_on(model, "tensorrt-fp16")
        assert model.faults() == []


@pytest.mark.parametrize(("damage", "reason"), [("bits", "checksum"), ("unreadable", "not compatible")])
def test_a_stale_engine_is_reported_and_rebuilt(gpu, builds, settings, bundle, damage, reason):
    cache = Engines(settings("auto"))
    cache.build(bundle)
    if damage == "bits":
        cache.cached(bundle, "fp16").write_bytes(b"\0" * 100)
    gpu.faults.add(damage)
    reports = []
    assert cache.load_or_build(bundle, reports.append).name == "tensorrt-fp16"
    assert len(builds) == 2 and reason in str(reports[0])
    assert cache.load(bundle)


def test_fp32_stands_in_for_an_fp16_graph_that_does_not_build(gpu, builds, settings, bundle):
    use_unknown_operator(bundle, "fp16")
    assert load_tagger(settings("tensorrt")).backend.name == "tensorrt-fp32"


def test_the_parsers_reason_reaches_the_user(gpu, settings, bundle):
    bundle.graph("fp32").unlink()
    use_unknown_operator(bundle, "fp16")
    with pytest.raises(ServiceError, match=r"built no engine.*cannot parse it"):
        load_tagger(settings("tensorrt"))


def test_a_replay_on_auto_uses_an_engine_but_builds_none(gpu, builds, settings):
    assert load_tagger(settings("auto")).backend.name == "cpu-fp32"
    assert not builds
    load_tagger(settings("tensorrt"))
    assert load_tagger(settings("auto")).backend.name == "tensorrt-fp16"


@pytest.mark.slow
def test_auto_moves_to_the_engine_once_it_has_passed(gpu, settings):
    with WatchedModel(settings("auto")) as model:
        runs_on(model, "tensorrt-fp16")
        assert_same_scores(model.tagger(), load_tagger(settings("cpu")))
        assert model.faults() == []


def test_auto_never_uses_or_keeps_an_engine_with_wrong_answers(gpu, builds, settings, tmp_path):
    gpu.faults.add("wrong")
    with WatchedModel(settings("auto")) as model:
        assert "known-answer test" in wait_until(model.faults)[0]
        assert model.tagger().backend.name == "cpu-fp32"
    assert builds == ["fp16.onnx", "fp32.onnx"]
    assert not list(tmp_path.rglob("*.engine"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "reason"), [("lost", "cudaErrorIllegalAddress"), ("overflow", "not finite")]
)
def test_auto_redoes_the_window_on_the_cpu_when_the_engine_fails(gpu, builds, settings, fault, reason):
    with WatchedModel(settings("auto")) as model:
        runs_on(model, "tensorrt-fp16")
        tagger = model.tagger()
        gpu.faults.add(fault)
        assert np.array_equal(tagger.scores(*WINDOWS[0]), load_tagger(settings("cpu")).scores(*WINDOWS[0]))
        assert tagger.backend.name == "cpu-fp32"
        assert reason in model.faults()[0]
        assert model.codes() == ["model.gpu"]


@pytest.mark.slow
def test_auto_survives_a_builder_that_is_killed(gpu, settings, bundle, monkeypatch):
    monkeypatch.setenv("SIMULATED_BUILD", "killed")
    with WatchedModel(settings("auto")) as model:
        assert "SIGKILL" in wait_until(model.faults)[0]
        assert model.tagger().scores(*WINDOWS[0])[0] > 0.5


@pytest.mark.slow
def test_a_long_build_delays_neither_windows_nor_updates_nor_shutdown(gpu, bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("SIMULATED_BUILD", "endless")
    settings = ModelSettings(state_dir=tmp_path / "state")
    InstalledModels(settings).install(bundle.folder)

    def builders():
        commands = (process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"]))
        return [command for command in commands if str(tmp_path) in " ".join(command)]

    with WatchedModel(settings) as model:
        wait_until(builders)
        assert model.tagger().scores(*WINDOWS[0])[0] > 0.5
        update = InstalledModels(settings).install(make_gpu_bundle(tmp_path / "next", "next").folder)
        wait_until(lambda: model.tagger().id == update.id)
        time.sleep(0.2)
        assert model.faults() == []
    wait_until(lambda: not builders())


def test_backend_tensorrt_fails_loudly_at_the_start_and_later(gpu, builds, settings):
    with WatchedModel(settings("tensorrt")) as model:
        gpu.faults.add("lost")
        with pytest.raises(ServiceError, match="cudaErrorIllegalAddress"):
            model.tagger().scores(*WINDOWS[0])
    gpu.faults = {"wrong"}
    with pytest.raises(ServiceError, match="known-answer test"), WatchedModel(settings("tensorrt")):
        pass


def test_a_tensorrt_from_before_jetpack_6_1_is_refused(gpu, settings, monkeypatch):
    monkeypatch.setattr(sys.modules["tensorrt"], "__version__", "8.6.2")
    with pytest.raises(ServiceError, match=r"8.6.2 is too old"):
        load_tagger(settings("tensorrt"))
    assert load_tagger(settings("auto")).backend.name == "cpu-fp32"


@pytest.mark.skipif(has_tensorrt(), reason="this machine has TensorRT")
def test_without_tensorrt_auto_is_healthy_and_tensorrt_says_what_to_install(settings):
    with WatchedModel(settings("auto")) as model:
        assert (model.tagger().backend.name, model.faults()) == ("cpu-fp32", [])
    with pytest.raises(ServiceError, match="scripts/make-venv"):
        load_tagger(settings("tensorrt"))


def test_the_simulated_engine_has_only_what_a_real_one_has(gpu):
    simulated, real = sys.modules["tensorrt"], sys.modules["tensorrt_rtx"]
    pairs = {
        simulated.Config: real.IBuilderConfig,
        simulated.Runtime: real.Runtime,
        simulated.Engine: real.ICudaEngine,
        simulated.Context: real.IExecutionContext,
    }
    for ours, theirs in pairs.items():
        for name, method in vars(ours).items():
            if not name.startswith("_"):
                arguments = method.__code__.co_varnames[: method.__code__.co_argcount]
                assert all(f"{argument}: " in getattr(theirs, name).__doc__ for argument in arguments)
