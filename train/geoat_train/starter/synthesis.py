"""Open sound for what the recorded clips lack: instruments, music, more voices and odd noises.

It comes from Debian's fluidsynth, fluid-soundfont-gm (MIT), flite (BSD) and sonic-pi-samples (CC0).
"""

import random
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import mido
import numpy as np
import soundfile
import soxr

from geoat_edge.audio.sound_files import read_clip
from geoat_edge.core.errors import InputError
from geoat_train.starter.sounds import RATE

SOUNDFONT = Path("/usr/share/sounds/sf2/FluidR3_GM.sf2")
SAMPLES = Path("/usr/share/sonic-pi/samples")
MUSIC, INSTRUMENT = "Music", "Musical instrument"

_SLOT_S, _PLAYED_S = 12, 9
_TICKS_A_SECOND = 960  # at MIDI's default tempo
_DRUMS = 9
# General MIDI programs, with the middle of their range.
_SOLOISTS = {
    0: 60, 1: 66, 4: 60, 6: 60, 9: 84, 11: 70, 12: 66, 13: 78, 19: 58, 21: 62, 22: 72, 24: 55, 25: 55, 26: 55,
    27: 58, 29: 55, 32: 38, 33: 38, 40: 72, 41: 62, 42: 50, 43: 38, 45: 58, 46: 62, 56: 68, 57: 52, 58: 40,
    60: 56, 64: 70, 65: 64, 66: 56, 67: 48, 68: 72, 69: 64, 70: 46, 71: 64, 73: 78, 74: 78, 105: 60, 109: 66,
}  # fmt: skip
_SCALES = ((0, 2, 4, 5, 7, 9, 11), (0, 2, 3, 5, 7, 8, 10))
_SAMPLE_LABELS = {
    ("drum_", "tabla_", "guit_"): (INSTRUMENT, (MUSIC,)),
    tuple(f"loop_{name}" for name in ("amen_", "break", "compus", "garzul", "mika", "safari", "tabla")): (
        MUSIC, (INSTRUMENT,)
    ),
    ("glitch_", "mehackit_", "vinyl_", "elec_b", "elec_p", "loop_3d", "ambi_s", "perc_s", "perc_door"): (
        "", (MUSIC, INSTRUMENT, "Bell", "Alarm")
    ),
}  # fmt: skip
_VOICES = ("kal16", "awb", "rms", "slt")
_SENTENCES = (
    "I think we should take the next one, because this one is far too full.",
    "Could you tell me how to get to the market? I was told it opens at nine.",
    "Well, she never called back, so we just went home and made some soup.",
    "Yes. No, not really. Maybe tomorrow, if the weather holds.",
    "The meeting has moved to Thursday, and nobody knows which room it is in.",
)

Note = tuple[float, float, int, int]  # start and length in seconds, channel, pitch
Piece = tuple[list[int], list[Note]]  # the program of each channel, and the notes
# Samples, their label if they have one, labels that are unsure, and what made them.
Made = tuple[np.ndarray, str, tuple[str, ...], str]


def synthetic_sounds() -> list[Made]:
    if not (shutil.which("fluidsynth") and shutil.which("flite") and SOUNDFONT.exists() and SAMPLES.exists()):
        raise InputError("fitting needs `apt install fluidsynth fluid-soundfont-gm flite sonic-pi-samples`")
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        solos = [_solo(program, rng) for program in 2 * list(_SOLOISTS)]
        return [
            *_played(solos, INSTRUMENT, MUSIC, scratch),
            *_played([_band(rng) for _ in range(50)], MUSIC, INSTRUMENT, scratch),
            *_spoken(scratch),
            *_sampled(),
        ]


def _solo(program: int, rng: random.Random) -> Piece:
    """One long note, or a tune."""
    middle = _SOLOISTS[program]
    if rng.random() < 0.5:
        return [program], [(0, rng.uniform(1.5, 6), 0, middle + rng.randint(-10, 10))]
    return [program], list(_tune(0, middle, rng.choice(_SCALES), rng.uniform(0.3, 0.8), rng))


def _band(rng: random.Random) -> Piece:
    beat, key, scale = rng.uniform(0.38, 0.7), rng.randint(-5, 6), rng.choice(_SCALES)
    lead, drums, strum = rng.choice(list(_SOLOISTS)), rng.random() < 0.75, rng.choice((1, 2, 4))
    notes = list(_tune(0, round(_SOLOISTS[lead] / 12) * 12 + key, scale, beat, rng))
    roots = [rng.choice((0, 3, 4, 5)) for _ in range(4)]
    for count in range(int(_PLAYED_S / beat)):
        at, root = count * beat, roots[count // 4 % 4]
        notes.append((at, 0.9 * beat, 1, 36 + key + _step(scale, root + rng.choice((0, 0, 4)))))
        if count % strum == 0:
            notes += [(at, 0.9 * beat * strum, 2, 60 + key + _step(scale, root + up)) for up in (0, 2, 4)]
        if drums:
            notes += [(at, 0.1, _DRUMS, 38 if count % 2 else 36), (at + beat / 2, 0.1, _DRUMS, 42)]
    return [lead, rng.randint(32, 39), rng.choice((0, 4, 16, 21, 24, 25, 27, 29, 30, 48, 61, 81, 89))], notes


def _tune(channel: int, base: int, scale: tuple[int, ...], beat: float, rng: random.Random) -> Iterator[Note]:
    at, degree = 0.0, 0
    while at < _PLAYED_S - 2 * beat:
        length = beat * rng.choice((0.5, 0.5, 1, 1, 2))
        degree = max(-5, min(7, degree + rng.randint(-2, 2)))
        yield at, 0.95 * length, channel, base + _step(scale, degree)
        at += length


def _step(scale: tuple[int, ...], degree: int) -> int:
    return 12 * (degree // len(scale)) + scale[degree % len(scale)]


def _played(pieces: list[Piece], label: str, unsure: str, scratch: Path) -> Iterator[Made]:
    """All pieces go in one MIDI file, since the synthesiser is slow to start."""
    events = []
    for slot, (programs, notes) in enumerate(pieces):
        start = slot * _SLOT_S
        for channel, program in enumerate(programs):
            events.append((float(start), mido.Message("program_change", channel=channel, program=program)))
        for at, length, channel, pitch in notes:
            events.append((start + at, mido.Message("note_on", channel=channel, note=pitch, velocity=90)))
            events.append((start + at + length, mido.Message("note_off", channel=channel, note=pitch)))
    track, now = mido.MidiTrack(), 0
    for at, message in sorted(events, key=lambda event: event[0]):
        track.append(message.copy(time=round(at * _TICKS_A_SECOND) - now))
        now += track[-1].time
    score, sound = scratch / "score.mid", scratch / "played.wav"
    mido.MidiFile(tracks=[track]).save(score)
    _run("fluidsynth", "-ni", "-R0", "-C0", "-r", 2 * RATE, "-O", "float", "-F", sound, SOUNDFONT, score)
    for slot, (_, notes) in enumerate(pieces):
        seconds = max(at + length for at, length, *_ in notes) + 0.5
        samples, rate = soundfile.read(
            sound, int(seconds * 2 * RATE), slot * _SLOT_S * 2 * RATE, dtype="float32"
        )
        yield soxr.resample(samples.mean(axis=1), rate, RATE), label, (unsure,), f"{label} {slot}"


def _spoken(scratch: Path) -> Iterator[Made]:
    sound = scratch / "spoken.wav"
    for voice in _VOICES:
        for sentence in _SENTENCES:
            _run("flite", "-voice", voice, "-t", sentence, "-o", sound)
            yield soxr.resample(*read_clip(sound), RATE), "Speech", (), voice


def _sampled() -> Iterator[Made]:
    for prefixes, (label, unsure) in _SAMPLE_LABELS.items():
        for path in sorted(SAMPLES.glob("*.flac")):
            if path.name.startswith(prefixes):
                yield soxr.resample(*read_clip(path), RATE), label, unsure, path.name[:7]


def _run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
