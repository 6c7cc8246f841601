import json
import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from typer.testing import CliRunner

from geoat_edge.core.errors import GeoatError, InputError, UsageError
from geoat_edge.model.bundle import open_bundle
from geoat_edge.model.cpu import load_cpu_backend
from geoat_export import bundling, comparison
from geoat_export.cli.main import app
from geoat_train import evaluation
from geoat_train.data.clips import targets_of
from geoat_train.metrics import macro_map
from geoat_train.run import load_run
from geoat_train.settings import EvaluateSettings
from tests.support.shared import REPOSITORY
from tests.support.tiny_map import write_places
from tests.support.tiny_training import make_tiny_run

pytestmark = pytest.mark.slow


@pytest.fixture
def run(exported, monkeypatch):
    """A trained model whose FP32 graph is copied rather than traced again, which saves seconds."""
    run, bundle = exported("ast", "late")
    monkeypatch.setattr(
        bundling, "write_fp32", lambda _, __, path: onnx.save(onnx.load(bundle.graph("fp32")), path)
    )
    return run


def scale_output(path, factor):
    model = onnx.load(path)
    (last,) = [node for node in model.graph.node if "logits" in node.output]
    last.output[0] = "unscaled"
    model.graph.initializer.append(numpy_helper.from_array(np.float32(factor), "factor"))
    model.graph.node.append(onnx.helper.make_node("Mul", ["unscaled", "factor"], ["logits"]))
    onnx.save(model, path)


def spoil(monkeypatch, writer, factor):
    write = getattr(bundling, writer)

    def write_badly(*arguments):
        write(*arguments)
        scale_output(arguments[2 if writer == "write_fp32" else 1], factor)

    monkeypatch.setattr(bundling, writer, write_badly)


def verdicts(bundle):
    return {name: row["verdict"] for name, row in bundle.manifest.metrics["export"]["graphs"].items()}


def test_by_default_a_bundle_has_int8_and_fp16_and_nothing_else(run, export_to, tmp_path):
    bundle = export_to(run, tmp_path / "out")
    names = sorted(path.name for path in bundle.folder.iterdir())
    graphs = ["encoder-fp16.bin", "encoder-int8.bin", "fp16.onnx", "int8.onnx"]
    assert names == ["bundle.json", *graphs, "known_answer.npz", "tags.npz"]
    assert load_cpu_backend(bundle).name == "cpu-int8"
    assert bundle.manifest.thresholds == run.thresholds
    assert bundle.manifest.metrics["test"]["macro_map"] == run.metrics["test"]["macro_map"]


def test_the_reported_map_is_that_of_the_validation_clips(exported):
    run, bundle = exported("panns", "late")
    clips = run.clips("validation")
    expected = macro_map(targets_of(clips, run.config.labels), run.scores(clips))
    assert bundle.manifest.metrics["export"]["graphs"]["fp32"]["macro_map"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("writer", "factor", "left", "reason"),
    [
        ("write_int8", -1, ["fp16", "fp32"], "mAP, more than 0.005"),
        ("write_int8", 2, ["fp16", "fp32"], "misses the known answer"),  # the ranking, and so mAP, is intact
        ("to_fp16", np.inf, ["int8", "fp32"], "overflows"),
    ],
)
def test_fp32_replaces_a_graph_that_loses_accuracy(
    run, export_to, tmp_path, monkeypatch, writer, factor, left, reason
):
    spoil(monkeypatch, writer, factor)
    bundle = export_to(run, tmp_path / "out")
    assert bundle.precisions == left
    assert sum(reason in verdict for verdict in verdicts(bundle).values()) == 1


@pytest.mark.parametrize(("loss", "kept"), [(0.0049, True), (0.0051, False), (-0.1, True)])
@pytest.mark.parametrize("metric", ["macro_map", "micro_map"])
def test_the_limit_is_a_loss_of_0_005(exported, metric, loss, kept):
    _, bundle = exported("ast", "late")
    reference = {"macro_map": 0.8, "micro_map": 0.7, "score_difference": 0.01}
    result = reference | {metric: reference[metric] - loss}
    objection = comparison.objection(load_cpu_backend(bundle), result, reference, bundle.known_answer(), [])
    assert (objection is None) == kept


def test_a_wrong_fp32_graph_ends_the_export_and_leaves_the_old_bundle(run, export_to, tmp_path, monkeypatch):
    old = export_to(run, tmp_path / "out", precisions="int8")
    before = sorted(old.folder.iterdir())
    spoil(monkeypatch, "write_fp32", 1.1)
    for out in (old.folder, tmp_path / "new"):
        with pytest.raises(GeoatError, match="not the trained model"):
            export_to(run, out, precisions="fp32")
    assert open_bundle(old.folder).id == old.id and sorted(old.folder.iterdir()) == before
    assert not (tmp_path / "new").exists()


def test_a_second_export_replaces_the_bundle_and_spares_other_files(run, export_to, tmp_path):
    export_to(run, tmp_path / "out")
    (tmp_path / "out/notes.txt").write_text("mine")
    (killed := tmp_path / "out/.exporting-abc").mkdir()
    bundle = export_to(run, tmp_path / "out", precisions="fp32", name="second")
    assert not killed.exists()
    assert bundle.id.startswith("second-")
    assert [path.name for path in bundle.folder.glob("*.onnx")] == ["fp32.onnx"]
    assert [path.name for path in bundle.folder.glob("*.bin")] == ["encoder-fp32.bin"]
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


def test_a_folder_that_is_not_a_bundle_is_never_written_to(run, export_to):
    for out in (run.folder, run.folder / "run.json"):
        with pytest.raises(UsageError, match="choose another --out"):
            export_to(run, out)


def test_the_same_run_gives_the_same_model_id(exported, export_to, tmp_path, monkeypatch):
    run, bundle = exported("ast", "late")
    monkeypatch.setattr(comparison, "MOST_MAP_LOSS", 1)
    assert export_to(run, tmp_path / "again", precisions="int8,fp16,fp32").id == bundle.id


def test_runs_on_one_frozen_backbone_share_its_file(root, export_to, tmp_path, monkeypatch):
    monkeypatch.setattr(comparison, "MOST_MAP_LOSS", 1)
    one, other = (
        export_to(
            make_tiny_run(root, "ast", fusion, out=tmp_path / fusion, frozen=True),
            tmp_path / f"{fusion}-bundle",
            precisions="int8",
        )
        for fusion in ("audio", "late")
    )
    assert one.files["encoder-int8.bin"] == other.files["encoder-int8.bin"]
    assert one.files["int8.onnx"] != other.files["int8.onnx"]


def test_a_bundle_holds_no_path_of_this_machine(exported, root):
    _, bundle = exported("ast", "late")
    for path in bundle.folder.iterdir():
        assert not any(str(folder).encode() in path.read_bytes() for folder in (root, REPOSITORY))
        assert b"site-packages" not in path.read_bytes()


def test_clips_that_have_moved_are_named_and_then_found(export_to, tmp_path):
    run = make_tiny_run(tmp_path, "ast", "audio", epochs=1)
    (tmp_path / "tones-40/audio").rename(tmp_path / "moved")
    with pytest.raises(InputError, match=r"\.wav is missing.*--audio-dir"):
        export_to(run, tmp_path / "out")
    bundle = export_to(run, tmp_path / "out", audio_dir=tmp_path / "moved", clips=4, precisions="fp32")
    assert bundle.manifest.metrics["export"]["clips"] == 4


def test_scoring_a_bundle_on_another_run_s_clips_draws_a_warning(exported, root, tmp_path, monkeypatch):
    run, bundle = exported("ast", "late")
    other = make_tiny_run(root, "ast", "late", out=tmp_path / "other", clips=20, frozen=True, epochs=1)
    warnings = []
    monkeypatch.setattr(evaluation.log, "warning", warnings.append)
    evaluation.evaluate(bundle.folder, run.folder, EvaluateSettings())
    assert not warnings
    evaluation.evaluate(bundle.folder, other.folder, EvaluateSettings())
    assert "may have learnt from these clips" in warnings[0]


def test_edited_thresholds_reach_the_bundle(run, export_to, tmp_path):
    copy = shutil.copytree(run.folder, tmp_path / "run")
    (copy / "thresholds.json").write_text(json.dumps(run.thresholds | {"Tram": 0.9}))
    assert export_to(load_run(copy), tmp_path / "out", precisions="fp32").manifest.thresholds["Tram"] == 0.9


def test_maps_come_from_flags_or_else_from_the_config(run, root, tmp_path):
    tags = {name: f"amenity=only_in_{name}" for name in "abc"}
    for name, tag in tags.items():
        write_places(tmp_path / f"{name}.osm", {(60.0, 24.0): [tag]})
    (tmp_path / "geoat.toml").write_text(f'map = "a.osm"\nout = "out"\ncache_dir = "{root}/cache"')

    def learnt(*flags):
        arguments = ["bundle", run.folder, "--config", tmp_path / "geoat.toml", *flags]
        assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
        table = open_bundle(tmp_path / "out").pair_table()
        return [name for name, tag in tags.items() if not table.missing([tag])]

    assert learnt() == ["a"]
    assert learnt("--map", tmp_path / "b.osm", "--map", tmp_path / "c.osm") == ["b", "c"]
