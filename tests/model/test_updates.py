import gc
import json
import shutil
import threading
import weakref
from dataclasses import replace

import pytest

from geoat_edge.core.errors import InputError, ServiceError
from geoat_edge.model import catalogue, installed, live
from geoat_edge.model import loading as loading_module
from geoat_edge.model.bundle import open_bundle
from geoat_edge.model.installed import InstalledModels
from geoat_edge.model.loading import choose_bundle
from geoat_edge.model.settings import ModelSettings
from tests.support import tiny_bundle
from tests.support.gpu_bundle import reseal
from tests.support.processes import assert_one_line_error, edge, wait_until
from tests.support.tiny_bundle import LOW_HZ, make_tiny_bundle, tone
from tests.support.watched_model import WatchedModel


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "POLL_S", 0.02)
    return ModelSettings(state_dir=tmp_path / "state", backend="cpu")


@pytest.fixture
def models(settings):
    return InstalledModels(settings)


@pytest.fixture
def install(models, tmp_path):
    return lambda name: models.install(make_tiny_bundle(tmp_path / name, name).folder)


def damage(bundle):
    bundle.graph("fp32").write_bytes(b"worn out")


def copies(settings):
    return [path for path in (settings.state_dir / "models").iterdir() if path.is_dir()]


def test_an_installed_model_outlives_its_source(settings, install, tmp_path):
    bundle = install("first")
    shutil.rmtree(tmp_path / "first")
    assert choose_bundle(settings).id == bundle.id


def test_the_model_flag_wins_over_the_installed_model(settings, install, tiny_model):
    install("first")
    assert choose_bundle(settings.model_copy(update={"model": tiny_model})).folder == tiny_model


@pytest.fixture
def second_built_in(monkeypatch, tiny_model):
    monkeypatch.setitem(catalogue.BUILT_IN, "second", "tests.support.tiny_bundle:second")
    monkeypatch.setattr(tiny_bundle, "second", lambda: open_bundle(tiny_model), raising=False)


def test_a_built_in_model_is_named_unless_a_bundle_here_has_its_name(
    second_built_in, tiny_model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert choose_bundle(ModelSettings(model="second")).folder == tiny_model
    with pytest.raises(InputError, match="does not exist"):
        choose_bundle(ModelSettings(model="./second"))
    own = make_tiny_bundle(tmp_path / "second", "own")
    assert choose_bundle(ModelSettings(model="second")).id == own.id


def test_a_built_in_model_is_installed_without_a_copy(second_built_in, settings, models, install, tiny_model):
    first = install("first")
    for _ in range(2):
        models.install("second")
    assert choose_bundle(settings).folder == tiny_model
    assert copies(settings) == [first.folder]
    assert models.rollback() == first.id


def test_rollbacks_walk_back_to_the_starter_and_stop(models, install):
    first = install("first")
    install("second")
    assert models.rollback() == first.id
    assert models.rollback() == "the starter model"
    with pytest.raises(InputError, match="no earlier model"):
        models.rollback()


def test_old_models_do_not_fill_the_disk(settings, models, install):
    for number in range(6):
        install(f"m{number}")
    assert len(copies(settings)) == installed.KEPT
    assert [models.rollback()[:2] for _ in range(2)] == ["m4", "m3"]


def test_installing_twice_repairs_the_copy_and_is_one_step_to_roll_back(settings, models, install):
    first = install("first")
    damage(install("second"))
    install("second")
    assert choose_bundle(settings).manifest.name == "second"
    assert models.rollback() == first.id


def test_a_model_with_wrong_answers_is_not_installed(settings, models, install, tmp_path):
    first = install("first")
    wrong = make_tiny_bundle(tmp_path / "wrong", "wrong")
    answer = wrong.known_answer()
    reseal(wrong, replace(answer, logits=-answer.logits))
    with pytest.raises(ServiceError, match="known-answer test"):
        models.install(wrong.folder)
    assert choose_bundle(settings).id == first.id
    assert copies(settings) == [first.folder]


def test_a_full_disk_leaves_the_present_model(settings, install, monkeypatch):
    first = install("first")

    def copy_half(source, target):
        target.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(shutil, "copyfile", copy_half)
    with pytest.raises(OSError, match="No space"):
        install("second")
    assert choose_bundle(settings).id == first.id
    assert copies(settings) == [first.folder]


def test_rollback_refuses_a_damaged_earlier_model(settings, models, install):
    damage(install("first"))
    second = install("second")
    with pytest.raises(InputError, match="damaged"):
        models.rollback()
    assert choose_bundle(settings).id == second.id


def test_an_index_from_a_newer_release_is_refused_and_kept(settings, install):
    first = install("first")
    (settings.state_dir / "models/installed.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer geoat"):
        install("second")
    assert first.folder.exists()


def test_a_live_model_follows_installs_and_rollbacks_and_frees_the_old_one(settings, models, install):
    first = install("first")
    with WatchedModel(settings) as model:
        old = weakref.ref(model.tagger().backend)
        second = install("second")
        wait_until(lambda: model.tagger().id == second.id)
        gc.collect()
        assert old() is None
        models.rollback()
        wait_until(lambda: model.tagger().id == first.id)
        assert model.faults() == []


def test_the_old_model_tags_while_the_new_one_loads(settings, install, monkeypatch):
    first = install("first")
    loading, may_finish, load = threading.Event(), threading.Event(), loading_module.load_cpu_backend

    def load_slowly(*arguments):
        loading.set()
        may_finish.wait(30)
        return load(*arguments)

    with WatchedModel(settings) as model:
        monkeypatch.setattr(loading_module, "load_cpu_backend", load_slowly)
        second = install("second")
        wait_until(loading.is_set)
        assert model.tagger().id == first.id
        assert model.tagger().scores(tone(LOW_HZ, 10), 16000)[0] > 0.5
        may_finish.set()
        wait_until(lambda: model.tagger().id == second.id)


def test_an_update_that_does_not_load_is_a_fault_until_it_is_rolled_back(
    settings, models, install, monkeypatch
):
    def run_out_of_memory(*arguments):
        raise MemoryError("out of memory")

    first = install("first")
    with WatchedModel(settings) as model:
        monkeypatch.setattr(loading_module, "load_cpu_backend", run_out_of_memory)
        install("second")
        assert wait_until(model.faults) == [f"keeping the model {first.id}: out of memory"]
        assert model.codes() == ["model.update"]
        models.rollback()
        wait_until(lambda: not model.faults())
        assert model.tagger().id == first.id


def test_a_node_whose_model_is_damaged_starts_on_the_one_before(settings, install):
    first = install("first")
    damage(install("second"))
    with WatchedModel(settings) as model:
        assert model.tagger().id == first.id
        assert "does not match its checksum" in model.faults()[0]
        repaired = install("second")
        wait_until(lambda: model.tagger().id == repaired.id and not model.faults())


@pytest.mark.slow
def test_install_info_and_rollback_from_the_command_line(tmp_path):
    first, second = (make_tiny_bundle(tmp_path / name, name) for name in ("first", "second"))
    for bundle in (first, second):
        assert bundle.id in edge("model", "install", bundle.folder).stderr
    facts = json.loads(edge("model", "info", "--json", "--backend", "cpu").stdout)
    assert (facts["model"], facts["backend"]) == (second.id, "cpu-fp32")
    assert facts["latency_ms"] > 0 and list(facts["thresholds"]) == ["Low", "High"]
    assert first.id in edge("model", "rollback").stderr
    assert first.id in edge("model", "info").stdout.splitlines()[0]
    damage(second)
    assert_one_line_error(edge("model", "install", second.folder), "fp32.onnx does not match its checksum")


def test_a_load_that_hangs_does_not_hold_up_a_shutdown(settings, install, monkeypatch):
    install("first")
    loading, shut_down, outlived = threading.Event(), threading.Event(), threading.Event()

    def hang(folder):
        loading.set()
        if shut_down.wait(60):
            outlived.set()
        raise ServiceError("no network")

    monkeypatch.setattr(live, "STOP_S", 0.05)
    with WatchedModel(settings):
        monkeypatch.setattr(live, "open_model", hang)
        install("second")
        wait_until(loading.is_set)
    shut_down.set()
    wait_until(outlived.is_set)
