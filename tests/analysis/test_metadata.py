import os
import struct
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.audio import metadata
from geoat_edge.audio.metadata import NEEDS_EXPANDING
from geoat_edge.audio.names import AMBIGUOUS
from geoat_edge.audio.recording import Recording
from geoat_edge.audio.repair import RepairedFile
from geoat_edge.audio.riff import inspect_wav
from geoat_edge.audio.sound_files import describe
from geoat_edge.audio.times import NEEDS_ZONE
from tests.support.media import write_media
from tests.support.shared import shared

HELSINKI = ZoneInfo("Europe/Helsinki")
SAMPLES = np.random.default_rng(0).integers(-9000, 9000, 16000, np.int16)


def read_origin(path, zone):
    return metadata.read_origin(describe(path), zone)


def chunk(name, body, pad=True):
    return name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2 * pad)


def wav_bytes(before=b"", after=b""):
    layout = chunk(b"fmt ", struct.pack("<HHIIHH", 1, 1, 8000, 16000, 2, 16))
    return chunk(b"RIFF", b"WAVE" + layout + before + chunk(b"data", SAMPLES.tobytes()) + after)


def comment(text):
    return chunk(b"LIST", b"INFO" + chunk(b"ICMT", text.encode() + bytes(5)))


def guano(*lines, end="\n"):
    return chunk(b"guan", end.join(["GUANO|Version: 1.0", *lines]).encode())


def bext(stamp):
    return chunk(b"bext", bytes(320) + stamp.encode() + bytes(264))


def utc(text):
    return datetime.fromisoformat(text + "+00:00")


@pytest.fixture
def origin(tmp_path):
    def read(before=b"", after=b"", name="clip.wav", zone=None):
        (tmp_path / name).write_bytes(wav_bytes(before, after))
        return read_origin(tmp_path / name, zone)

    return read


@pytest.mark.parametrize(
    ("zone", "start"),
    [("", "12:00"), ("+1", "11:00"), ("-10", "22:00"), ("+5:45", "06:15"), ("-0:30", "12:30")],
)
def test_an_audiomoth_comment_gives_day_first_time_in_its_own_zone(origin, zone, start):
    text = f"Recorded at 12:00:00 03/09/2024 (UTC{zone}) by AudioMoth 24E1 at medium gain."
    assert origin(comment(text), zone=HELSINKI).start == utc(f"2024-09-03T{start}")


@pytest.mark.parametrize(
    "stamp",
    [
        "2024-01-31T03:45:00Z",
        "2024-01-31T05:45:00+02:00",
        "2024-01-30 22:45:00-5:00",
        "2024-01-31T05:45:00.000+0200",
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_guano_gives_time_and_place(origin, stamp, end):
    found = origin(after=guano(f"Timestamp: {stamp}", "Note: Töölö", "Loc Position: -33.9 151.2\0", end=end))
    assert (found.start, found.notes) == (utc("2024-01-31T03:45"), ())
    assert (found.position.lat, found.position.lon, found.position.source) == (-33.9, 151.2, "file")


@pytest.mark.parametrize(
    "text", ["60.1 24.9", "60.1, 24.9", "60.1,24.9", "60,1 24,9", "60.1\t+24.9", "60,1;24,9"]
)
def test_a_position_reads_the_same_however_it_was_typed(origin, text):
    position = origin(guano(f"Loc Position:{text}")).position
    assert (position.lat, position.lon) == (60.1, 24.9)


@pytest.mark.parametrize("text", ["160.1 24.9", "north", "60.1", "nan nan", "60,1,24,9"])
def test_a_bad_position_is_named_and_not_used(origin, text):
    found = origin(guano(f"Loc Position: {text}"))
    assert found.position is None and text in found.notes[0]


def test_zeros_are_no_position(origin):
    assert origin(guano("Loc Position: 0.0 0.0")).position is None


@pytest.mark.parametrize(
    "source",
    [
        {"before": bext("2024-01-3105:45:00")},
        {"before": bext("2024:01:3105.45.00")},
        {"before": guano("Timestamp: 2024-01-31T05:45:00")},
        {"before": comment("Recorded at 05:45:00 31/01/2024 by AudioMoth 24E1")},
        {"before": bext("0000-00-0000:00:00"), "name": "20240131_054500.WAV"},
        *({"name": name} for name in [
            "S4A09154_20240131_054500.wav", "SM3__0+1_20240131$054500.wav", "2024-01-31 05.45.00.wav",
            "2024-01-31-birdnet 2024-01-31_05-45-00.wav", "20240131054500.wav", "20240131T054500.wav",
            "20240131_054500-0001.wav", "20240131_054500_Zoo.wav", "20240131_054500Zoo.wav",
            "20240131_054500.001.wav",
        ]),
    ],
)  # fmt: skip
def test_a_time_without_a_zone_is_used_only_with_timezone(origin, source):
    unknown = origin(**source)
    assert (unknown.start, unknown.notes) == (None, (NEEDS_ZONE,))
    assert origin(**source, zone=HELSINKI).start.replace(microsecond=0) == utc("2024-01-31T03:45")


@pytest.mark.parametrize(
    "name", ["20240131T034500Z", "20240131_034500_UTC", "20240131_054500+0200", "20240130T224500-0500_site"]
)
def test_a_name_can_state_its_zone(origin, name):
    assert origin(name=f"{name}.wav").start == utc("2024-01-31T03:45")


@pytest.mark.parametrize("name", ["clip", "20240131", "120240131_054500", "1706672700"])
def test_other_names_give_no_time(origin, name):
    assert origin(name=f"{name}.wav", zone=HELSINKI).start is None


@pytest.mark.parametrize(
    ("name", "fate"), [("20241027_033000", "happens twice"), ("20240331_033000", "is skipped")]
)
def test_a_time_in_a_clock_change_is_named_and_not_guessed(origin, name, fate):
    found = origin(name=f"{name}.wav", zone=HELSINKI)
    assert found.start is None and f"03:30:00 {fate} in Europe/Helsinki" in found.notes[0]


def test_a_time_with_a_zone_wins_over_one_without(origin):
    chunks = guano("Timestamp: 2024-01-31T09:00:00") + comment("Recorded at 03:45:00 31/01/2024 (UTC) by")
    assert origin(chunks, name="20200101_000000.wav", zone=HELSINKI).start == utc("2024-01-31T03:45")


@pytest.mark.parametrize(
    "stamp", ["31/01/2024 05:45", "2024-13-31T05:45:00Z", "1970-01-01T00:00:07Z", "2024-01-31"]
)
def test_an_unusable_time_is_named_and_the_next_source_serves(origin, stamp):
    found = origin(guano(f"Timestamp: {stamp}"), name="20240131T034500Z.wav")
    assert found.start == utc("2024-01-31T03:45") and stamp in found.notes[0]


@pytest.mark.parametrize("pad", [True, False])
def test_chunks_after_an_odd_one_are_found_with_or_without_padding(origin, pad):
    assert origin(chunk(b"JUNK", b"odd", pad) + guano("Timestamp: 2024-01-31T03:45:00Z")).start


def test_a_comment_may_have_any_kind_of_space(origin):
    text = "Recorded at\N{NO-BREAK SPACE}03:45:00  31/01/2024\n(UTC) by"
    assert origin(comment(text)).start == utc("2024-01-31T03:45")


@pytest.mark.parametrize(("suffix", "seconds", "timed"), [("T", 11, False), ("T", 9, True), ("", 11, True)])
def test_a_triggered_audiomoth_file_is_timed_only_if_it_is_one_window(tmp_path, suffix, seconds, timed):
    path = tmp_path / f"20240131_054500{suffix}.WAV"
    soundfile.write(path, np.resize(SAMPLES, 8000 * seconds), 8000)
    found = read_origin(path, HELSINKI)
    assert (found.start, found.notes) == (
        (utc("2024-01-31T03:45"), ()) if timed else (None, (NEEDS_EXPANDING,))
    )


@pytest.mark.parametrize(
    "name", ["copy.flac", "copy.ogg", "copy.aiff", os.fsdecode(b"T\xf6\xf6l\xf6.flac")], ids=ascii
)
def test_a_compressed_copy_keeps_its_audiomoth_time(tmp_path, name):
    with soundfile.SoundFile(os.fsencode(tmp_path / name), "w", 8000, 1) as file:
        file.comment = "Recorded at 03:45:00 31/01/2024 (UTC) by AudioMoth 24E1"
        file.write(SAMPLES)
    assert read_origin(tmp_path / name, None).start == utc("2024-01-31T03:45")


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("audio/opso-metadata.wav", "2020-04-04T10:25:00"),
        ("audio/opso-audiomoth_gps.wav", "2024-05-28T10:00:00"),
        ("audio/wavinfo-sounddevices-A101_3.WAV", "2018-12-31T10:40:06"),
        ("audio/wavinfo-protools-umid.wav", "2020-01-05T05:56:18"),
        ("audio/wavinfo-nuendo-quad.wav", "2022-12-02T08:21:06"),
        ("audio/wavinfo-zoom-STE-000.wav", "2023-11-05T15:54:35"),
        ("audio-restricted/audiomoth-2021.WAV", "2021-05-01T23:32:00"),
        ("audio-restricted/audiomoth-guano.WAV", "2024-09-03T18:31:30"),
    ],
)
def test_real_recorders(name, start):
    path = shared(f"fixtures/{name}")
    assert read_origin(path, HELSINKI).start == utc(start)
    assert inspect_wav(path).defect is None


def test_a_cut_file_says_how_much_it_holds(tmp_path):
    (tmp_path / "cut.wav").write_bytes(wav_bytes()[: 44 + 8000])
    assert inspect_wav(tmp_path / "cut.wav").defect == "it is cut short: it holds 0.5 s of 2.0 s"


@pytest.mark.parametrize("declared", [0, 2000])
def test_an_unfinished_header_is_named_and_read_past(tmp_path, declared):
    path, whole = tmp_path / "unfinished.wav", wav_bytes()
    path.write_bytes(
        b"RIFF" + struct.pack("<I", 36 + declared) + whole[8:40] + struct.pack("<I", declared) + whole[44:]
    )
    wav = inspect_wav(path)
    assert wav.defect == "its header was never finished; it holds 2.0 s"
    with RepairedFile(path, wav.repair) as file:
        assert (soundfile.read(file, dtype="int16")[0] == SAMPLES).all()


@pytest.mark.parametrize(
    "content",
    [
        wav_bytes()[:40] + b"\xff" * 4 + wav_bytes()[44:],
        wav_bytes() + b"ID3\x03" + bytes(9000),
        wav_bytes() + b"TAG" + bytes(125),
        wav_bytes(after=chunk(b"iXML", bytes(9000))),
    ],
    ids=["piped", "id3v2", "id3v1", "ixml"],
)
def test_piped_and_tagged_files_are_sound(tmp_path, content):
    (tmp_path / "fine.wav").write_bytes(content)
    assert inspect_wav(tmp_path / "fine.wav").defect is None


@given(st.lists(st.tuples(st.integers(12, 800), st.integers(0, 255)), max_size=30), st.integers(12, 900))
def test_damaged_metadata_never_raises(tmp_path_factory, changes, length):
    tags = guano("Timestamp: 2024-01-31T03:45:00+02:00", "Loc Position: 60 25") + bext("2024-01-3105:45:00")
    content = bytearray(wav_bytes(tags + comment("Recorded at 03:45:00 31/01/2024 (UTC+1) by")))
    for at, byte in changes:
        content[at] = byte
    path = tmp_path_factory.getbasetemp() / "damaged.wav"
    path.write_bytes(content[:length])
    start = metadata.read_origin(Recording(path, 8000, 1, 1), HELSINKI).start
    assert start is None or start.utcoffset().total_seconds() == 0


@pytest.mark.parametrize(
    ("time", "hour"), [("11.45.00 PM", 23), ("5.45.00\u202fpm", 17), ("12.45.00 AM", 0), ("12.45.00 AM7", 12)]
)
def test_a_name_on_the_twelve_hour_clock_is_not_half_a_day_off(tmp_path, time, hour):
    path = tmp_path / f"Audio 2024-01-31 at {time}.wav"
    path.write_bytes(wav_bytes())
    assert read_origin(path, timezone.utc).start == datetime(2024, 1, 31, hour, 45, tzinfo=timezone.utc)


@pytest.mark.parametrize(
    "name",
    [
        "SwiftOne_20240612_013000_-0400", "Site_20240612_013000(-0400)", "20240612_013000-0400",
        "20240612_013000_-04", "20240612T013000-04", "2024-06-12T11-00-00+05-30", "20240612_111500_+0545_a",
        "20240612_073000_UTC+2", "20240612_073000 (GMT+02:00)", "20240612_013000_pole7_-0400",
        "20240612_053000_pole7_UTC", "UTC_20240612_053000", "20240612_053000_Z", "20240612_013000_EDT",
        "20240612_073000CEST", "20240612_083000_EEST", "20240612T153000+1000_REC", "2024 612T153000+1000_REC",
        "S20240612T153000.000000+1000_E20240612T163000.000000+1000", "PXL_20240612_053000000",
        "2024-06-12T0730+0200", "20240612_083000", "2024-06-12-birdnet-08:30:00",
        "2024-06-12-birdnet-RTSP_1-08:30:00", "OWL_100001_2024-06-12_T08-30-00", "1234.240612083000",
        "2024-06-12 08.30", "rec_20240612083000", "2024-06-12_08h30m00s", "20240612_083000_WEST",
        "20240612_083000_-10dB", "20240612T013000\u22120400", "20240612_013000_UTCm4",
    ],
)  # fmt: skip
def test_each_recorders_name_gives_its_time_and_a_zone_in_it_is_never_dropped(origin, name):
    found = origin(name=f"{name}.wav", zone=HELSINKI)
    assert (found.start, found.notes) == (utc("2024-06-12T05:30"), ())


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("6669325A.WAV", "2024-06-12T05:30:02"),
        ("20240612_053002.6669325A.WAV", "2024-06-12T05:30:02"),
        ("20240612_053000.66693258.WAV", "2024-06-12T05:30:00"),
        ("S4A00001_20240612_053000_250.wav", "2024-06-12T05:30:00.250"),
        ("20240612_053000250.wav", "2024-06-12T05:30:00.250"),
        ("202406 2T053000+1000_REC.wav", "2024-06-01T19:30:00"),
    ],
)
def test_what_follows_the_seconds_is_read_for_what_it_is(origin, name, start):
    assert origin(name=name, zone=timezone.utc).start == utc(start)


@pytest.mark.parametrize(
    "name",
    [
        "site_240612_0530_a",
        "240612_053000",
        "20240612_0530",
        "12-06-2024 05.30.00",
        "66693258",
        "20240612_053000_PM",
    ],
)
def test_a_name_that_can_be_read_two_ways_gives_no_time_and_says_so(origin, name):
    found = origin(name=f"{name}.wav", zone=HELSINKI)
    assert (found.start, found.notes) == (None, (AMBIGUOUS,))
    assert origin(guano("Timestamp: 2024-06-12T05:30:00Z"), name=f"{name}.wav").notes == ()


def test_an_abbreviation_with_several_meanings_needs_its_zone(origin):
    name = "20240612_110000_IST.wav"
    found = origin(name=name, zone=HELSINKI)
    assert found.start is None and "several zones" in found.notes[0]
    assert origin(name=name, zone=ZoneInfo("Asia/Kolkata")).start == utc("2024-06-12T05:30")


@pytest.mark.parametrize(
    "name",
    [
        *("20240612_013000_edt", "20240612_013000_site1_EDT", "20240612_123000_WIB", "20240612_073000+02h00"),
        *("20240612_013000_America-New_York_2", "Asia_Kolkata_20240612_110000", "20240612_110000_UTC+5.5"),
        *("20240612_110000+530", "2024-06-12 01:30:00-04", "2024-06-12T07%3A30%3A00%2B02%3A00"),
        *("2024-06-11_10-30-00_PM_PDT", "20240611_103000PM_-0700", "2024-06-11 7-30-00 PM HST"),
        *("20240612_083000_Z1", "20240612_083000_z_axis", "20240612_083000_-12_dB", "20240612_083000_AM"),
    ],
)
def test_a_zone_counts_however_it_is_written_and_a_label_is_none(origin, name):
    assert origin(name=f"{name}.wav", zone=HELSINKI).start == utc("2024-06-12T05:30")


def test_a_counter_is_not_taken_for_an_offset(origin):
    origin(name="20240612_052900-0399.wav")
    assert origin(name="20240612_053000-0400.wav", zone=timezone.utc).start == utc("2024-06-12T05:30")


@given(
    st.datetimes(datetime.fromisoformat("1990-01-01"), datetime.fromisoformat("2090-01-01")),
    st.integers(-12, 13),
    st.sampled_from([0, 30]),
    st.sampled_from(
        ["%Y%m%dT%H%M%S%z", "a_%Y%m%d_%H%M%S_%z", "%Y-%m-%d %H.%M.%S %z_b", "%Y%m%d%H%M%S(UTC%z)"]
    ),
)
def test_any_time_and_offset_in_a_name_reads_back(tmp_path_factory, time, hours, minutes, form):
    time = time.replace(microsecond=0, tzinfo=timezone(timedelta(hours=hours, minutes=minutes)))
    path = tmp_path_factory.getbasetemp() / f"{time:{form}}.wav"
    path.touch()
    assert metadata.read_origin(Recording(path, 8000, 1, 1), HELSINKI).start == time


@pytest.mark.parametrize("place", ["_-45.00000+170.00000", " [-45.0000 170.0000]", "[-45.0000+170.0000]"])
def test_a_name_gives_a_position(origin, place):
    found = origin(name=f"20240612T053000+1000_REC{place}.wav")
    assert (found.start, found.position.lat, found.position.lon) == (utc("2024-06-11T19:30"), -45, 170)


@pytest.mark.parametrize("ending", ["flac", "opus"])
def test_frontier_labs_comments_win_over_the_name(tmp_path, ending):
    fields = {"RecordingStart": "2024-06-12T05:30:02+1000", "SensorLocation": "-45.00000+170.00000"}
    path = write_media(tmp_path / f"20240612T053000+1000_REC.{ending}", SAMPLES / 32768, fields=fields)
    found = read_origin(path, None)
    assert (found.start, found.position.lat, found.position.lon) == (utc("2024-06-11T19:30:02"), -45, 170)


def wamd(*fields):
    return chunk(b"wamd", b"".join(struct.pack("<HI", kind, len(value)) + value for kind, value in fields))


@pytest.mark.parametrize("place", [b"WGS84,45.00000,N,30.00000,W", b"WGS84,45.0,-30.0,12"])
def test_a_song_meters_own_chunk_gives_time_and_place(origin, place):
    chunks = wamd((0, b"\1\0"), (5, b"2024-01-15 05:30:00-04:00"), (6, place))
    found = origin(after=chunks, name="SM300001_0+1_20240115_053000.wav", zone=timezone.utc)
    assert (found.start, found.position.lat, found.position.lon) == (utc("2024-01-15T09:30"), 45, -30)


@pytest.mark.parametrize(
    ("chunks", "seconds"),
    [
        (guano("TE: 10", "Samplerate: 80000"), 0.2),
        (guano("TE: 10"), 0.2),
        (wamd((15, b"\x0a\0")), 0.2),
        (guano("TE: 10", "Samplerate: 8000"), 2),
        (guano("TE: nan"), 2),
    ],
    ids=range(5),
)
def test_a_time_expanded_file_has_its_true_length(tmp_path, chunks, seconds):
    (tmp_path / "bat.wav").write_bytes(wav_bytes(after=chunks))
    assert describe(tmp_path / "bat.wav").duration_s == seconds


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("a.m4a", {"creation_time": "2027-01-02T08:10:00Z"}),
        ("a.webm", {"creation_time": "2027-01-02T08:10:00Z"}),
        ("a.mp4", {"creation_time": "2027-01-02T08:10:12Z", "com.android.version": "14"}),
        ("VID_20270102_031000.3gp", {"creation_time": "2027-01-02T08:10:12Z"}),
        ("VID_20270102_031000.mp4", {"creation_time": "2027-01-02T08:10:00Z", "com.android.version": "14"}),
        ("VID_20270102_101000.mp4", {"creation_time": "2027-03-04T12:34:56Z"}),
        ("GX010001.mp4", {"creation_time": "2027-01-02T10:10:00Z", "make": "GoPro"}),
        ("GX01.mp4", {"creation_time": "2027-01-02T10:10:00Z", "make": "GoPro", "firmware": "H21.01.01.62"}),
        ("GX01.mp4", {"creation_time": "2027-01-02T08:10:00Z", "make": "GoPro", "firmware": "H23.01.02.20"}),
        ("a.mp4", {"creation_time": "2027-01-02T08:10:00Z", "title": "Veronikova street"}),
        ("2027_0102_101000_001F.mp4", {"creation_time": "2027-01-02T10:10:00Z"}),
        (
            "IMG_0001.mov",
            {
                "creation_time": "2027-03-04T12:34:56Z",
                "com.apple.quicktime.creationdate": "2027-01-02T09:10:00+0100",
            },
        ),
    ],
)
def test_a_phones_video_starts_when_it_was_begun(tmp_path, name, fields):
    path = write_media(tmp_path / name, np.resize(SAMPLES, 12 * 16000) / 32768, fields=fields)
    assert abs(read_origin(path, HELSINKI).start - utc("2027-01-02T08:10")) < timedelta(seconds=0.1)


@pytest.mark.parametrize(
    "fields",
    [
        {"location": "+45.5000-030.2500/"},
        {"com.apple.quicktime.location.ISO6709": "+45.5000-030.2500+012.345/"},
    ],
)
def test_a_phones_video_has_its_place(tmp_path, fields):
    position = read_origin(write_media(tmp_path / "a.mov", SAMPLES / 32768, fields=fields), None).position
    assert (position.lat, position.lon) == (45.5, -30.25)
