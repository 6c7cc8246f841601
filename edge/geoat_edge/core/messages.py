"""The messages that a node emits. Field names are public; docs/messages.md describes them."""

from collections.abc import Container
from datetime import datetime, timezone
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, PlainSerializer, WithJsonSchema

WINDOW_S = 10


def format_time(time: datetime) -> str:
    return time.astimezone(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


Time = Annotated[
    AwareDatetime,
    PlainSerializer(format_time, when_used="json"),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
Clock = Literal["ntp", "gps", "file", "given", "unsynced"]
ContextState = Literal["fresh", "stale", "none"]
Flag = Literal["dead", "stuck", "clipped", "gap", "faint"]
LevelUnit = Literal["dBFS", "dB SPL"]
EndReason = Literal["ceased", "hours", "no_input", "rule_changed", "stopped", "crash"]


def is_deaf(flags: Container[str]) -> bool:
    """Whether the input was no sound at all, so that neither its scores nor its levels mean anything."""
    return "dead" in flags or "stuck" in flags


def _absent(value: object) -> bool:
    return value is None


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True, validate_by_name=True, defer_build=True)


class Versioned(Message):
    schema_version: Literal[1] = Field(default=1, alias="schema")


class Position(Message):
    lat: float = Field(ge=-90, le=90)
    lon: float = Field(ge=-180, le=180)
    source: Literal["gps", "fixed", "track", "file"]
    age_s: float | None = Field(default=None, description="Seconds to the fix; null for a fixed position.")
    speed_m_s: float | None = Field(default=None, exclude_if=_absent, description="Over the ground.")
    accuracy_m: float | None = Field(
        default=None, exclude_if=_absent, description="The receiver's estimate of its horizontal error."
    )


class Tag(Message):
    label: str
    score: float


class Level(Message):
    unit: LevelUnit
    LAeq: float
    LCeq: float
    LZeq: float
    LAFmax: float
    LCpeak: float
    LA10: float
    LA90: float
    LAeq_1s: list[float] | None = Field(
        default=None, exclude_if=_absent, description="The LAeq of each second, to 0.1 dB."
    )
    bands: dict[str, float] | None = Field(
        default=None, exclude_if=_absent, description="Unweighted third-octave Leq by nominal centre in Hz."
    )


class Record(Versioned):
    """One window of sound."""

    id: str
    node: str
    start: Time | None
    duration_s: float
    clock: Clock
    position: Position | None
    context: ContextState
    tags: list[Tag]
    level: Level
    flags: list[Flag]
    model: str
    scores: dict[str, float] | None = Field(default=None, exclude_if=_absent)
    file: str | None = Field(default=None, exclude_if=_absent)
    offset_s: float | None = Field(default=None, exclude_if=_absent)


class Event(Versioned):
    """Consecutive windows in which one class was heard."""

    id: str
    node: str
    label: str
    start: Time | None
    end: Time | None
    duration_s: float
    clock: Clock
    position: Position | None = Field(description="Where the score peaked.")
    peak_score: float
    unit: LevelUnit
    LAeq: float
    LAFmax: float
    model: str
    file: str | None = Field(default=None, exclude_if=_absent)
    offset_s: float | None = Field(default=None, exclude_if=_absent)


class Alert(Versioned):
    """A rule began or ceased to hold. An end tells of the whole alert, a start of what raised it."""

    id: str = Field(description="A start and its end differ only in the last part, which is the state.")
    node: str
    rule: str
    state: Literal["start", "end"]
    time: Time | None = Field(description="When the state changed, however late the message comes.")
    start: Time | None = Field(description="When the sound that raised the alert began.")
    duration_s: float = Field(description="Of the sound so far.")
    clock: Clock
    position: Position | None
    tags: list[Tag] = Field(description="The classes heard, each with its highest score.")
    unit: LevelUnit
    LAeq: float
    LAFmax: float
    reason: EndReason | None = Field(default=None, exclude_if=_absent, description="Why it ended.")
    file: str | None = Field(default=None, exclude_if=_absent)
    offset_s: float | None = Field(default=None, exclude_if=_absent)


class Fault(Message):
    """One thing that is wrong with a node."""

    code: str = Field(description="The part and the kind, such as microphone.dead.")
    since: Time
    text: str


class Delivery(Message):
    """The state of the outbox and of the link to the broker. Counts start with the process."""

    connected: bool
    queued: int = Field(description="Messages that the broker has not acknowledged, refused ones included.")
    refused: int = Field(description="Queued messages that the broker denied or that are too large for it.")
    dropped: int = Field(description="Messages given up because the outbox was too old or too full.")
    durable: bool = Field(description="False while the disk fails and new messages wait in memory.")
    faults: list[str]


class Input(Message):
    """What the node listens to."""

    name: str = Field(description="The microphone's name, or a stream's URL without its secrets.")
    channel: int = Field(description="Counted from 1.")


class Calibration(Message):
    """What turns dBFS into dB SPL."""

    offset_db: float
    origin: Literal["calibrator", "typed"]
    time: Time | None = Field(default=None, description="Null for an offset from the settings.")


class Privacy(Message):
    """What the node keeps out of its messages."""

    withhold: list[str]
    coarsen: float | None = Field(description="The width of a position's cell, in metres.")


class Orders(Message):
    """How far the node has followed its hub."""

    key: str = Field(description="The id of the hub's key that the node trusts.")
    received: int | None = Field(default=None, description="The serial of the newest genuine order.")
    in_force: int | None = Field(default=None, description="That of the newest which it has carried out.")
    refused: str | None = Field(default=None, exclude_if=_absent, description="Why the newest is not.")
    map: str | None = Field(default=None, exclude_if=_absent, description="The ordered map that is in use.")
    pinned: bool | None = Field(default=None, exclude_if=_absent, description="Its config names a model.")
    classes: list[str] | None = Field(
        default=None, exclude_if=_absent, description="Those that an order may name; left out if over 100."
    )


class Sampling(Message):
    """The node sends its hub clips of sound."""

    a_day: int
    with_voices: bool = Field(description="Whether windows with a hint of voices are taken too.")


class Health(Versioned):
    """How the node is doing. Counts start with the process."""

    node: str
    time: Time
    clock: Clock
    version: str
    uptime_s: float
    faults: list[str] = Field(description="One sentence for each thing that is wrong now.")
    windows: int
    last_window_age_s: float | None
    latency_ms: float | None = Field(description="From the end of the last window to its record.")
    model: str
    backend: str
    audio_gaps: int
    dropped_windows: int
    fix_age_s: float | None
    context: ContextState
    map_coverage: float | None = Field(description="Share of the last hour's windows that had a context.")
    unknown_tags: int = Field(description="OSM tags in the present square that the model's table lacks.")
    delivery: Delivery | None
    memory_mb: float
    temperature_c: float | None
    fault_details: list[Fault] = Field(default=[], description="`faults`, each with its code and start.")
    microphone: Input | None = None
    calibration: Calibration | None = None
    privacy: Privacy | None = None
    config_digest: str | None = Field(default=None, description="Equal on nodes that are set up alike.")
    alerts: list[str] = Field(default=[], description="The rules that hold now.")
    orders: Orders | None = Field(default=None, exclude_if=_absent, description="Only with a fleet key.")
    clips: Sampling | None = Field(default=None, exclude_if=_absent, description="Only while it is on.")
