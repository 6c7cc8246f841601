import csv
import gzip
import logging
import os
from datetime import datetime, timedelta, timezone

import gpxpy
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.core.errors import InputError
from geoat_edge.maps.grid import distance_m
from geoat_edge.position import track_files
from geoat_edge.position.track import Track, read_track
from geoat_edge.position.track_files import read_points
from geoat_edge.position.track_points import TrackPoint
from tests.support.gpsd import nmea_fix, sentence
from tests.support.processes import edge, json_lines
from tests.support.shared import shared
from tests.support.tiny_bundle import LOW_HZ, tone

START = datetime(2026, 1, 31, 23, 59, 55, tzinfo=timezone.utc)
GPX = """<?xml version="1.0" encoding="UTF-8"?>
<gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1"><metadata><time>2030-01-01T00:00:00Z</time></metadata>
<wpt lat="1" lon="1"><time>2026-02-01T00:00:00Z</time></wpt><trk><name>Töölö</name><trkseg>
<trkpt lat="-33.4" lon="-70.6"><time>2026-01-31T23:59:55Z</time></trkpt>
<trkpt lat="-33.401" lon="-70.602"><time>2026-02-01T00:00:05Z</time></trkpt>
</trkseg></trk></gpx>
"""
NMEA = nmea_fix(-33.4, -70.6, START) + nmea_fix(-33.401, -70.602, START + timedelta(seconds=10))
ASTRAY = '<trkpt lat="-3.4" lon="-70.6"><time>2026-02-01T00:00:00Z</time></trkpt>'
HALFWAY = -33.4005, -70.601


def at(track, seconds):
    position = track.position(START + timedelta(seconds=seconds))
    return position and (position.lat, position.lon)


def track_of(*points):
    """From (seconds, lat, lon, segment)."""
    return Track(TrackPoint(START.timestamp() + seconds, *rest) for seconds, *rest in points)


@pytest.fixture
def read(tmp_path):
    def read_text(content, name="track"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_track(tmp_path / name)

    return read_text


def expected(folder, name):
    with shared(f"fixtures/{folder}/EXPECTED.tsv").open() as file:
        (row,) = [row for row in csv.DictReader(file, delimiter="\t") if row["file"] == name]
    return row


@pytest.mark.parametrize(
    "content",
    [
        GPX,
        GPX.encode("utf-8-sig"),
        GPX.replace("UTF-8", "UTF-16").encode("utf-16"),
        GPX.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
        GPX.replace("\n", "\r\n"),
        GPX.replace("GPX/1/1", "GPX/1/0"),
        GPX.replace(' xmlns="http://www.topografix.com/GPX/1/1"', ""),
        GPX.replace("T00:00:05Z", "T02:00:05.000+02:00"),
        GPX.replace("Z<", "<"),
        GPX.replace("-33.4", "-33,4"),
        GPX.replace("<trkseg>", '<trkseg><trkpt lat="5" lon="5"/>'),
        GPX.replace("</trkseg>", '<trkpt lat="0" lon="0"><time>2026-02-01T00:00:00Z</time></trkpt></trkseg>'),
        GPX[: GPX.index("</trkseg>")] + '<trkpt lat="-33',
        "\n" + GPX,
        GPX.encode("utf-16-le"),
        GPX.encode("utf-16-be"),
        GPX.encode("utf-32"),
        GPX.encode("utf-32-le"),
        GPX.encode("utf-16")[:-3],
        GPX.encode("cp1252"),
        gzip.compress(GPX.encode()),
        gzip.compress(GPX.encode("utf-16"))[:-8],
        GPX.replace("</time></trkpt>", "</time><extensions><gpxtpx:hr>90</gpxtpx:hr></extensions></trkpt>"),
        GPX.replace(
            "</trkpt>\n<trkpt", "</trkpt></trkseg></trk></gpx>\n" + GPX[:110] + "<trk><trkseg><trkpt"
        ),
        GPX.replace("</trkpt>\n<trkpt", "</trkpt>\0\0</a></b></c></gpx><trkpt"),
        GPX.replace("</trkpt>\n<trkpt", f"</trkpt><!-- {ASTRAY} --><trkpt"),
        GPX.replace("</trkpt>\n<trkpt", f"</trkpt>{ASTRAY}<trkpt"),
        GPX.replace("</trkpt>\n<trkpt", f"</trkpt>{ASTRAY.replace('Z</time', '|xx>1</speed')}<trkpt"),
        GPX.replace("Töölö", "Bus & tram <3"),
        GPX.replace("<trk", "<g:trk").replace("</trk", "</g:trk").replace("<time", "<g:time"),
        GPX + ASTRAY[: ASTRAY.index(":00Z")],
        GPX + "\0" * 3_000_000,
    ],
    ids=range(32),
)
def test_gpx_as_programs_and_power_cuts_leave_it(read, content):
    assert at(read(content, "a.GPX"), 5) == HALFWAY


@pytest.mark.parametrize(
    "content",
    [
        NMEA,
        NMEA.encode("utf-8-sig"),
        NMEA.replace("\r\n", "\r"),
        NMEA.replace("$", "1769903995 $"),
        b"\xb5\x62\x01\x07\0\xff" + NMEA.encode() + b"$GPRMC,000000.00,A,33",
        "# " + nmea_fix(1, 1, START).split()[1] + "\n" + NMEA,
        NMEA + nmea_fix(2, 2, START + timedelta(seconds=5)).replace(",N,", ",S,"),
        NMEA + nmea_fix(2, 2, START + timedelta(seconds=5), valid=False),
        NMEA + nmea_fix(0, 0, START + timedelta(seconds=5)),
        sentence("GPZDA,235950.00,31,01,2026,00,00") + "\n".join(NMEA.split()[::2]),
        "\n".join(NMEA.split()[::2]) + "\n" + sentence("GPZDA,000005.00,01,02,2026,00,00"),
        NMEA.split()[0] + "\n" + nmea_fix(-33.401, -70.602, START + timedelta(seconds=10)),
        sentence("GPZDA,080000.00,30,01,2026,00,00") + "\n".join([NMEA.split()[0], *NMEA.split()[2:]]),
        sentence("GPZDA,235950.00,31,01,2026,00,00")
        + sentence("GNGNS,235955,3324.000,S,07036.000,W,AN,12,0.8,10.0,0.0,,")
        + sentence("GNGNS,000000,0100.000,S,00100.000,W,NN,00,,,,,")
        + sentence("GNGLL,3324.060,S,07036.120,W,000005,A,A"),
        NMEA.encode("utf-16"),
        NMEA.encode("utf-16-be"),
        gzip.compress(NMEA.encode()),
        NMEA.replace("\r\n", ""),
        bytes(100_001) + NMEA.encode(),
        bytes(512) + NMEA.encode(),
        "".join(
            nmea_fix(lat, lon, START - timedelta(weeks=1024, seconds=-seconds))
            for lat, lon, seconds in [(-33.4, -70.6, 0), (-33.401, -70.602, 10)]
        ),
    ],
    ids=range(21),
)
def test_nmea_as_receivers_and_loggers_write_it(read, content):
    assert at(read(content), 5) == HALFWAY


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("time,lat,lon\n", "neither GPX nor"),
        ("<gpx><trk></gpx>", "no track points"),
        ("<gpx/>", "no track points"),
        (GPX.replace("time>", "when>"), "none of its track points has a time"),
        (ASTRAY.replace("-3.4", "-133.4"), "point 1: lat='-133.4'"),
        (ASTRAY.replace("-3.4", "nan"), "point 1"),
        (ASTRAY.replace("2026-02-01T", "01/02/2026 "), "point 1: '01/02/2026 00:00:00Z' is not a time"),
        (NMEA.split()[0], "no date"),
        (nmea_fix(1, 1, START, valid=False), "never had a fix"),
    ],
    ids=range(10),
)
def test_a_track_that_cannot_be_used_names_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_a_missing_or_huge_track_is_refused(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="No such file"):
        read_track(tmp_path / "absent.gpx")
    monkeypatch.setattr(track_files, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="split it"):
        read(GPX)


def test_there_is_no_position_beyond_the_ends():
    track = track_of((0, 60, 25, 0), (10, 60.001, 25, 0))
    assert [at(track, seconds) for seconds in (-6, -4, 14, 16)] == [None, (60, 25), (60.001, 25), None]


@pytest.mark.parametrize(
    ("gap_s", "north", "segment", "is_bridged"),
    [
        (300, 0.01, 0, True),
        (400, 0.01, 0, False),
        (3000, 0.0001, 0, True),
        (4000, 0.0001, 0, False),
        (30, 0.001, 1, True),
        (60, 0.001, 1, False),
        (20, 0.1, 0, False),
    ],
)
def test_only_a_plausible_gap_is_bridged(gap_s, north, segment, is_bridged):
    track = track_of((0, 60, 25, 0), (gap_s, 60 + north, 25, segment))
    assert at(track, gap_s / 2) == (pytest.approx((60 + north / 2, 25)) if is_bridged else None)


@given(st.floats(-80, 80), st.sampled_from([-180, -0.001, 25, 179.999]), st.floats(0, 20))
def test_a_steady_drive_is_interpolated_even_across_the_antimeridian(lat, lon, seconds):
    track = track_of((20, lat, (lon + 180.002) % 360 - 180, 0), (0, lat, lon, 0))
    assert distance_m(at(track, seconds), (lat, lon + seconds / 10_000)) < 0.05


@pytest.mark.parametrize("name", ["around-visnjan-with-car", "cerknicko-jezero", "korita-zbevnica"])
def test_a_real_gpx_file_gives_every_timed_point_that_gpxpy_finds(name):
    row, path = expected("gpx", f"{name}.gpx"), shared(f"fixtures/gpx/{name}.gpx")
    track = read_track(path)
    points = [point for point in gpxpy.parse(path.read_text()).walk(only_points=True) if point.time]
    assert len(track) == len(points) == int(row["points_with_time"])
    assert [f"{time:%FT%TZ}" for time in (track.start, track.end)] == [row["first_time"], row["last_time"]]
    for point in points:
        position = track.position(point.time)
        assert (position.lat, position.lon) == pytest.approx((point.latitude, point.longitude), abs=1e-7)


@pytest.mark.parametrize(
    ("name", "day"),
    [
        ("april6_2019", "2019-04-07"),
        ("bt451", "2009-12-09"),
        ("garmin-10x", "2010-07-18"),
        ("haicom-305N", "2007-04-08"),
        ("motorola-t805", "2007-12-18"),
        ("quectel-eg25-g", "2022-09-11"),
        ("ublox-zed-f9p-nmea", "2019-04-12"),
    ],
)
def test_a_real_nmea_log_starts_and_ends_where_gpsd_says(name, day):
    row, path = expected("nmea", f"{name}.log"), shared(f"fixtures/nmea/{name}.log")
    track, points = read_track(path), list(read_points(path))
    assert f"{track.start:%F}" == f"{track.end:%F}" == day
    for end, point in (("first", points[0]), ("last", points[-1])):
        position = track.position(datetime.fromtimestamp(point.time, timezone.utc))
        wanted = float(row[f"{end}_lat"]), float(row[f"{end}_lon"])
        assert distance_m((position.lat, position.lon), wanted) < 15


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "name", "first_fix"),
    [
        ("gpx", "around-visnjan-with-car.gpx", "2020-12-18T06:15:50Z"),
        ("nmea", "ublox-zed-f9p-nmea.log", "2019-04-12T00:39:56Z"),
    ],
)
def test_replay_follows_a_real_track(tmp_path, tiny_model, folder, name, first_fix):
    soundfile.write(tmp_path / "a.wav", tone(LOW_HZ, 2, 16000), 16000)
    flags = "--track", shared(f"fixtures/{folder}/{name}"), "--start", first_fix, "--model", tiny_model
    (record,) = json_lines(edge("replay", tmp_path / "a.wav", *flags))
    row, position = expected(folder, name), record["position"]
    assert position["source"] == "track"
    assert (
        distance_m((position["lat"], position["lon"]), (float(row["first_lat"]), float(row["first_lon"])))
        < 15
    )


def test_a_real_cold_start_has_no_position():
    with pytest.raises(InputError, match="never had a fix"):
        read_track(shared("fixtures/nmea/skytraq.log"))


def drive(count, extra=""):
    """A point a second, at 11.1 m/s northwards."""
    times = (START + timedelta(seconds=second) for second in range(count))
    return [
        f'<trkpt lat="{45 + number / 1e4:.4f}" lon="-30"><time>{time:%FT%TZ}</time>{extra}</trkpt>\n'
        for number, time in enumerate(times)
    ]


def test_a_garbled_point_is_named_and_costs_no_other(read, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("geoat_edge"), "propagate", True)
    points = drive(3000)
    points[1500] = points[1500].replace("45.15", "145.15")
    assert len(read("<gpx><trk><trkseg>" + "".join(points))) == 2999
    assert "left out 1 of 3000 points as garbled; point 1501: lat='145.1500'" in caplog.text


@given(st.integers(0, 19), st.integers(0, 70), st.integers(0, 70), st.binary(max_size=40))
def test_damage_within_one_gpx_point_leaves_the_others(tmp_path_factory, number, start, size, junk):
    points = [point.encode() for point in drive(20)]
    points[number] = points[number][:start] + junk + points[number][start + size :]
    path = tmp_path_factory.getbasetemp() / "damaged.gpx"
    path.write_bytes(b"<gpx><trk><trkseg>" + b"".join(points) + b"</trkseg></trk></gpx>")
    track = read_track(path)
    assert all(at(track, n) == pytest.approx((45 + n / 1e4, -30)) for n in range(20) if n != number)


@given(st.lists(st.binary(max_size=300), min_size=5, max_size=5))
def test_binary_messages_between_sentences_change_nothing(tmp_path_factory, junk):
    lines = [b"\n" + line.encode() + b"\n" for line in NMEA.split()]
    path = tmp_path_factory.getbasetemp() / "mixed.log"
    path.write_bytes(b"\0" + b"".join(map(bytes.__add__, junk, [*lines, b""])))
    assert at(read_track(path), 5) == HALFWAY


def test_entities_are_not_expanded(read, tmp_path):
    (tmp_path / "time.txt").write_text("2026-02-01T00:00:00Z")
    declaration = f'<!DOCTYPE gpx [<!ENTITY t SYSTEM "{(tmp_path / "time.txt").as_uri()}">]>'
    with pytest.raises(InputError, match="none of its track points has a time"):
        read(declaration + "<gpx>" + ASTRAY.replace("2026-02-01T00:00:00Z", "&t;") + "</gpx>")


def test_a_huge_file_without_a_line_is_refused_unread(tmp_path, monkeypatch):
    (path := tmp_path / "a.nmea").touch()
    os.truncate(path, 1_500_000_000)
    with pytest.raises(InputError, match="neither GPX nor"):
        read_track(path)
    path.write_bytes(gzip.compress(NMEA.encode() + bytes(10**6)))
    monkeypatch.setattr(track_files, "MAX_BYTES", 10**5)
    with pytest.raises(InputError, match="split it"):
        read_track(path)


def test_a_waypoint_places_the_whole_recording_that_it_names_or_was_marked_in(read):
    marks = [(45, "0:/DATA/a.flac", 0), (45.01, "0:/DATA/b.flac", 120), (46, "bench", 7200)]
    track = read(
        "".join(
            f'<wpt lat="{lat}" lon="-30"><name>{name}</name>'
            f"<time>{START + timedelta(seconds=seconds):%FT%TZ}</time></wpt>"
            for lat, name, seconds in marks
        )
    )
    assert track.position_in("card/a.flac", START, 120, 115).lat == 45
    assert track.position_in("c.wav", START + timedelta(seconds=7230), 600, 595).lat == 46
    assert track.position_in("d.wav", START + timedelta(seconds=3600), 600, 5) is None


def test_speed_is_the_receivers_or_else_that_between_points_and_a_pole_has_none(read):
    def speed(content):
        return read(content).position(START + timedelta(seconds=5)).speed_m_s

    assert speed("".join(drive(20))) == 11.1
    assert speed("".join(drive(20, "<speed>9.26</speed>"))) == 9.3
    assert speed("".join(drive(20, "<speed>0</speed>"))) == 0
    assert speed("".join(drive(8, "<speed>0.1</speed>"))) is None
    assert speed(sentence("GPRMC,000000,A,4500.0,N,03000.0,W,10.0,90.0,010226,,,A")) == 5.1
