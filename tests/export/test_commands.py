"""geoat-export as its users run it."""

import json
from dataclasses import replace

import pytest

from geoat_edge.model.bundle import open_bundle
from geoat_edge.model.tensorrt.libraries import has_tensorrt
from tests.support.gpu_bundle import make_gpu_bundle
from tests.support.processes import assert_one_line_error, edge, json_lines, run_program
from tests.support.simulated_gpu import simulated_gpu
from tests.support.tiny_map import write_places
from tests.support.without_torch import as_on_a_node

pytestmark = pytest.mark.slow


def export(*arguments, **options):
    return run_program("geoat-export", *arguments, **options)


def test_from_a_run_to_the_records_of_a_node_without_torch(train, root, tmp_path):
    run = train("ast", "late")
    clip = replace(
        run.clips("test")[0], pairs=frozenset({"railway=tram", "amenity=theatre", "amenity=sauna_boat"})
    )
    town = write_places(tmp_path / "town.osm", {(60.17, 24.94): clip.pairs})
    flags = ["--precisions", "fp32", "--map", town, "--cache-dir", root / "cache"]
    result = export("bundle", run.folder, "--out", tmp_path / "bundle", *flags)
    assert result.returncode == 0, result.stderr
    assert [line.split()[0] for line in result.stdout.splitlines()[:3]] == ["graph", "pytorch", "fp32"]
    assert "warning" not in result.stderr.lower()

    node = as_on_a_node(tmp_path)
    assert edge("model", "install", tmp_path / "bundle", env=node).returncode == 0
    place = ["--map", town, "--position", "60.17,24.94"]
    (record,) = json_lines(edge("replay", clip.path, *place, "--scores", "--backend", "cpu", env=node))
    here, nowhere = run.scores([clip, replace(clip, pairs=frozenset())])
    assert record["model"] == open_bundle(tmp_path / "bundle").id
    assert [record["scores"][label] for label in run.config.labels] == pytest.approx(here, abs=1e-4)
    assert here != pytest.approx(nowhere, abs=1e-3)
    facts = json.loads(edge("model", "info", "--json", env=node).stdout)
    assert facts["provenance"]["fusion"] == "late"
    assert facts["metrics"]["test"]["macro_map"] == run.metrics["test"]["macro_map"]


def test_tensorrt_needs_no_torch_and_the_node_uses_its_engine(tmp_path):
    bundle = make_gpu_bundle(tmp_path / "bundle")
    with simulated_gpu():
        result = export("tensorrt", bundle.folder, env=as_on_a_node(tmp_path))
        assert result.returncode == 0, result.stderr
        (engine,) = tmp_path.rglob("*.engine")
        assert str(engine) in result.stdout
        facts = json.loads(edge("model", "info", "--json", "--model", bundle.folder).stdout)
    assert facts["backend"] == "tensorrt-fp16"


@pytest.mark.skipif(has_tensorrt(), reason="this machine has TensorRT")
def test_tensorrt_says_what_to_install(tmp_path):
    assert_one_line_error(export("tensorrt", make_gpu_bundle(tmp_path / "bundle").folder), "install TensorRT")


def test_bundle_on_a_node_says_what_to_install(tmp_path):
    result = export("bundle", tmp_path, "--out", tmp_path / "out", env=as_on_a_node(tmp_path))
    assert_one_line_error(result, "pip install '.[export]'")


@pytest.mark.parametrize(
    ("arguments", "text", "exit_code"),
    [
        (["bundle", "run"], "--out", 2),
        (["bundle", "run", "--out", "x", "--precisions", "int4"], "--precisions", 2),
        (["bundle", "run", "--out", "x", "--name", "a/b"], "--name", 2),
        (["tensorrt", "nowhere"], "does not exist", 1),
        (["tensorrt", "bundle", "--run", "run"], "--via torch-tensorrt", 2),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, arguments, text, exit_code):
    assert_one_line_error(export(*arguments, cwd=tmp_path), text, exit_code)
