import csv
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
from geoat_edge.position.track_files import TrackPoint, read_points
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
    ],
    ids=range(14),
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
    ],
    ids=range(10),
)
def test_nmea_as_receivers_and_loggers_write_it(read, content):
    assert at(read(content), 5) == HALFWAY


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "neither GPX nor"),
        ("time,lat,lon\n", "neither GPX nor"),
        ("<gpx><trk></gpx>", "not valid GPX"),
        ("<gpx/>", "no track points"),
        (GPX.replace("time>", "when>"), "none of its track points has a time"),
        (GPX.replace("-33.401", "-133.401"), "track point 2: lat='-133.401'"),
        (GPX.replace("-33.401", "nan"), "track point 2"),
        (GPX.replace("2026-01-31T", "01/02/2026 "), "track point 1: '01/02/2026 23:59:55Z' is not a time"),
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
