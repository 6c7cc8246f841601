"""When and where a recording was made, from its GUANO, AudioMoth comment, BWF `bext` chunk or name."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
from pathlib import Path

import soundfile

from geoat_edge.audio.riff import inspect_wav
from geoat_edge.core.messages import WINDOW_S, Position

NEEDS_ZONE = "its time has no zone; give --timezone, such as Europe/Helsinki or UTC"
NEEDS_EXPANDING = (
    "an AudioMoth T.WAV has its quiet stretches cut out, so its windows get no time; "
    "expand it with the AudioMoth Configuration App"
)

_OFFSET = r"(?P<sign>[+-])(?P<hours>\d\d?)(?::? ?(?P<minutes>\d\d?))?"
_DATE = r"(?<!\d)(?P<year>(?:19|20)\d\d)[-_:./ ]?(?P<month>\d\d)[-_:./ ]?(?P<day>\d\d)"
_TIME = (
    r"(?P<hour>\d\d|\d(?=\.\d\d\.\d\d\s[AP]M\b))[-_:.h ]?(?P<minute>\d\d)[-_:.m ]?(?P<second>\d\d)"
    r"(?P<fraction>[.,]\d+)?(?!\d)(?:\s(?P<half>[AP])M\b)?"
)
_STAMP = re.compile(rf"{_DATE}[T ]?{_TIME} ?(?P<utc>Z|UTC|GMT)?(?:{_OFFSET})?", re.IGNORECASE)
# In a name, `-0100` is as likely a counter as an offset, unless the name is in ISO 8601 or says UTC.
_NAME = re.compile(
    rf"{_DATE}(?:(?P<iso>T)|[-_ $.]{{0,3}}| at ){_TIME}s?(?P<utc>Z(?![a-z])|[-_ (]*(?:UTC|GMT)(?![a-z]))?"
    rf"(?:(?(utc)|(?(iso)(?=.\d\d:?(?:00|30|45))|(?=\+\d\d:?(?:00|30|45)))){_OFFSET}(?!\d))?",
    re.IGNORECASE,
)
_AUDIOMOTH = re.compile(
    r"Recorded at (?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)(?P<fraction>\.\d+)? "
    rf"(?P<day>\d\d)/(?P<month>\d\d)/(?P<year>\d{{4}})(?: \((?P<utc>UTC)(?:{_OFFSET})?\))?"
)
# OpenSoundscape keeps this up to date when it cuts a clip, and leaves the recorder's comment as it was.
_OPENSOUNDSCAPE = re.compile(r'"recording_start_time": "([^"]*)"')
_TRIGGERED_NAME = re.compile(r"\d{8}_\d{6}T\.WAV$", re.IGNORECASE)
_BEXT_DATE, _BEXT_TIME = slice(320, 330), slice(330, 338)


@dataclass(frozen=True)
class Origin:
    start: datetime | None
    position: Position | None
    # Why a time or position that the file has was not used. None names the file, so each can be logged once.
    notes: tuple[str, ...] = ()


def read_origin(path: Path, zone: tzinfo | None) -> Origin:
    """`zone` is that of times written without one. A time that states its own zone wins over those."""
    wav = inspect_wav(path)
    chunks = wav.metadata if wav else {b"LIST": _comment(path).encode()}
    guano = _guano_fields(chunks.get(b"guan", b""))
    notes: list[str] = []
    position = start = None
    try:
        position = _position(guano.get("loc position", ""))
    except ValueError:
        notes.append(f"its GUANO position {guano['loc position']!r} is not a latitude and a longitude")

    if wav and wav.duration_s > WINDOW_S and _TRIGGERED_NAME.search(path.name):
        return Origin(None, position, (*notes, NEEDS_EXPANDING))
    times = []
    for source, text, match in _stamps(path, chunks, guano):
        try:
            times.append(_time(match))
        except ValueError as error:
            notes.append(f"its {source} {text!r} was not used: {error}")
    if times:
        try:
            start = in_zone(next((time for time in times if time.tzinfo), times[0]), zone)
        except ValueError as error:
            notes.append(str(error))
    return Origin(start, position, tuple(notes))


def in_zone(time: datetime, zone: tzinfo | None) -> datetime:
    """`time` in UTC, or a ValueError that says why it does not name one moment."""
    if time.tzinfo is None:
        if zone is None:
            raise ValueError(NEEDS_ZONE)
        first, second = (time.replace(tzinfo=zone, fold=fold).astimezone(timezone.utc) for fold in (0, 1))
        if first != second:
            fate = "happens twice" if first < second else "is skipped"
            raise ValueError(f"{time} {fate} in {zone} as the clocks change; give --start with an offset")
        return first
    return time.astimezone(timezone.utc)


def _stamps(
    path: Path, chunks: dict[bytes, bytes], guano: dict[str, str]
) -> Iterator[tuple[str, str, re.Match[str] | None]]:
    """Each time that the file states, best first: where it stands, its text, and its parts."""
    comment = " ".join(chunks.get(b"LIST", b"").decode(errors="replace").split())
    if clip := _OPENSOUNDSCAPE.search(comment):
        yield "OpenSoundscape time", clip[1], _STAMP.fullmatch(clip[1])
    if stamp := guano.get("timestamp"):
        yield "GUANO time", stamp, _STAMP.fullmatch(stamp)
    if match := _AUDIOMOTH.search(comment):
        yield "AudioMoth time", match[0], match
    bext = chunks.get(b"bext", b"").decode("latin-1")
    if re.search("[1-9]", bext[_BEXT_DATE]):
        stamp = f"{bext[_BEXT_DATE]} {bext[_BEXT_TIME]}"
        yield "bext time", stamp, _STAMP.fullmatch(stamp)
    if match := _NAME.search(path.stem):
        yield "name's time", match[0], match


def _time(match: re.Match[str] | None) -> datetime:
    if match is None:
        raise ValueError("it is not of the form 2024-01-31T05:45:00+02:00")
    zone = None
    if match["utc"] or match["sign"]:
        offset = timedelta(hours=int(match["hours"] or 0), minutes=int(match["minutes"] or 0))
        zone = timezone(-offset if match["sign"] == "-" else offset)
    year, month, day, hour, minute, second = (
        int(match[part]) for part in ("year", "month", "day", "hour", "minute", "second")
    )
    if (half := match.groupdict().get("half")) and 1 <= hour <= 12:
        hour = hour % 12 + 12 * (half in "Pp")
    if year <= 1970:
        raise ValueError("the recorder's clock was not set")
    fraction = timedelta(seconds=float((match["fraction"] or "0").replace(",", ".")))
    return datetime(year, month, day, hour, minute, second, tzinfo=zone) + fraction


def _guano_fields(chunk: bytes) -> dict[str, str]:
    lines = chunk.decode("utf-8-sig", errors="replace").replace("\0", "").splitlines()
    return {key.strip().lower(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


def _position(text: str) -> Position | None:
    if not text:
        return None
    numbers = re.split(r"[,;]?\s+|;", text) if re.search(r"[\s;]", text) else text.split(",")
    lat, lon = (float(number.replace(",", ".")) for number in numbers)
    # Recorders without a fix write zeros.
    return Position(lat=lat, lon=lon, source="file") if lat or lon else None


def _comment(path: Path) -> str:
    """FLAC and Ogg copies of a recording often keep its comment."""
    with suppress(soundfile.LibsndfileError), soundfile.SoundFile(os.fsencode(path)) as file:
        return file.comment
    return ""
