"""Draws a node's clips, evenly over the time that it listens.

Each of two draws keeps the best window so far, and they give it up by turns. For the random draw, the best
is that with the highest random number, so every window that may be taken has the same chance.
"""

import contextlib
import logging
import random
from collections.abc import Callable
from datetime import date, datetime, timezone
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from geoat_edge.clips.choosing import doubts, has_hint, hears_speech, voices_among
from geoat_edge.clips.sealing import LARGEST_CLIP, ClipNote, Why, compress, seal
from geoat_edge.clips.settings import WINDOWS_A_DAY
from geoat_edge.core.errors import UsageError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.files import write_atomically
from geoat_edge.core.messages import WINDOW_S, Record, is_deaf
from geoat_edge.fleet.keys import read_key
from geoat_edge.fleet.state import trusted_key
from geoat_edge.settings import RunSettings
from geoat_edge.sinks.sink import Findings, Sound
from geoat_edge.sources.source import Window

log = logging.getLogger(__name__)

FILE = "clips.json"
# A power cut costs the draws this many windows, and no sound stays in memory for longer.
SAVE_EVERY = 60
# So that one common class, or one busy rule, does not fill the chosen half.
RECENT_CHOICES = 3
Draw = Literal["random", "chosen"]


class Candidate(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    id: str
    merit: float
    about: str | None
    sealed: bytes = b""


class State(BaseModel):
    format: Literal[1] = 1
    day: date | None = None
    clips_today: int = 0
    bytes_today: int = 0
    credit: int = 0
    """Grows by the clips of a day with each window. A turn costs the windows of a day."""
    turn: Draw = "random"
    recent: list[str] = []
    terms: str = ""
    """What the candidates were taken under."""
    candidates: dict[Draw, Candidate] = {}


class Sampler:
    def __init__(
        self,
        settings: RunSettings,
        faults: FaultRegister,
        send: Callable[[bytes], object],
        chance: Callable[[], float] = random.random,
    ) -> None:
        assert settings.fleet_key
        self._settings, self._faults, self._send, self._chance = settings, faults, send, chance
        self._hub, self._key = read_key(settings.fleet_key).id, trusted_key(settings)
        self._unsealed: dict[Draw, tuple[ClipNote, Window]] = {}
        self._unsaved = 0
        self.state = self._load()

    def hear(self, sound: Sound, findings: Findings, today: date | None = None) -> None:
        assert findings.record
        state, today = self.state, today or _today()
        if state.day != today:
            state.day, state.clips_today, state.bytes_today = today, 0, 0
        withheld = [label for label in sound.scores if label not in sound.thresholds]
        voices = [] if self._settings.clips_with_voices else voices_among(sound.scores)
        terms = repr((self._settings.node, self._hub, sorted(withheld), bool(voices), sound.coarsen))
        if terms != state.terms:  # what waits may hold a class or a position that may no longer go out
            state.terms, state.candidates, self._unsealed = terms, {}, {}
        if self._can_screen(sound, findings.record) and _may_be_taken(
            sound, findings.record, withheld + voices
        ):
            self._offer(sound, findings, [label for label in voices if label not in withheld])
        state.credit += self._settings.planned_clips
        self._unsaved += 1
        if state.credit >= WINDOWS_A_DAY:
            state.credit -= WINDOWS_A_DAY
            self._take_turn()
        if self._unsaved >= SAVE_EVERY:
            self.save()

    def save(self) -> bool:
        for draw in list(self._unsealed):
            self._seal(draw)
        self._unsaved, problem = 0, None
        try:
            write_atomically(self._settings.state_path(FILE), self.state.model_dump_json().encode(), 0o600)
        except OSError as error:
            problem = f"no clips are sent, since their budget cannot be saved: {error.strerror}"
        self._faults.set("clips.disk", problem)
        return not problem

    def _can_screen(self, sound: Sound, record: Record) -> bool:
        able = self._settings.clips_with_voices or hears_speech(sound.scores)
        problem = f"no clips are taken, since {record.model} has no class Speech to keep voices out by"
        self._faults.set("clips.model", None if able else problem)
        return able

    def _offer(self, sound: Sound, findings: Findings, screened: list[str]) -> None:
        record = findings.record
        assert record
        offers: dict[Draw, tuple[float, Why, str | None]] = {"random": (self._chance(), "random", None)}
        if choice := self._choice(sound, findings):
            offers["chosen"] = choice
        for draw, (merit, why, about) in offers.items():
            if (best := self.state.candidates.get(draw)) and best.merit >= merit:
                continue
            self.state.candidates[draw] = Candidate(id=record.id, merit=merit, about=about)
            note = ClipNote.model_construct(
                id=record.id,
                why=why,
                about=about,
                start=record.start,
                position=record.position,
                coarsen=sound.coarsen,
                level=record.level,
                model=record.model,
                scores={label: sound.scores[label] for label in sound.thresholds},
                thresholds=dict(sound.thresholds),
                screened=screened,
            )
            self._unsealed[draw] = note, sound.window

    def _choice(self, sound: Sound, findings: Findings) -> tuple[float, Why, str] | None:
        """An alert's start beats any doubt, unless its rule gave one of the last clips."""
        reasons: list[tuple[float, Why, str]] = [
            *((doubt, "unsure", label) for label, doubt in doubts(sound.scores, sound.thresholds).items()),
            *((1.5, "alert", alert.rule) for alert in findings.alerts if alert.state == "start"),
        ]
        recent = self.state.recent
        return max(
            ((merit / 2 ** recent.count(about), why, about) for merit, why, about in reasons), default=None
        )

    def _take_turn(self) -> None:
        state, draw = self.state, self.state.turn
        state.turn = "chosen" if draw == "random" else "random"
        ids = [candidate.id for candidate in state.candidates.values()]
        if len(set(ids)) < len(ids):  # the random draw keeps the window, or it would lack the hard ones
            del state.candidates["chosen"]
            self._unsealed.pop("chosen", None)
        if state.clips_today >= self._settings.clips_a_day:
            return
        self._seal(draw)
        clip = state.candidates.pop(draw, None)
        if not clip or state.bytes_today + len(clip.sealed) > self._settings.clip_bytes_a_day:
            return
        state.clips_today += 1
        state.bytes_today += len(clip.sealed)
        if clip.about:
            state.recent = [*state.recent, clip.about][-RECENT_CHOICES:]
        if self.save():  # first, so that no crash can spend the budget twice
            self._send(clip.sealed)

    def _seal(self, draw: Draw) -> None:
        if draw not in self._unsealed:
            return
        note, window = self._unsealed.pop(draw)
        candidate = self.state.candidates.pop(draw)
        with contextlib.suppress(UsageError):  # the key's file has gone since the start
            self._key = trusted_key(self._settings)
        candidate.sealed = seal(compress(note, window.samples, window.rate), self._settings.node, self._key)
        fits = len(candidate.sealed) <= LARGEST_CLIP
        problem = f"no clips are sent, since the scores of {len(note.scores)} classes make them too large"
        self._faults.set("clips.size", None if fits else problem)
        if fits:
            self.state.candidates[draw] = candidate

    def _load(self) -> State:
        path = self._settings.state_dir / FILE
        try:
            return State.model_validate_json(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return State()
        except (OSError, ValidationError):
            log.warning("%s is damaged or from a newer geoat, so today's clips count as sent", path)
            return State(day=_today(), clips_today=self._settings.clips_a_day)


def _may_be_taken(sound: Sound, record: Record, screened: list[str]) -> bool:
    if is_deaf(record.flags) or "gap" in record.flags or record.duration_s < WINDOW_S - 1:
        return False
    is_tagged = any(tag.label in screened for tag in record.tags)
    return not (is_tagged or has_hint(screened, sound.scores, sound.model_thresholds))


def _today() -> date:
    return datetime.now(timezone.utc).date()
