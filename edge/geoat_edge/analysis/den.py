"""Lday, Levening, Lnight and Lden, as Directive 2002/49/EC defines them."""

from geoat_edge.analysis.calendar import PENALTIES_DB, Calendar
from geoat_edge.analysis.sums import decibels

NAMES = ("Lday", "Levening", "Lnight", "Lden")


def den(hourly: str, keys: str, calendar: Calendar) -> str:
    """A query for the levels by `keys`, from a relation with the local `hour`, `seconds` and `energy`.

    A part of the day has a level only if at least half of its clock hours were sampled.
    """
    levels, terms = [], []
    for part, (name, hours, penalty) in enumerate(zip(NAMES, calendar.hours, PENALTIES_DB, strict=False)):
        only = f"FILTER ({calendar.part('hour')} = {part})"
        enough = f"bit_count(bit_or(1::BIGINT << hour) {only}) >= {hours / 2}" if calendar.zone else "false"
        level = decibels(f"sum(energy) {only}", f"sum(seconds) {only}")
        levels.append(f"CASE WHEN {enough} THEN {level} END AS {name}")
        terms.append(f"{hours} * pow(10, ({name} + {penalty}) / 10)")
    return f"""
        SELECT *, 10 * log10(({" + ".join(terms)}) / 24) AS Lden
        FROM (SELECT {keys}, {", ".join(levels)} FROM {hourly} WHERE hour IS NOT NULL GROUP BY {keys})"""


def rounded(summary: str = "") -> str:
    """SQL that selects the four levels, or a `summary` of each, such as the median."""
    return ", ".join(f"round({summary}({name}), 1) AS {name}" for name in NAMES)
