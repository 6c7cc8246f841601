"""The product as users get it: installed outside the checkout, without torch."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.shared import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def assert_installs_and_tags(python, requirement, folder):
    programs = folder / "venv/bin"
    run(python, "-m", "venv", programs.parent)
    run(programs / "pip", "install", "--quiet", "--no-compile", requirement)
    assert "torch" not in run(programs / "pip", "list")
    shutil.copytree(REPOSITORY / "examples", folder / "examples")
    output = run(
        *(programs / "geoat-edge", "replay", "street.flac", "--map=town.osm", "--track=bus.gpx"),
        "--start=2027-01-02T08:15:30Z",
        cwd=folder / "examples",
        env=os.environ | {"XDG_CACHE_HOME": str(folder / "cache")},  # so that this install builds the starter
    )
    records = [json.loads(line) for line in output.splitlines()]
    assert [record["tags"][0]["label"] for record in records] == ["Siren", "Bell", "Bird sounds"]
    assert {record["context"] for record in records} == {"fresh"}
    for program in ("geoat-edge", "geoat-export"):
        assert "Usage" in run(programs / program, "--help")


def test_a_wheel_runs_the_main_job_on_python_3_10(python310, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, REPOSITORY)
    assert_installs_and_tags(python310() / "bin/python", next(tmp_path.glob("geoat-*.whl")), tmp_path)


def test_a_git_url_runs_the_main_job(tmp_path):
    if not (REPOSITORY / ".git").exists():
        pytest.skip("needs a git checkout")
    assert_installs_and_tags(sys.executable, f"git+file://{REPOSITORY}", tmp_path)
