"""The rule file. docs/alerts.md describes it."""

import difflib
import re
from collections.abc import Collection
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from geoat_edge.core.errors import UsageError, first_problem
from geoat_edge.core.files import read_toml
from geoat_edge.core.messages import LevelUnit
from geoat_edge.settings import RuleSettings

MOST_RULES = 200
DAY_MINUTES = 24 * 60
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_GROUPS = {"weekdays": "mon-fri", "weekday": "mon-fri", "weekends": "sat-sun", "weekend": "sat-sun"}
_DASH = r"\s*(?:[-\u2013\u2014]|\bto\b)\s*"
_CLOCK = r"(\d\d?)(?:[:.]([0-5]\d))?"
_UNITS = dict.fromkeys(["dbspl", "db", "dba", "db(a)"], "dB SPL") | {"dbfs": "dBFS"}


def _hours(text: Any) -> tuple[int, int]:
    """Minutes from midnight to the start, and the length in minutes."""
    if match := re.fullmatch(_CLOCK + _DASH + _CLOCK, str(text).strip()):
        start, end = (int(match[at]) * 60 + int(match[at + 1] or 0) for at in (1, 3))
        if start != end and max(start, end) <= DAY_MINUTES:
            return start % DAY_MINUTES, (end - start) % DAY_MINUTES or DAY_MINUTES
    raise ValueError(f'{text!r} must be two different times, as in "23:00-07:00"')


def _days(given: Any) -> set[int]:
    def number(name: str) -> int:
        for index, day in enumerate(_DAYS):
            if len(name) > 1 and day.startswith(name):
                return index
        raise ValueError(f'{name!r} is not a day; write them as in ["Mon-Fri", "Sun"]')

    days: set[int] = set()
    for part in ",".join(map(str, given if isinstance(given, list) else [given])).lower().split(","):
        ends = re.split(_DASH, _DAY_GROUPS.get(part.strip(), part.strip()), maxsplit=1)
        first, last = number(ends[0]), number(ends[-1])
        days |= {(first + step) % 7 for step in range((last - first) % 7 + 1)}
    return days


Number = Annotated[float, Field(strict=True)]


class Rule(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True, defer_build=True
    )

    name: str = Field(min_length=1, max_length=64)
    labels: Annotated[
        tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
    ] = ()
    LAeq_over: Number | None = None
    LAFmax_over: Number | None = None
    unit: Annotated[
        LevelUnit, BeforeValidator(lambda unit: _UNITS.get(str(unit).lower().replace(" ", ""), unit))
    ] = "dB SPL"
    minutes: Number | None = Field(default=None, gt=0, le=DAY_MINUTES)
    hours: Annotated[tuple[int, int], BeforeValidator(_hours)] | None = None
    days: Annotated[frozenset[int], BeforeValidator(_days)] | None = None

    @field_validator("name")
    @classmethod
    def _is_one_line(cls, name: str) -> str:
        if not name.isprintable():
            raise ValueError("must be one line of text")
        return name

    @model_validator(mode="after")
    def _can_hold_and_cease(self) -> "Rule":
        if not (self.labels or self.limits):
            raise ValueError("a rule needs labels, LAeq_over or LAFmax_over")
        if self.unit == "dB SPL" and min(self.limits, default=0) < 0:
            raise ValueError('no street is below 0 dB SPL; add unit = "dBFS" if that is meant')
        if self.unit == "dBFS" and max(self.limits, default=0) > 0:
            raise ValueError("no level is above 0 dBFS; leave the unit out for dB SPL")
        return self

    @property
    def limits(self) -> list[float]:
        return [limit for limit in (self.LAeq_over, self.LAFmax_over) if limit is not None]

    @property
    def is_timed(self) -> bool:
        return bool(self.hours or self.days)

    def applies_at(self, local: datetime) -> bool:
        """Hours that cross midnight belong to the day on which they begin."""
        start, length = self.hours or (0, DAY_MINUTES)
        days_back, minutes_in = divmod(local.hour * 60 + local.minute - start, DAY_MINUTES)
        return minutes_in < length and (not self.days or (local.weekday() + days_back) % 7 in self.days)


def read_rules(settings: RuleSettings, labels: Collection[str]) -> list[Rule]:
    """`labels` are the classes that are published. A UsageError names the line of the first mistake."""
    if not (path := settings.rules):
        return []
    document, text = read_toml(path, "rule file")
    tables = document.pop("rule", [])
    if document or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        place = _place(path, text, -1, next(iter(document), "rule"))
        raise UsageError(f"{place}: each rule must start with the line [[rule]]")
    if len(tables) > MOST_RULES:
        raise UsageError(f"{path} has more than {MOST_RULES} rules")
    rules: list[Rule] = []
    for index, table in enumerate(tables):
        try:
            rules.append(_checked(table, rules, settings, labels))
        except ValueError as error:
            problem = first_problem(error) if isinstance(error, ValidationError) else str(error)
            raise UsageError(
                f"{_place(path, text, index, re.split('[:.]', problem)[0])}: {problem}"
            ) from None
    return rules


def _checked(
    table: dict[str, Any], earlier: list[Rule], settings: RuleSettings, labels: Collection[str]
) -> Rule:
    keys = {key.lower(): key for key in Rule.model_fields}
    for key in table:
        if key not in Rule.model_fields:
            close = difflib.get_close_matches(key.lower(), keys, n=1)
            hint = f"did you mean {keys[close[0]]}?" if close else f"a rule has {', '.join(keys.values())}"
            raise ValueError(f"{key}: unknown key; {hint}")
    rule = Rule.model_validate(table)
    if any(rule.name.casefold() == other.name.casefold() for other in earlier):
        raise ValueError(f"name: another rule is called {rule.name!r}")
    if rule.is_timed and not settings.timezone:
        raise ValueError(f"{'hours' if rule.hours else 'days'}: say in which zone, with --timezone")
    spelt = {label.casefold(): label for label in labels}
    for label in rule.labels:
        if label.casefold() in map(str.casefold, settings.withhold):
            raise ValueError(f"labels: {label!r} is withheld, and an alert would give it away")
        if label.casefold() not in spelt:
            raise ValueError(f"labels: the model has no class {label!r}; it has {', '.join(labels)}")
    return rule.model_copy(update={"labels": tuple(spelt[label.casefold()] for label in rule.labels)})


def _place(path: Path, text: str, index: int, key: str) -> str:
    """The line of `key` in rule number `index`, or else that rule's first. TOML's parser keeps no lines."""
    rule, found = -1, 1
    for number, line in enumerate(text.split("\n"), 1):
        if re.match(r"\s*\[\[\s*rule\s*\]\]", line):
            rule += 1
            found = number if rule == index else found
        elif index in (rule, -1) and re.match(rf"[\s\[\"']*{re.escape(key)}[\"']?\s*[=\]]", line):
            return f"{path}, line {number}"
    return f"{path}, line {found}"
