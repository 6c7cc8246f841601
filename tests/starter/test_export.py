"""`geoat-export starter`: the graphs for each kind of processor, and classes of one's own."""

import json
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from geoat_edge.core.errors import InputError, ServiceError
from geoat_edge.model.backend import check_known_answer
from geoat_edge.model.bundle import open_bundle
from geoat_edge.model.cpu import CpuBackend, load_cpu_backend
from geoat_edge.model.known_inputs import extreme_sounds
from geoat_edge.model.logmel import LogMel
from geoat_export.lowering import write_with_gpu_rounding
from geoat_train.starter.classes import OwnClass, read_classes
from geoat_train.starter.open_data import fit_rows
from geoat_train.starter.text import TextEncoder
from tests.support.processes import assert_one_line_error, edge, free_port, json_lines, run_program
from tests.support.shared import REPOSITORY, shared
from tests.support.tensorrt_checks import assert_tensorrt_10_3_has_its_operators, assert_tensorrt_builds

EXAMPLE = REPOSITORY / "examples/street.flac"
TIME = np.arange(160_000) / 16000


def beeps(hz, period_s):
    return 0.1 * np.sin(2 * np.pi * hz * TIME) * (TIME % period_s < period_s / 2)


@pytest.fixture(scope="module")
def exported(built_in, tmp_path_factory):
    folder, flags = tmp_path_factory.mktemp("exported"), ["--light"] * (built_in.manifest.name == "light")
    assert run_program("geoat-export", "starter", *flags, "--out", folder).returncode == 0
    return open_bundle(folder)


@pytest.mark.slow
def test_a_fleet_gets_the_graph_of_a_first_use(exported, built_in):
    assert exported.precisions == ["int8", "fp16"]
    assert exported.manifest.files["encoder-int8.bin"] == built_in.manifest.files["encoder-int8.bin"]
    answer, backends = exported.known_answer(), (load_cpu_backend(exported), load_cpu_backend(built_in))
    for case in zip(answer.logmel, answer.context, strict=True):
        np.testing.assert_array_equal(*(backend.logits(*case) for backend in backends))


@pytest.mark.slow
def test_tensorrt_takes_the_fp16_graph(exported):
    assert_tensorrt_10_3_has_its_operators(exported.graph("fp16"))
    assert_tensorrt_builds(exported.graph("fp16"))


@pytest.mark.slow
def test_fp16_is_right_and_does_not_overflow(exported, tmp_path):
    write_with_gpu_rounding(exported.graph("fp16"), tmp_path / "rounded.onnx")
    backend = CpuBackend(tmp_path / "rounded.onnx", "fp16")
    check_known_answer(backend, exported)
    for frames in extreme_sounds(LogMel(exported.manifest.front_end, exported.manifest.bandwidth_hz)):
        assert np.isfinite(backend.logits(frames, exported.pair_table().unknown)).all()


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("valgrind"), reason="needs valgrind on x86"
)
@pytest.mark.slow
def test_int8_is_right_without_vnni(built_in):
    """valgrind hides AVX-512 and VNNI. Loading a back end runs the known-answer test."""
    script = (
        "import pathlib, sys; from geoat_edge.model import bundle, cpu;"
        "print(cpu.load_cpu_backend(bundle.open_bundle(pathlib.Path(sys.argv[1]))).name)"
    )
    command = ["valgrind", "-q", "--tool=none", sys.executable, "-c", script, built_in.folder]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "cpu-int8\n", result.stderr


@pytest.mark.slow
def test_added_classes_are_heard_and_leave_the_others_alone(starter, tmp_path):
    soundfile.write(tmp_path / "example.wav", beeps(1000, 0.8), 16000)
    soundfile.write(tmp_path / "later.wav", beeps(1100, 0.9), 16000)
    (tmp_path / "classes.toml").write_text(
        '[Beeper]\ndescriptions = "electronic beeps"\n'
        '["Gate 7"]\nexamples = ["example.wav"]\n'
        "[Chainsaw]\nthreshold = 0.7\n"
    )
    made = run_program(
        "geoat-export", "starter", "--classes", tmp_path / "classes.toml", "--out", tmp_path / "own"
    )
    assert made.returncode == 0, made.stderr
    assert open_bundle(tmp_path / "own").manifest.thresholds["Chainsaw"] == 0.7

    replay = ["replay", tmp_path / "later.wav", EXAMPLE, "--scores"]
    own = json_lines(edge(*replay, "--model", tmp_path / "own"))
    added = [{tag["label"] for tag in record["tags"]} & {"Beeper", "Gate 7", "Chainsaw"} for record in own]
    assert added == [{"Beeper", "Gate 7"}, set(), set(), set()]
    files = [open_bundle(folder).manifest.files for folder in (tmp_path / "own", starter.folder)]
    assert files[0]["encoder-int8.bin"] == files[1]["encoder-int8.bin"]
    assert (tmp_path / "own/int8.onnx").stat().st_size < 3_000_000
    for before, after in zip(json_lines(edge(*replay)), own, strict=True):
        assert {label: after["scores"][label] for label in before["scores"]} == pytest.approx(
            before["scores"], abs=1e-3
        )


@pytest.mark.slow
def test_the_light_model_takes_added_classes_too(tmp_path):
    soundfile.write(tmp_path / "example.wav", beeps(1000, 0.8), 16000)
    soundfile.write(tmp_path / "later.wav", beeps(1100, 0.9), 16000)
    (tmp_path / "classes.toml").write_text('["Gate 7"]\nexamples = ["example.wav"]')
    own = ["--light", "--classes", tmp_path / "classes.toml", "--out", tmp_path / "own"]
    assert run_program("geoat-export", "starter", *own).returncode == 0
    records = json_lines(
        edge("replay", tmp_path / "later.wav", EXAMPLE, "--scores", "--model", tmp_path / "own")
    )
    later, *others = (record["scores"]["Gate 7"] for record in records)
    assert later > 2 * max(others) and records[0]["model"].startswith("light-")


@pytest.mark.slow
def test_examples_teach_a_class_whose_name_says_nothing(tmp_path):
    rows = [row for row in fit_rows(shared("sounds").parent)[0] if row["original"] == "chainsaw"]
    saws = list({row["group"]: str(shared(f"sounds/{row['file']}")) for row in rows}.values())
    (tmp_path / "classes.toml").write_text(f'["Site 2"]\nexamples = {json.dumps(saws[:3])}')
    made = run_program(
        "geoat-export", "starter", "--classes", tmp_path / "classes.toml", "--out", tmp_path / "own"
    )
    assert "Site 2: going by its examples alone" in made.stderr
    records = json_lines(edge("replay", *saws[3:6], EXAMPLE, "--model", tmp_path / "own"))
    tagged = [record["file"] for record in records if "Site 2" in {tag["label"] for tag in record["tags"]}]
    assert sorted(tagged) == sorted(saws[3:6])


@pytest.mark.slow
def test_once_clap_is_here_a_list_of_names_needs_no_hub(tmp_path):
    TextEncoder()
    names = tmp_path / "classes.txt"
    names.write_text("jackhammer")
    closed = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "NO_PROXY": "127.0.0.1"}
    made = run_program("geoat-export", "starter", "--classes", names, "--out", tmp_path / "own", env=closed)
    assert made.returncode == 0 and "127.0.0.1" not in made.stderr, made.stderr


def test_without_clap_or_the_hub_the_error_is_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ServiceError, match=r"^cannot download laion/clap-htsat-fused: .*\Z"):
        TextEncoder()


@pytest.mark.parametrize("example", ["absent.wav", "stuck.wav"])
@pytest.mark.slow
def test_a_bad_example_is_one_line_and_leaves_nothing(tmp_path, example):
    soundfile.write(tmp_path / "stuck.wav", np.full(48000, 0.1), 48000)
    (tmp_path / "classes.toml").write_text(f'[Drill]\nexamples = ["{example}"]')
    result = run_program(
        "geoat-export", "starter", "--classes", tmp_path / "classes.toml", "--out", tmp_path / "own"
    )
    assert_one_line_error(result, example)
    assert not (tmp_path / "own").exists()


def test_a_list_of_names_as_windows_saves_it(tmp_path):
    (tmp_path / "classes.txt").write_bytes(b"\xef\xbb\xbfJackhammer \r\n\r\n# autumn\r\nleaf  blower")
    assert read_classes(tmp_path / "classes.txt") == {"Jackhammer": OwnClass(), "leaf blower": OwnClass()}


@pytest.mark.parametrize(
    ("typed", "name"), [("child\u2019s toy", "child's toy"), ("cafe\u0301", "café"), ("घंटी", "घंटी")]
)
def test_a_name_as_people_type_it(tmp_path, typed, name):
    (tmp_path / "classes.txt").write_text(typed, encoding="utf-8")
    assert list(read_classes(tmp_path / "classes.txt")) == [name]


def test_examples_are_found_from_the_file_or_from_home(tmp_path):
    (tmp_path / "classes.toml").write_text('[Drill]\nexamples = ["~take.wav", "~/take.wav"]')
    (drill,) = read_classes(tmp_path / "classes.toml").values()
    assert drill.examples == [tmp_path / "~take.wav", Path.home() / "take.wav"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"", "names 0 classes"),
        ("a.txt", b"\n".join(b"sound %d" % number for number in range(201)), "names 201 classes"),
        ("a.txt", b"x" * 1_000_001, "larger than"),
        ("a.txt", b"dog", "one of the starter's classes"),
        ("a.txt", b"motorcycle", "one of the starter's classes"),
        ("a.txt", b"drill\nDrill", "twice"),
        ("a.txt", b"drill, saw", "one name a line"),
        ("a.txt", b"=drill", "cannot be a class's name"),
        ("a.txt", "drill".encode("utf-16"), "save it as UTF-8"),
        ("a.toml", b"[Drill", "not valid TOML"),
        ("a.toml", b"[Saw]\n[leaf blower]", "line 2.*needs quotes"),
        ("a.toml", b"[St. Mary]", "needs quotes"),
        ("a.toml", b"Drill = 1", "must be a table"),
        ("a.toml", b"[Drill]\ndescription = 'a drill'", "Drill: description"),
        ("a.toml", b"[Drill]\nthreshold = 50", "Drill: threshold"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_of_classes_names_its_fault(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_classes(tmp_path / name)
