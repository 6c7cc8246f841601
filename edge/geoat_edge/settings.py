"""The settings of `run`, `replay` and `doctor`, composed from those of each part."""

import re
from datetime import datetime
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from geoat_edge.clips.settings import ClipSettings
from geoat_edge.core.messages import Position
from geoat_edge.core.settings import (
    AddsUp,
    Changeable,
    NodeSettings,
    Settings,
    Shown,
    StateSettings,
    UserPath,
)
from geoat_edge.core.zones import ZoneName
from geoat_edge.maps.settings import MapSettings
from geoat_edge.model.settings import ModelSettings
from geoat_edge.mqtt.settings import PublishSettings
from geoat_edge.position.settings import GpsSettings, PositionSettings
from geoat_edge.sources.settings import ChannelSettings, MicrophoneSettings


def _labels(given: Any) -> Any:
    return [label.strip() for label in given.split(",") if label.strip()] if isinstance(given, str) else given


def _thresholds(given: Any) -> Any:
    """From a table, or from LABEL=SCORE in a list or joined by commas."""
    if not isinstance(given, str | list | tuple):
        return given
    text = given if isinstance(given, str) else ",".join(map(str, given))
    if not all(re.fullmatch(r"[^=]+=\s*[\d.]+", pair) for pair in _labels(text)):
        raise ValueError(f"write {text!r} as LABEL=SCORE, such as Siren=0.7")
    return {label.strip(): score for label, _, score in (pair.partition("=") for pair in _labels(text))}


class WithholdSettings(StateSettings):
    withhold: Annotated[
        tuple[str, ...],
        BeforeValidator(_labels),
        Shown("LABEL,..."),
        Changeable,
        AddsUp(lambda earlier, later: tuple(dict.fromkeys(earlier + later))),
    ] = Field(default=(), description="Classes to leave out of every tag, score, event and alert.")


class RecordSettings(WithholdSettings, NodeSettings):
    """What goes into a record, and what stays out."""

    scores: Annotated[bool, Changeable] = Field(
        default=False, description="Add every class's score to each record."
    )
    bands: Annotated[bool, Changeable] = Field(
        default=False, description="Add third-octave band levels to each record."
    )
    calibration_db: Annotated[float | None, Shown("DB")] = Field(
        default=None,
        ge=0,
        le=250,
        description="dB SPL minus dBFS for this microphone.  [default: what `calibrate` stored, for `run`]",
    )
    coarsen: Annotated[float | None, Shown("METRES"), Changeable, AddsUp(max)] = Field(
        default=None, gt=0, le=100_000, description="Give positions only as the centre of a cell this wide."
    )
    threshold: Annotated[
        dict[str, Annotated[float, Field(gt=0, le=1)]],
        BeforeValidator(_thresholds),
        Shown("LABEL=SCORE"),
        Changeable,
        AddsUp(lambda earlier, later: {name: earlier[name] for name in earlier if name not in later} | later),
    ] = Field(
        default={},
        exclude_if=lambda given: not given,
        description="The score from which a class is tagged.  [default: the model's]",
    )


class RuleSettings(WithholdSettings):
    rules: Annotated[UserPath | None, Shown("FILE"), Changeable] = Field(
        default=None, description="TOML file of the rules that raise alerts."
    )
    timezone: ZoneName = Field(
        default=None,
        description="The zone of rules' hours, and of times that name none: Europe/Helsinki, UTC or +02:00.",
    )


class MetricsSettings(Settings):
    metrics: Annotated[tuple[str, Annotated[int, Field(ge=1, le=65535)]] | None, Shown("[HOST:]PORT")] = (
        Field(default=None, description="Serve Prometheus metrics there; HOST is 127.0.0.1 unless given.")
    )
    health_every: Annotated[int, Shown("SECONDS")] = Field(
        default=300, ge=60, le=300, description="How often a node that has no news sends its health."
    )

    @field_validator("metrics", mode="before")
    @classmethod
    def _split_address(cls, address: Any) -> Any:
        host, _, port = str(address).rpartition(":")
        return address and (host.strip("[]") or "127.0.0.1", port)


class ArchiveSettings(ChannelSettings):
    track: Annotated[UserPath | None, Shown("FILE")] = Field(
        default=None, description="A GPX or NMEA track that gives each window's position."
    )
    start: Annotated[datetime | None, Shown("TIME")] = Field(
        default=None,
        description="When the first file starts, as 2027-01-02T08:15:30Z; the others follow without a pause."
        "  [default: each file's metadata or name]",
    )
    output: Annotated[UserPath | None, Shown("FILE")] = Field(
        default=None, description="Write here, in the format that the extension names.  [default: stdout]"
    )
    events: Annotated[UserPath | None, Shown("FILE")] = Field(
        default=None, description="Also write events here."
    )
    alerts: Annotated[UserPath | None, Shown("FILE")] = Field(
        default=None, description="Also write the alerts of --rules here."
    )
    overwrite: bool = Field(default=False, description="Replace an output that exists.")
    jobs: Annotated[int | None, Shown("N")] = Field(
        default=None,
        ge=0,
        le=1024,
        description="Processes that tag; 0 uses every core.  [default: as many as pay off and fit in memory]",
    )
    scheduler: Annotated[str | None, Shown("ADDRESS")] = Field(
        default=None, description="Tag on this Dask cluster, whose workers see the same paths."
    )

    @field_validator("start", mode="before")
    @classmethod
    def _is_not_a_number(cls, start: Any) -> Any:
        if str(start).replace(".", "").isdigit():  # pydantic would read 20270102 as seconds since 1970
            raise ValueError(f"write {start} as a date and time, such as 2027-01-02T08:15:30Z")
        return start


# Flags are listed in `--help` from the last base to the first.
class PipelineSettings(
    PublishSettings, RuleSettings, RecordSettings, ModelSettings, MapSettings, PositionSettings
):
    def fixed_position(self) -> Position | None:
        return self.position and Position(lat=self.position[0], lon=self.position[1], source="fixed")


class RunSettings(MetricsSettings, PipelineSettings, ClipSettings, GpsSettings, MicrophoneSettings):
    pass


class ReplaySettings(PipelineSettings, ArchiveSettings):
    pass
