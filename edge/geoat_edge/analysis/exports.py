"""Views as flat rows, for CSV and GeoJSON. Times are in UTC, as in messages."""

from datetime import datetime, timezone

from geoat_edge.analysis.database import Row
from geoat_edge.core.messages import format_time


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else format_time(datetime.fromtimestamp(seconds, timezone.utc))


def period_rows(view: Row) -> list[Row]:
    """The steps of the timeline, with each class's share of the time."""
    line = view["timeline"]
    return [
        {"node": view["node"], "start": _time(start), "end": _time(line["end"][at]), "unit": view["unit"]}
        | {name: line[name][at] for name in ("seconds", "LAeq", "LAFmax", "LA90")}
        | {f"percent_{c['label']}": row[at] for c, row in zip(view["classes"], line["classes"], strict=True)}
        for at, start in enumerate(line["start"])
    ]


def site_rows(view: Row) -> list[Row]:
    about = {"unit": view["unit"], "from": _time(view["first"]), "to": _time(view["last"])}
    return [site | {"since": _time(site["since"])} | about for site in view["sites"]]


def route_rows(view: Row) -> list[Row]:
    """Of what `routes` gives."""
    return [
        {name: spot[name] for name in ("lat", "lon", "LAeq", "LAFmax", "seconds")}
        | {"unit": view["unit"], "cell_m": view["cell_m"], "tags": ";".join(spot["labels"])}
        | {"tag_percents": ";".join(map(str, spot["percents"]))}
        for spot in view["spots"]
    ]
