"""Reading and checking data sets, through `prepare` where a user would."""

import json
import os

import numpy as np
import pytest
import soundfile

from geoat_edge.core.labels import COARSE_GROUPS, LABELS
from geoat_edge.model.context import PairTable
from geoat_train.data.atbench import pair_of, poi_text
from geoat_train.data.clips import UNSURE, targets_of
from geoat_train.data.labels import coarsened
from geoat_train.data.loading import load_dataset
from geoat_train.settings import DataSettings
from geoat_train.text import bert_rows, pair_text
from tests.support.processes import assert_one_line_error, edge
from tests.support.shared import REPOSITORY, shared

TOWN = REPOSITORY / "examples/town.osm"
CLEAN = "file,labels,latitude,longitude,site\na.wav,Tram;Café chatter,45.001,-29.999,Quay\nb.wav,Tram,,,\n"


def write_sound(path, seconds=1, seed=0):
    soundfile.write(path, np.random.default_rng(seed).normal(0, 0.1, round(8000 * seconds)), 8000)


@pytest.fixture
def sheet(tmp_path):
    for seed, name in enumerate("abcd"):
        write_sound(tmp_path / f"{name}.wav", seed=seed)

    def write(text, encoding="utf-8"):
        (tmp_path / "clips.csv").write_bytes(text.encode(encoding))
        return tmp_path / "clips.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("chatter", "chatter\0"),
        "Survey 2026\n\n" + CLEAN + ",,,,\n\n",
        "File name;Label;Lat;Lon;Site;Notes\n"
        'a.wav;"Tram, Café chatter";45,001;-29,999;Quay;wet\nb.wav;tram \n',
        ",file,labels,lat,lon,site\n0,a.wav,\"['Tram', 'Café chatter']\",45.001,-29.999,Quay\n"
        "1,b.wav,['Tram'],,,\n",
        '"file","labels","unsure","lat","lon","site"\n'
        '"a.wav","Tram\nCafé chatter",[],45.001,-29.999,"Quay"\n"b.wav","Tram",NA,NA,NA,NA\n',
        "site\tlabels\tfile\tlat\tlng\n"
        "Quay\tCafe\u0301 chatter|Tram\t./a.wav\t45.001\t\u221229.999\n\tTram\tb.wav",
    ],
)
def test_a_sheet_as_people_save_it_reads_as_the_clean_one(sheet, text):
    clean = load_dataset(sheet(CLEAN))
    assert clean.labels == ["Café chatter", "Tram"] and clean.clips[0].position == (45.001, -29.999)
    assert load_dataset(sheet(text)) == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header row"),
        ("file,labels\n", "no labelled clips"),
        ("file,labels\na.wav,Tram,Car\n", "line 2: it has more cells"),
        ("file;labels;unsure\na.wav;Tram;Car;\nb.wav;Car;\n", "line 2: it has more cells"),
        ('file,labels,notes\na.wav,Tram,"wet\nb.wav,Car,\n', "line 2: a cell opens a double quote"),
        ('file,labels,notes\na.wav,Tram,"wet\nb.wav,Car,"dry"\n', "line 2: a cell opens a double quote"),
        ("file,labels,lat,lon\na.wav,Tram,45,\n", "both latitude and longitude"),
        ("file,labels,lat,lon\na.wav,Tram,95,1\n", "line 2: latitude"),
        ("file,labels,lat,lon\na.wav,Tram,nan,1\n", "line 2: latitude"),
        ("file,labels\na.wav,Tram\na.wav,Car\n", "a.wav is listed 2 times"),
        ("file,labels,offset_s\na.wav,Tram,5\n", "not a multiple of 10"),
        ("file,labels,offset_s\na.wav,Tram,10\n", "ends before 10 s"),
    ],
)
def test_a_bad_sheet_names_its_cause(train, sheet, tmp_path, text, cause):
    assert_one_line_error(train("prepare", sheet(text), "--out", tmp_path / "out", fails=True), cause)
    assert not (tmp_path / "out").exists()


def test_columns_that_are_not_read_are_named(train, sheet, tmp_path):
    clips = sheet("file,labels,Label 2,Site name\na.wav,Tram,Car,Quay\n")
    assert "column(s) label_2, site_name" in train("prepare", clips, "--out", tmp_path / "out").stderr


def test_another_encoding_is_not_guessed(train, sheet, tmp_path):
    assert_one_line_error(
        train("prepare", sheet(CLEAN, "cp1252"), "--out", tmp_path / "o", fails=True), "UTF-8"
    )


def test_every_problem_is_listed_before_training(train, sheet, tmp_path):
    (tmp_path / "b.wav").write_text("not sound")
    os.truncate(tmp_path / "c.wav", 5000)
    write_sound(tmp_path / "d.wav", seconds=30)
    write_sound(tmp_path / "e.flac", seconds=10)
    os.truncate(tmp_path / "e.flac", 60_000)
    rows = "a.wav,Trams\nb.wav,Car\nc.wav,Car\nd.wav,Car\ne.flac,Car\ngone.wav,Yeti\n"
    result = train(
        "fit", sheet("file,labels\n" + rows), "--labels", "Tram,Car", "--out", tmp_path / "run", fails=True
    )
    assert_one_line_error(result, "7 problems")
    for text in (
        "did you mean 'Tram'",
        "'Yeti'",
        "b.wav: not a",
        "c.wav",
        "lasts 30 s",
        "e.flac",
        "gone.wav",
    ):
        assert text in result.stderr
    assert not (tmp_path / "run").exists()


def test_a_likely_slip_in_a_label_is_pointed_out(train, sheet, tmp_path):
    clips = sheet("file,labels\na.wav,Siren\nb.wav,Siren\nc.wav,Siren\nd.wav,Sirens\n")
    assert "'Sirens'; did you mean 'Siren'?" in train("prepare", clips, "--out", tmp_path / "out").stderr


def test_offsets_choose_windows_of_a_long_file(sheet, tmp_path):
    write_sound(tmp_path / "a.wav", seconds=25)
    data = load_dataset(sheet("file,labels,offset_s\na.wav,Tram,0\na.wav,Car,20\n"))
    assert np.array_equal(
        data.clips[1].read()[0], soundfile.read(tmp_path / "a.wav", dtype="float32")[0][160_000:]
    )


def test_unsure_labels_survive_the_coarse_task(sheet):
    data = load_dataset(sheet("file,labels,unsure\na.wav,Tram,Car;Speech\nb.wav,Car;Speech,Wind\n"))
    assert data.labels == ["Speech", "Car", "Tram"]
    assert targets_of(data.clips, data.labels).tolist() == [[UNSURE, UNSURE, 1], [1, 1, 0]]
    coarse = coarsened(data)
    assert coarse.labels == list(COARSE_GROUPS)
    assert targets_of(coarse.clips, coarse.labels).tolist() == [[0, UNSURE, 1], [0, 1, 1]]


def test_prepare_finds_the_tags_that_a_node_would(train, sheet, tmp_path):
    clips = sheet(CLEAN + "c.wav,Tram,10,10,\n")
    assert "give --map" in train("prepare", clips, "--out", tmp_path / "out", fails=True).stderr
    command = ("prepare", clips, "--map", TOWN, "--side", 300, "--out", tmp_path / "out")
    assert "no tags for 1 of 2 position(s), such as 10.0,10.0" in train(*command).stderr
    data = load_dataset(tmp_path / "out")
    node = edge("context", "--position", "45.001,-29.999", "--map", TOWN, "--side", 300).stdout.split()
    assert node and [sorted(clip.pairs) for clip in data.clips] == [node, [], []]
    assert data.square.side_m == 300 and data.square.enclosing and data.clips[0].site == "Quay"
    assert_one_line_error(train(*command, fails=True), "exists")


def test_a_prepared_side_is_kept_and_another_needs_the_map(train, sheet, tmp_path):
    train("prepare", sheet(CLEAN), "--map", TOWN, "--side", 300, "--out", tmp_path / "data")
    train("prepare", tmp_path / "data", "--map", TOWN, "--out", tmp_path / "again")
    assert load_dataset(tmp_path / "again").square.side_m == 300
    result = train("fit", tmp_path / "data", "--side", 500, "--out", tmp_path / "run", fails=True)
    assert_one_line_error(result, "--side 500 needs --map", 2)


def test_a_prepared_set_s_clips_are_found_after_a_move(train, tmp_path):
    for seed, day in enumerate(("monday", "friday")):
        (tmp_path / "sounds" / day).mkdir(parents=True)
        write_sound(tmp_path / "sounds" / day / "a.wav", seed=seed)
    (tmp_path / "clips.csv").write_text("file,labels\nsounds/monday/a.wav,Tram\nsounds/friday/a.wav,Car\n")
    train("prepare", tmp_path / "clips.csv", "--out", tmp_path / "data")
    before = load_dataset(tmp_path / "data").clips
    (tmp_path / "sounds").rename(tmp_path / "moved")
    after = load_dataset(tmp_path / "data", DataSettings(audio_dir=tmp_path / "moved")).clips
    assert [clip.digest for clip in after] == [clip.digest for clip in before]


def test_swapped_coordinates_are_an_error(train, sheet, tmp_path):
    clips = sheet("file,labels,lat,lon\na.wav,Tram,-29.999,45.001\n")
    assert_one_line_error(
        train("prepare", clips, "--map", TOWN, "--out", tmp_path / "o", fails=True), "swapped"
    )


def test_geo_atbench_s_spellings_are_one_label(sheet, tmp_path):
    texts = ['"Natural": "Beach"', "natural=Beach"]
    entries = [{"id": "a", "poi_texts": texts, "segments": [{"label": "Insects (Flying)"}] * 2}]
    (tmp_path / "metadata.json").write_text(json.dumps(entries))
    data = load_dataset(tmp_path, DataSettings(labels=LABELS))
    assert (data.clips[0].labels, data.clips[0].pairs) == ({"Insects"}, {"natural=beach"})
    assert not data.square.enclosing
    assert pair_text("natural=beach") == '"natural"  "beach"'


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("“Natural”: “Beach”", "natural  beach"),
        ('"Shop": "The “Best” one"', '"shop"  "the best one"'),
        ('"Highway": "A1\N{EN DASH}A2: north"', '"highway"  "a1 a2  north"'),
    ],
)
def test_bert_reads_a_text_as_the_authors_clean_it(written, read):
    pair = pair_of(written)
    assert pair_text(pair) == read
    assert pair.split("=")[0].isalpha() and pair_of(poi_text(pair)) == pair


def test_an_entry_without_segments_is_left_out_and_one_with_none_is_silent(sheet, train, tmp_path):
    entries = [{"id": "a", "segments": [{"label": "Tram"}]}, {"id": "b", "segments": []}, {"id": "no audio"}]
    (tmp_path / "metadata.json").write_text(json.dumps(entries))
    result = train("prepare", tmp_path, "--out", tmp_path / "prepared")
    assert "2 clips" in result.stdout and "leaving out 1 of 3 entries" in result.stderr


def test_the_gsc_vector_is_the_authors(root):
    example = shared("paper/example")
    (clip,) = load_dataset(example / "example.json").clips
    pairs = sorted(clip.pairs)
    table = PairTable(pairs, bert_rows(pairs, cache_dir=root / "cache"), np.zeros(768), "mean")
    assert np.abs(table.vector(clip.pairs) - np.load(example / "example_gsc.npy").ravel()).max() < 1e-4
