"""The node on an emulated Raspberry Pi 4, with Arm's own Python 3.10 and wheels."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from geoat_edge.model.bundle import open_bundle
from geoat_edge.model.catalogue import BUILT_IN, open_model
from geoat_edge.model.starter.cache import starter_bundle
from tests.support.processes import edge, json_lines
from tests.support.shared import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu")
GLIBC_OF_JETPACK_6 = 35
WITHOUT_WHEELS = ["gpsd-py3==0.3.0", "overpy==0.7"]
# With -0, Python takes this script for itself, so that its children are emulated too.
EMULATED = """#!/bin/sh
export PYTHONHOME={home} PYTHONPATH={packages}
exec qemu-aarch64-static -cpu cortex-a72 -L {libraries} -0 "$0" {home}/bin/python3.10 "$@"
"""
EDGE = ["-c", "from geoat_edge.cli.main import main; main()"]


@pytest.fixture(scope="module")
def arm(python310, tmp_path_factory):
    if not (shutil.which("qemu-aarch64-static") and (ARM_LIBRARIES / "lib/libstdc++.so.6").exists()):
        pytest.skip("needs qemu-user-static and libstdc++6-arm64-cross")
    folder = tmp_path_factory.mktemp("arm")
    wheels, packages, python = folder / "wheels", folder / "packages", folder / "python"
    pip = [python310() / "bin/python", "-m", "pip", "--quiet"]  # markers follow the Python that runs pip
    subprocess.run([*pip, "wheel", "--no-deps", "-w", wheels, REPOSITORY, *WITHOUT_WHEELS], check=True)
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, GLIBC_OF_JETPACK_6 + 1)]
    subprocess.run(
        [
            *(*pip, "install", "--no-compile", "--only-binary=:all:", f"--target={packages}"),
            *(*platforms, "--platform=manylinux2014_aarch64", *wheels.iterdir()),
        ],
        check=True,
    )
    home = python310("--platform=linux-aarch64")
    python.write_text(EMULATED.format(home=home, packages=packages, libraries=ARM_LIBRARIES))
    python.chmod(0o755)

    return lambda *arguments, env=None: subprocess.run(
        [python, *arguments], cwd=folder, env=os.environ | (env or {}), capture_output=True, text=True
    )


def test_every_compiled_dependency_loads(arm):
    modules = "av, duckdb, lxml.etree, onnxruntime, osmium, shapely, soundfile, soxr"
    result = arm("-c", f"import platform, {modules}; print(platform.machine())")
    assert result.stdout == "aarch64\n", result.stderr


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_model_passes_its_known_answer_test_and_tags_as_on_this_machine(arm, name):
    examples = REPOSITORY / "examples"
    replay = ["replay", examples / "street.flac", "--scores", "--start=2027-01-02T08:15:30Z"]
    replay += [f"--map={examples / 'town.osm'}", f"--track={examples / 'bus.gpx'}"]
    replay += [f"--model={open_model(name).folder}"]
    there, here = json_lines(arm(*EDGE, *replay)), json_lines(edge(*replay))
    assert [record["tags"][0]["label"] for record in there] == ["Siren", "Bell", "Bird sounds"]
    for ours, theirs in zip(here, there, strict=True):
        assert theirs["scores"] == pytest.approx(ours["scores"], abs=0.1)
        assert theirs["level"]["LAeq"] == pytest.approx(ours["level"]["LAeq"], abs=0.02)
        assert theirs["context"] == ours["context"] == "fresh"


@pytest.mark.skipif("BUILD_ON_ARM" not in os.environ, reason="takes minutes; set BUILD_ON_ARM=1")
def test_a_starter_built_on_arm_has_this_machine_s_encoder_file(arm, tmp_path):
    hub = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
    build = "from geoat_edge.model.starter.cache import starter_bundle; print(starter_bundle().folder)"
    result = arm("-c", build, env={"XDG_CACHE_HOME": str(tmp_path), "HF_HOME": hub})
    assert result.returncode == 0, result.stderr
    there, here = open_bundle(Path(result.stdout.strip())), starter_bundle()
    assert there.files["encoder-int8.bin"] == here.files["encoder-int8.bin"]
