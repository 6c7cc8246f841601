"""When and where a recording was made, from what its recorder wrote into it or into its name."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from pathlib import Path

from geoat_edge.audio.fields import read_fields
from geoat_edge.audio.names import AMBIGUOUS, position_in_name, time_in_name
from geoat_edge.audio.recording import Recording
from geoat_edge.audio.times import OFFSET, in_zone, parse_stamp, time_of
from geoat_edge.core.messages import WINDOW_S, Position

NEEDS_EXPANDING = (
    "an AudioMoth T.WAV has its quiet stretches cut out, so its windows get no time; "
    "expand it with the AudioMoth Configuration App"
)

_AUDIOMOTH = re.compile(
    r"Recorded at (?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)(?:\.(?P<fraction>\d+))? "
    rf"(?P<day>\d\d)/(?P<month>\d\d)/(?P<year>\d{{4}})(?: \((?P<utc>UTC)(?:{OFFSET})?\))?"
)
# OpenSoundscape keeps this up to date when it cuts a clip, and leaves the recorder's comment as it was.
_OPENSOUNDSCAPE = re.compile(r'"recording_start_time": "([^"]*)"')
_TRIGGERED_NAME = re.compile(r"\d{8}_\d{6}T\.WAV$", re.IGNORECASE)
_ISO_6709 = re.compile(r"\[?([-+]\d+(?:\.\d+)?) ?([-+]\d+(?:\.\d+)?)(?:[-+][\d.]+)?(?:CRS\w+)?/?\]?")
_LOCAL_CAMERA = re.compile(r"GoPro|CAEP|\bniko\b|qt  niko")  # and Canon's and Nikon's brands
_GOPRO_WITH_A_ZONE = re.compile(r"H(?!2[01])[2-9]\d\.")  # the firmware of HERO11 and later
_ZONE_STEP_S = 900
_SAME_MOMENT_S = 5


def _audiomoth_time(text: str) -> datetime:
    match = _AUDIOMOTH.match(text)
    return time_of(match.groupdict()) if match else parse_stamp(text)


def _pair(text: str) -> tuple[float, float]:
    if match := _ISO_6709.fullmatch(text):
        return float(match[1]), float(match[2])
    text = text.strip("[] ")
    numbers = re.split(r"[,;]?\s+|;", text) if re.search(r"[\s;]", text) else text.split(",")
    lat, lon = (float(number.replace(",", ".")) for number in numbers)
    return lat, lon


def _wamd_pair(text: str) -> tuple[float, float]:
    """`WGS84,45.0,N,30.0,W` or `WGS84,45.0,-30.0`, and perhaps a height."""
    _, *parts = (part.strip() for part in text.split(","))
    if parts[1:2] in (["N"], ["S"]):
        lat, north, lon, east, *_ = parts
        return (
            -abs(float(lat)) if north == "S" else float(lat),
            -abs(float(lon)) if east == "W" else float(lon),
        )
    lat, lon, *_ = parts
    return float(lat), float(lon)


# Best first: each field, what to call it, and how to read it.
_TIMES: dict[str, tuple[str, Callable[[str], datetime]]] = {
    "opensoundscape": ("OpenSoundscape time", parse_stamp),
    "guano timestamp": ("GUANO time", parse_stamp),
    "audiomoth": ("AudioMoth time", _audiomoth_time),
    "wamd time": ("wamd time", parse_stamp),
    "recordingstart": ("Frontier Labs time", parse_stamp),
    "bext time": ("bext time", parse_stamp),
    "com.apple.quicktime.creationdate": ("QuickTime date", parse_stamp),
    "creation_time": ("creation time", parse_stamp),
}
_PLACES: dict[str, tuple[str, Callable[[str], tuple[float, float]]]] = {
    "guano loc position": ("GUANO position", _pair),
    "wamd position": ("wamd position", _wamd_pair),
    "sensorlocation": ("Frontier Labs position", _pair),
    "com.apple.quicktime.location.iso6709": ("QuickTime position", _pair),
    "location": ("position", _pair),
    "name": ("name's position", _pair),
}


@dataclass(frozen=True)
class Origin:
    start: datetime | None
    position: Position | None
    # Why a time or position that the file has was not used. None names the file, so each can be logged once.
    notes: tuple[str, ...] = ()


def read_origin(recording: Recording, zone: tzinfo | None) -> Origin:
    """`zone` is that of times written without one. A time that states its own zone wins over those."""
    path = recording.path
    fields = {**recording.fields, **read_fields(path)}
    comment = " ".join(f"{fields.get('comment', '')} {fields.get('description', '')}".split())
    if clip := _OPENSOUNDSCAPE.search(comment):
        fields["opensoundscape"] = clip[1]
    if match := _AUDIOMOTH.search(comment):
        fields["audiomoth"] = match[0]
    fields["name"] = " ".join(map(str, position_in_name(path) or ()))
    notes: list[str] = []
    position, start = _position(fields, notes), None
    if recording.duration_s > WINDOW_S and _TRIGGERED_NAME.search(path.name):
        notes.append(NEEDS_EXPANDING)
    else:
        try:
            start = _start(recording, fields, zone, notes)
        except ValueError as error:
            notes.append(str(error))
    return Origin(start and start + timedelta(seconds=recording.lead_s), position, tuple(notes))


def time_expansion(path: Path, rate: int) -> float:
    """How many times slower than life a bat detector's file plays at its header's `rate`."""
    fields = read_fields(path)
    with suppress(ValueError):
        factor = float(fields.get("guano te") or fields.get("wamd te") or 1)
        if 1 < factor <= 100 and fields.get("guano samplerate") != str(rate):  # which is the true rate
            return factor
    return 1


def _position(fields: Mapping[str, str], notes: list[str]) -> Position | None:
    for key, (title, parse) in _PLACES.items():
        if text := fields.get(key, "").strip():
            try:
                lat, lon = parse(text)
                if lat or lon:  # recorders without a fix write zeros
                    return Position(lat=lat, lon=lon, source="file")
            except ValueError:
                notes.append(f"its {title} {text[:80]!r} is not a latitude and a longitude")
    return None


def _start(
    recording: Recording, fields: Mapping[str, str], zone: tzinfo | None, notes: list[str]
) -> datetime | None:
    times: dict[str, datetime] = {}
    for key, (title, parse) in _TIMES.items():
        if text := fields.get(key):
            try:
                times[key] = parse(text.partition(";")[0])  # FFmpeg joins a field that comes twice
            except ValueError as error:
                notes.append(f"its {title} {text[:80]!r} was not used: {error}")
    try:
        if named := time_in_name(recording.path, zone):
            times["name"] = named
    except ValueError as error:
        if not (times and str(error) == AMBIGUOUS):
            notes.append(str(error))
    if created := times.pop("creation_time", None):
        times["creation_time"] = _began(created, recording, times.get("name"), zone)
    best = next((time for time in times.values() if time.tzinfo), next(iter(times.values()), None))
    return best and in_zone(best, zone)


def _began(created: datetime, recording: Recording, named: datetime | None, zone: tzinfo | None) -> datetime:
    """A video's creation time should be its start in UTC. Android writes its end, and cameras local time."""
    earlier = created - timedelta(seconds=recording.duration_s + recording.lead_s)
    is_android = "com.android.version" in recording.fields
    readings = (earlier, created) if is_android else (created, earlier)
    if not named:
        is_camera = _LOCAL_CAMERA.search(" ".join(recording.fields.values()))
        is_local = is_camera and not _GOPRO_WITH_A_ZONE.match(recording.fields.get("firmware", ""))
        return readings[0].replace(tzinfo=None) if is_local else readings[0]
    for reading in readings:
        ahead_s = (named.replace(tzinfo=None) - reading.replace(tzinfo=None)).total_seconds()
        offset_s = round(ahead_s / _ZONE_STEP_S) * _ZONE_STEP_S
        if abs(ahead_s - offset_s) <= _SAME_MOMENT_S and abs(offset_s) <= 14 * 3600:
            # A dashcam knows no zone, and writes its clock into both.
            return named if zone and not offset_s and not is_android else reading
    # They disagree, so the file was written again later, and its name is the better witness.
    return named
