"""Where files begin that were joined with `cat`, in formats whose decoders stop at the first one's end."""

import re
from collections.abc import Iterator
from pathlib import Path

# A block at sample 0, with the flag of the first channels.
_WAVPACK = rb"wvpk.{4}[\x02-\x10]\x04.{6}\0{4}.{5}[%b]" % re.escape(bytes(n for n in range(256) if n & 8))
# Each is long enough that samples do not spell it by chance.
OPENING = re.compile(
    b"|".join(
        [
            *(name + rb".{4}WAVE" for name in (b"RIFF", b"RIFX", b"RF64", b"BW64")),
            rb"riff\x2e\x91\xcf\x11\xa5\xd6",
            rb"FORM.{4}AIF[FC]",
            rb"caff\0\x01\0\0desc",
            rb"\.snd\0\0.{6}\0\0\0",
            rb"ftyp(?<=\0\0\0.ftyp)[ -~]{4}",
            _WAVPACK,
            rb"TTA1\x01\0.\0.\0",
            rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",  # WMA
            rb"FLV\x01.\0\0\0\x09",
        ]
    ),
    re.DOTALL,
)
OPENING_BYTES = 32
_SEARCH_BYTES = 1 << 20


def openings(path: Path, start: int) -> Iterator[int]:
    """The offset of each file from `start` on."""
    in_wavpack_until, last = 0, -1
    with path.open("rb") as file:
        for at in range(start, path.stat().st_size, _SEARCH_BYTES):
            file.seek(at)
            for found in OPENING.finditer(file.read(_SEARCH_BYTES + OPENING_BYTES)):
                offset = at + found.start() - 4 * found[0].startswith(b"ftyp")
                # WavPack keeps the header of the file that it was made from.
                if offset > last and offset >= in_wavpack_until:
                    yield (last := offset)
                if found[0].startswith(b"wvpk"):
                    in_wavpack_until = offset + 8 + int.from_bytes(found[0][4:8], "little")
