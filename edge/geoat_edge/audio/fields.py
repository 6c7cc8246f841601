"""The named fields that recorders write into WAV, FLAC and Ogg files."""

import re
import struct
from pathlib import Path

from geoat_edge.audio.riff import inspect_wav

_BEXT_DATE, _BEXT_TIME = slice(320, 330), slice(330, 338)
# Wildlife Acoustics' own chunk, from before GUANO.
_WAMD_FIELDS = {0x05: "wamd time", 0x06: "wamd position", 0x14: "wamd position"}
_WAMD_EXPANSION = 0x0F
_FLAC_COMMENTS = 4
_MOST_BYTES = 1 << 16


def read_fields(path: Path) -> dict[str, str]:
    """By lower-case name. GUANO's names start with `guano `."""
    wav = inspect_wav(path)
    if not wav:
        return _vorbis_comments(path)
    fields = {"comment": wav.metadata.get(b"LIST", b"").decode(errors="replace")}
    for line in wav.metadata.get(b"guan", b"").decode("utf-8-sig", "replace").replace("\0", "").splitlines():
        key, _, value = line.partition(":")
        fields[f"guano {key.strip().lower()}"] = value.strip()
    bext = wav.metadata.get(b"bext", b"").decode("latin-1")
    if re.search("[1-9]", bext[_BEXT_DATE]):
        fields["bext time"] = f"{bext[_BEXT_DATE]} {bext[_BEXT_TIME]}"
    return fields | _wamd(wav.metadata.get(b"wamd", b""))


def _wamd(chunk: bytes) -> dict[str, str]:
    fields: dict[str, str] = {}
    at = 0
    while at + 6 <= len(chunk):
        kind, size = struct.unpack_from("<HI", chunk, at)
        value, at = chunk[at + 6 : at + 6 + size], at + 6 + size
        if kind in _WAMD_FIELDS:
            fields.setdefault(_WAMD_FIELDS[kind], value.decode(errors="replace").strip("\0 "))
        elif kind == _WAMD_EXPANSION:
            fields["wamd te"] = str(int.from_bytes(value[:2], "little"))
    return fields


def _vorbis_comments(path: Path) -> dict[str, str]:
    """libsndfile shows only the few names that it knows."""
    block = b""
    with path.open("rb") as file:
        magic = file.read(4)
        if magic == b"OggS":
            block = re.split(rb"\x03vorbis|OpusTags|\Z", file.read(_MOST_BYTES), maxsplit=1)[1]
        while magic == b"fLaC" and len(header := file.read(4)) == 4:
            size = int.from_bytes(header[1:], "big")
            if header[0] & 0x7F == _FLAC_COMMENTS:
                block = file.read(min(size, _MOST_BYTES))
            if block or header[0] & 0x80 or not size:
                break
            file.seek(size, 1)
    fields = {}
    at = 8 + int.from_bytes(block[:4], "little")  # past the vendor and the count
    for _ in range(int.from_bytes(block[at - 4 : at], "little")):
        end = at + 4 + int.from_bytes(block[at : at + 4], "little")
        if end > len(block):
            break
        key, _equals, value = block[at + 4 : end].decode(errors="replace").partition("=")
        fields[key.lower()], at = value, end
    return fields
