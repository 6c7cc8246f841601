import json
import os
import subprocess
import time

import numpy as np
import pytest
import soundfile
from scipy.stats import binomtest
from starlette.testclient import TestClient

from geoat_edge.core.errors import UsageError
from geoat_edge.core.messages import Position
from geoat_hub import upkeep
from geoat_hub.fleet.keyring import Keyring
from geoat_hub.review import store
from geoat_hub.review.dataset import write_dataset
from geoat_hub.review.figures import share, suggestion
from geoat_hub.web.app import make_app
from geoat_train.data.atbench import read_metadata
from tests.hub.support import PASSWORD, Hub, feed, open_hub
from tests.review.support import SCORES, clip
from tests.support.processes import assert_one_line_error
from tests.support.tiny_bundle import tone

DAY_S = 86400


@pytest.fixture
def hub(tmp_path):
    return open_hub(tmp_path)


def signed_in(hub, name="ada", rights=("view", "listen")):
    hub.users.save(name, PASSWORD, rights)
    client = TestClient(
        make_app(hub), "http://127.0.0.1/api/v1", headers={"content-type": "application/json"}
    )
    assert client.post("/session", json={"name": name, "password": PASSWORD}).is_success
    return client


def label(client, number, *heard, unsure=()):
    offered = client.get("/classes").json()["classes"][-1]["number"]
    labels = {"heard": heard, "unsure": unsure, "offered": offered}
    assert client.put(f"/clips/{number}/labels", json=labels).is_success


def files(hub):
    return list(hub.folder.glob("sealed-clips/*"))


def numbers(hub):
    return [number for (number,) in hub.database.rows("SELECT number FROM clips ORDER BY 1")]


def test_a_clip_is_kept_once_and_encrypted_and_a_bad_one_is_set_aside(hub):
    topic, payload = clip(hub, 1)
    Keyring(hub.folder).present(rotate=True)
    feed(hub, (topic, payload), (topic, payload), (topic, payload[:-1]), ("geoat/pole-18/clips", payload))
    feed(hub, clip(hub, 2), retained=True)
    assert [file.read_bytes() for file in files(hub)] == [payload] and numbers(hub) == [1]
    assert hub.database.value("SELECT count(*) FROM set_aside WHERE reason LIKE '%damaged%'") == 2
    assert [b"" in tuple(row) for row in hub.database.rows("SELECT * FROM set_aside")] == [True, True]


def test_listening_takes_the_right_and_is_logged(hub, tmp_path):
    feed(hub, clip(hub, 1))
    nameless = TestClient(make_app(hub), "http://127.0.0.1/api/v1")
    assert nameless.get("/clips/1/sound").status_code == 403
    admin = signed_in(hub, "root", ("view", "admin"))
    for method, path in [("GET", "/1/sound"), ("POST", "/next"), ("PUT", "/1/labels"), ("DELETE", "/1")]:
        assert admin.request(method, f"/clips{path}", json={}).status_code == 403
    ada = signed_in(hub)
    assert ada.get("/clips/1/sound").content.startswith(b"OggS")
    assert {ada.get(f"/clips/{bad}/sound").status_code for bad in ("2", "x", "9" * 30)} == {404}
    assert ada.post("/accuracy/order", json={"thresholds": {"Dog": 0.2}}).status_code == 403
    (line,) = Hub(tmp_path).run("clips", "log").stdout.splitlines()
    assert line.split()[1:] == ["listened", "clip", "1", "of", "pole-17", "by", "ada"]


def test_guesses_at_random_clips_stay_in_the_hub_and_two_labellers_get_different_clips(hub):
    feed(hub, clip(hub, 1, "unsure", about="Dog"), clip(hub, 2, "alert", about="barking"), clip(hub, 2))
    ada, bo = signed_in(hub), signed_in(hub, "bo")
    drawn = ada.post("/clips/next", json={"show": "random"})
    assert drawn.json()["clip"]["number"] == 2 and "Dog" not in drawn.text and "barking" not in drawn.text
    assert bo.post("/clips/next", json={}).json()["clip"]["guesses"] == SCORES
    assert bo.post("/clips/next", json={"without": [1]}).json() == {"clip": None}


def test_unlabelled_clips_go_after_30_days_and_deleted_ones_stay_away(hub):
    feed(hub, *(clip(hub, number) for number in range(3)))
    ada = signed_in(hub)
    label(ada, 1)
    assert ada.delete("/clips/3").is_success and ada.get("/clips/3/sound").status_code == 404
    store.expire(hub)
    assert numbers(hub) == [1, 2, 3]
    store.expire(hub, time.time() + 29 * DAY_S)
    feed(hub, clip(hub, 2))
    assert numbers(hub) == [1, 2] and len(files(hub)) == 2
    store.expire(hub, time.time() + 30 * DAY_S)
    (orphan := files(hub)[0].with_name("orphan.clip")).touch()
    for file in (orphan, *files(hub)):
        os.utime(file, (0, 0))
    store.remove_orphans(hub)
    assert numbers(hub) == [1] and len(files(hub)) == 1 and ada.get("/clips/1/sound").is_success


def test_erasing_a_node_leaves_nothing_of_its_clips(hub):
    feed(hub, clip(hub, 1, node="by-the-school"), clip(hub, 2, node="by-the-school"), clip(hub, 3))
    ada = signed_in(hub)
    label(ada, 1, "Dog")
    ada.delete("/clips/2")
    store.expire(hub, time.time() + DAY_S)
    upkeep.erase(hub, "by-the-school")
    assert numbers(hub) == [3] and len(files(hub)) == 1
    assert hub.database.value("SELECT count(*) FROM clip_log WHERE user = 'ada'") == 2
    left = subprocess.run(["grep", "-rl", "by-the-school", hub.folder])  # reading here would drop its locks
    assert left.returncode == 1


def test_a_model_counts_as_replaced_once_no_nodes_latest_clip_is_its_own(hub):
    feed(hub, clip(hub, 1), clip(hub, 2, node="bus-1"), clip(hub, 3, model="adapted"))
    label(ada := signed_in(hub), 1, "Dog")
    assert ada.get("/accuracy").json()["replaced"] is False
    feed(hub, clip(hub, 4, node="bus-1", model="adapted"))
    assert ada.get("/accuracy").json()["replaced"] is True


def test_the_data_set_has_sites_origins_and_no_label_that_nobody_listened_for(hub, tmp_path):
    stop, depot = (Position(lat=lat, lon=25, source="gps") for lat in (60.1, 60.2))
    feed(
        hub,
        clip(hub, 1),
        clip(hub, 2, "alert", "bus-1", position=stop),
        clip(hub, 3, node="bus-1", position=depot),
    )
    feed(hub, clip(hub, 4, node="bus-1", position=depot, coarsen=1000), clip(hub, 5), clip(hub, 6))
    with pytest.raises(UsageError, match="no clip is labelled"):
        write_dataset(hub, tmp_path / "data", [], "me")
    ada = signed_in(hub)
    label(ada, 1, "Car", unsure=["Dog"])
    assert ada.post("/classes", json={"name": "a;b"}).status_code == 400
    names = [ada.post("/classes", json={"name": name}).json()["name"] for name in (" Gulls ", "GULLS")]
    assert names == ["Gulls", "Gulls"]
    for number, heard in {2: ["Gulls"], 3: [], 4: [], 5: []}.items():
        label(ada, number, *heard)
    assert "so it stays" in ada.delete("/classes/6").text
    ada.delete("/clips/5")
    assert write_dataset(hub, tmp_path / "data", [], "me") == {"random": 3, "chosen": 1}

    problems = []
    pole, bus, _, coarse = read_metadata(tmp_path / "data/metadata.json", None, problems)
    assert problems == [] and json.loads((tmp_path / "data/class_labels.json").read_text()) == [
        *SCORES,
        "Gulls",
    ]
    assert (pole.labels, pole.site) == ({"Car", "Road traffic"}, "pole-17")
    assert pole.unsure == {"Dog", "Gulls", "Speech"}
    assert (bus.labels, bus.unsure, bus.site, bus.position) == ({"Gulls"}, {"Speech"}, None, (60.1, 25))
    assert (coarse.site, coarse.position) == ("60.2,25.0", None)
    samples, rate = pole.read()
    assert rate == 16000 and samples.std() == pytest.approx(0.01 / 2**0.5, rel=0.05)
    assert hub.database.value("SELECT count(*) FROM clip_log WHERE deed = 'exported'") == 4
    with pytest.raises(UsageError, match="exists"):
        write_dataset(hub, tmp_path / "data", [], "me")


def test_the_data_set_never_teaches_that_a_screened_or_withheld_class_is_rare(hub, tmp_path):
    feed(hub, clip(hub, 1, scores={"Bell": 0.1}, screened=[]), clip(hub, 2), clip(hub, 3))
    ada = signed_in(hub)
    ada.post("/classes", json={"name": "Gulls"})
    for number, heard in {1: [], 2: [], 3: ["Speech"]}.items():
        label(ada, number, *heard)
    write_dataset(hub, tmp_path / "data", [], "me")
    unscreened, screened, leaked = read_metadata(tmp_path / "data/metadata.json", None, [])
    assert (unscreened.unsure, screened.unsure) == (set(), {"Speech", "Bell"})
    assert (leaked.labels, leaked.unsure) == ({"Speech"}, {"Bell"})


@pytest.mark.slow
def test_other_recorders_files_are_cut_timed_and_imported_once(hub, tmp_path):
    (card := tmp_path / "card").mkdir()
    sound = np.concatenate([tone(300, 10), np.zeros(160000), tone(900, 10)])
    soundfile.write(card / "20270102_081530.wav", sound, 16000)
    (card / "broken.wav").write_text("not sound")
    command = "clips", "import", card, "--node=moth-1", "--position=60.1,24.9", "--timezone=UTC"
    first = Hub(tmp_path).run(*command, check=False)
    assert_one_line_error(first, "broken.wav")
    assert "added 2 clips; 0 were there already, 1 silent" in first.stderr
    assert (
        "added 0 clips, drawn from 3 windows" in Hub(tmp_path).run(*command, "--most=2", check=False).stderr
    )
    notes = [store.note_of(row) for row in hub.database.rows("SELECT * FROM clips")]
    assert [(f"{note.start:%H:%M:%S}", note.position.lat) for note in notes] == [
        ("08:15:30", 60.1),
        ("08:15:50", 60.1),
    ]
    assert len(signed_in(hub).get("/classes").json()["classes"]) == 33


def test_accuracy_counts_only_random_clips_of_one_model_and_no_unsure_label(hub):
    dogs = [(0.9, True)] * 8 + [(0.9, False)] * 2 + [(0.1, True)] * 4
    feed(hub, clip(hub, 99, model="older"), clip(hub, 98, "unsure", scores={"Dog": 0.9}))
    feed(
        hub,
        clip(hub, 97, scores={"Dog": 0.9}),
        *(clip(hub, at, scores={"Dog": dog[0]}) for at, dog in enumerate(dogs)),
    )
    ada = signed_in(hub)
    label(ada, 1, "Dog")
    label(ada, 2, "Dog")
    label(ada, 3, "Speech", unsure=["Dog"])
    for number, (_, heard) in enumerate(dogs, 4):
        label(ada, number, *["Dog"] * heard)
    figures = ada.get("/accuracy").json()
    rows = {row["label"]: row for row in figures["classes"]}
    assert (rows["Dog"]["precision"], rows["Dog"]["recall"]) == (share(8, 10), share(8, 12))
    assert rows["Siren"]["recall"]["value"] is None and rows["Speech"]["screened"]
    assert figures["voices"] == share(1, 15) and [each["clips"] for each in figures["models"]] == [15, 1]
    assert ada.get("/accuracy", params={"node": "bus-*"}).json()["classes"] == []


@pytest.mark.parametrize(("hits", "total"), [(0, 10), (8, 10), (37, 120), (50, 50)])
def test_intervals_are_wilsons(hits, total):
    expected = binomtest(hits, total).proportion_ci(method="wilson")
    assert (share(hits, total)["low"], share(hits, total)["high"]) == pytest.approx(expected, abs=1e-4)


def test_a_threshold_is_suggested_for_a_shy_model_and_seldom_for_a_right_or_a_blind_one():
    chance, sites, found = np.random.default_rng(0), np.arange(200) % 7, {"shy": [], "right": [], "blind": []}
    for _ in range(30):
        truth = chance.random(200) < 0.3
        logits = chance.normal(np.where(truth, 1.5, -1.5))
        for kind, given in {
            "shy": logits - 2,
            "right": logits - 0.2,
            "blind": chance.normal(-2, 1, 200),
        }.items():
            found[kind] += filter(None, [suggestion(1 / (1 + np.exp(-given)), truth, sites, 0.5)])
    assert len(found["shy"]) == 30 and all(0.05 < each["threshold"] < 0.3 for each in found["shy"])
    assert len(found["right"]) <= 3 and len(found["blind"]) <= 3
