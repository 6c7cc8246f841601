"""A clip as it travels and is stored: Opus and what is known of it, encrypted with HPKE (RFC 9180).

docs/clips.md has the format.
"""

import io
import struct
from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

import numpy as np
import soundfile
import soxr
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from pydantic import Field, ValidationError

from geoat_edge.audio.levels import measure
from geoat_edge.audio.recording import MAX_RATE, MIN_RATE
from geoat_edge.core.errors import InputError, first_problem
from geoat_edge.core.messages import WINDOW_S, Level, Position, Time, Versioned
from geoat_edge.fleet.keys import PublicKey

TOPIC = "clips"  # under geoat/NODE/
LARGEST_CLIP = 120_000  # AWS takes 128 kB
OPUS_RATE = 48_000
_COMPRESSION = 0.8  # 56 kbit/s
_COMFORTABLE_LAEQ, _HIGHEST_PEAK, _MOST_GAIN_DB = -28, 0.8, 100
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
_ENVELOPE = struct.Struct("!B8s")  # the format, and the key's id
_LENGTH = struct.Struct("!I")
_FORMAT = 1

Why = Literal["random", "unsure", "alert", "imported"]
Label = Annotated[str, Field(min_length=1, max_length=200)]
Score = Annotated[float, Field(ge=0, le=1)]


class ClipNote(Versioned):
    """What is known of a clip."""

    id: str = Field(max_length=500, description="That of the window's record.")
    why: Why
    about: str | None = Field(
        default=None, max_length=500, description="The class in doubt, the alert's rule, or the file."
    )
    start: Time | None = None
    position: Position | None = None
    coarsen: float | None = Field(default=None, gt=0, le=100_000)
    level: Level | None = None
    model: str | None = Field(default=None, max_length=500)
    scores: dict[Label, Score] = Field(default={}, description="Of every class but the withheld.")
    thresholds: dict[Label, Score] = Field(default={}, description="Those in force.")
    screened: list[Label] = Field(default=[], description="Windows with a hint of these were passed over.")
    rate: int = Field(default=OPUS_RATE, ge=MIN_RATE, le=MAX_RATE, description="That of the source.")
    gain_db: float = Field(default=0, ge=-300, le=_MOST_GAIN_DB, description="What was added for listening.")


class Clip(NamedTuple):
    note: ClipNote
    opus: bytes

    def as_heard(self) -> tuple[np.ndarray, int]:
        """At the source's level, and at its rate, which tells a trainer how high the sound reaches."""
        try:
            samples, _ = soundfile.read(io.BytesIO(self.opus), WINDOW_S * OPUS_RATE, dtype="float32")
        except soundfile.LibsndfileError:
            raise InputError("its sound is damaged") from None
        rate = min(self.note.rate, OPUS_RATE)
        return soxr.resample(samples, OPUS_RATE, rate) * 10 ** (-self.note.gain_db / 20), rate


def compress(note: ClipNote, samples: np.ndarray, rate: int) -> Clip:
    """Brings it to a comfortable level first, since Opus takes faint sound for silence."""
    sound = soxr.resample(samples[: WINDOW_S * rate] - samples.mean(), rate, OPUS_RATE)
    headroom_db = 20 * np.log10(_HIGHEST_PEAK / max(float(np.abs(sound).max()), 1e-9))
    wanted_db = _COMFORTABLE_LAEQ - measure(sound, OPUS_RATE, None, False).LAeq
    gain_db = round(float(min(wanted_db, headroom_db, _MOST_GAIN_DB)), 2)
    opus = io.BytesIO()
    soundfile.write(
        opus, sound * 10 ** (gain_db / 20), OPUS_RATE, "OPUS", format="OGG", compression_level=_COMPRESSION
    )
    return Clip(note.model_copy(update={"rate": rate, "gain_db": gain_db}), opus.getvalue())


def seal(clip: Clip, node: str, key: PublicKey) -> bytes:
    note = clip.note.model_dump_json().encode()
    secret = _SUITE.encrypt(_LENGTH.pack(len(note)) + note + clip.opus, key.recipient(), _info(node))
    return _ENVELOPE.pack(_FORMAT, bytes.fromhex(key.id)) + secret


def unseal(payload: bytes, node: str, opener: Callable[[str], X25519PrivateKey | None]) -> Clip:
    """`opener` gives the private key with an id. Raises InputError."""
    if len(payload) > LARGEST_CLIP:
        raise InputError(f"it has {len(payload):,} bytes; a clip has at most {LARGEST_CLIP:,}")
    if len(payload) < _ENVELOPE.size or payload[0] != _FORMAT:
        raise InputError("it is not a clip, or is from a newer geoat")
    key_id = _ENVELOPE.unpack_from(payload)[1].hex()
    if not (key := opener(key_id)):
        raise InputError(f"it is encrypted to the key {key_id}, which this hub does not have")
    try:
        content = _SUITE.decrypt(payload[_ENVELOPE.size :], key, _info(node))
        end = _LENGTH.size + _LENGTH.unpack_from(content)[0]
        clip = Clip(ClipNote.model_validate_json(content[_LENGTH.size : end]), content[end:])
    except ValidationError as error:
        raise InputError(first_problem(error)) from None
    except (InvalidTag, ValueError, struct.error):
        raise InputError("it is damaged, or is another node's") from None
    _check_sound(clip.opus)
    return clip


def _info(node: str) -> bytes:
    return f"geoat clip {_FORMAT}\n{node}".encode()


def _check_sound(opus: bytes) -> None:
    try:
        sound = soundfile.info(io.BytesIO(opus)) if opus.startswith(b"OggS") else None
    except soundfile.LibsndfileError:
        sound = None
    if not sound or (sound.subtype, sound.channels, sound.samplerate) != ("OPUS", 1, OPUS_RATE):
        raise InputError("its sound is not one channel of Opus at 48 kHz")
    if not 0 < sound.duration <= WINDOW_S + 1:
        raise InputError(f"its sound does not last up to {WINDOW_S} s")
