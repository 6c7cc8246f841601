"""A few windows far from all others come from a wrong clock, and must not stretch a report's period."""

from collections.abc import Sequence
from datetime import datetime, timezone

from geoat_edge.analysis.calendar import DAY_S

_STRAY_DAYS = 30
_STRAY_SHARE, _STRAY_WINDOWS = 0.02, 10

# A start, an end and a number of windows.
Stretch = tuple[float, float, int]


def span_without_strays(
    days: Sequence[Stretch], first: float | None, last: float | None
) -> tuple[float, float, list[Stretch]]:
    """The period for `days`, which are in order, and the stretches outside it. An end that is given stays."""
    stretches = [days[0]]
    for since, until, windows in days[1:]:
        if since - stretches[-1][1] > _STRAY_DAYS * DAY_S:
            stretches.append((since, until, windows))
        else:
            stretches[-1] = (stretches[-1][0], max(until, stretches[-1][1]), stretches[-1][2] + windows)
    most = max(windows for *_, windows in stretches)
    few = max(_STRAY_SHARE * most, min(_STRAY_WINDOWS, most / 2))
    kept = [stretch for stretch in stretches if stretch[2] > few]
    since, until = kept[0][0] if first is None else first, kept[-1][1] if last is None else last
    return since, until, [each for each in stretches if each[1] <= since or each[0] >= until]


def warning_of(strays: Sequence[Stretch]) -> str:
    example = datetime.fromtimestamp(strays[0][0], timezone.utc).date()
    return (
        f"Stray windows far from the others in time, as on {example}, left out of figures by time: "
        f"{sum(windows for *_, windows in strays):,}. --from and --to can take them in."
    )
