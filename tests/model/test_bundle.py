import json
import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from geoat_edge.core.errors import InputError
from geoat_edge.model.bundle import KNOWN_ANSWER, MANIFEST, PAIR_TABLE, open_bundle
from geoat_edge.model.logmel import LogMel
from tests.support.tiny_bundle import FRONT_END, LOW_HZ, tone


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "copy")


def edit_manifest(folder, **changes):
    (folder / MANIFEST).write_text(json.dumps(json.loads((folder / MANIFEST).read_text()) | changes))


@pytest.mark.parametrize("name", ["fp32.onnx", PAIR_TABLE, KNOWN_ANSWER])
def test_a_missing_or_cut_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-1])
    with pytest.raises(InputError, match=f"damaged: {name}"):
        open_bundle(folder)
    (folder / name).unlink()
    with pytest.raises(InputError, match=f"incomplete: {name}"):
        open_bundle(folder)


def test_a_newer_format_is_refused_before_its_fields_are_read(folder):
    (folder / MANIFEST).write_text('{"format": 3, "labels": "elsewhere"}')
    with pytest.raises(InputError, match=r"format 3.*upgrade geoat"):
        open_bundle(folder)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"thresholds": {"Low": 0.5}}, "one threshold"),
        ({"thresholds": {"Low": 50, "High": 0.5}}, "thresholds.Low"),
        ({"files": {"../elsewhere": "0"}}, "files"),
        ({"name": "../elsewhere"}, "name"),
        ({"files": {}}, "incomplete"),
    ],
)
def test_a_wrong_field_is_named(folder, changes, reason):
    edit_manifest(folder, **changes)
    with pytest.raises(InputError, match=reason):
        open_bundle(folder)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(share=st.floats(0, 0.99))
def test_a_manifest_cut_anywhere_is_refused(folder, tiny_model, share):
    content = (tiny_model / MANIFEST).read_bytes()
    (folder / MANIFEST).write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match="damaged"):
        open_bundle(folder)


def test_a_manifest_saved_by_a_windows_editor_is_the_same_model(folder, tiny_model):
    (folder / MANIFEST).write_text((folder / MANIFEST).read_text(), encoding="utf-8-sig", newline="\r\n")
    assert open_bundle(folder).id == open_bundle(tiny_model).id


def test_the_id_follows_what_changes_a_record(folder, tiny_model):
    edit_manifest(folder, provenance={"note": "copied"})
    assert open_bundle(folder).id == open_bundle(tiny_model).id
    edit_manifest(folder, thresholds={"Low": 0.6, "High": 0.5})
    assert open_bundle(folder).id != open_bundle(tiny_model).id


def test_what_is_not_a_bundle_is_told_apart_from_what_is_not_there(folder):
    with pytest.raises(InputError, match="does not exist"):
        open_bundle(folder / "nowhere")
    with pytest.raises(InputError, match=r"not a folder with a bundle.json"):
        open_bundle(folder / "fp32.onnx")


def test_a_front_end_may_follow_a_very_short_sound_with_silence():
    plain, padding = (LogMel(FRONT_END.model_copy(update={"shortest_repeated_s": s})) for s in (0, 2))
    click, call = tone(LOW_HZ, 1), tone(LOW_HZ, 2)
    assert plain(click, 16000)[-2].max() > 0 and padding(click, 16000)[-2].max() < -99
    assert np.array_equal(padding(call, 16000), plain(call, 16000))
