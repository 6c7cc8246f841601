"""The HTML page: its template, style and scripts, plotly.js and the summary, in one file."""

import base64
import gzip
import json
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
from markupsafe import Markup

from geoat_edge.analysis.database import Row
from geoat_edge.analysis.selection import Selection, Source
from geoat_edge.report.summary import summarise

if TYPE_CHECKING:
    from geoat_edge.maps.pack import Pack

_SCRIPTS = ("common.js", "charts.js", "map.js", "period.js", "narrow.js", "page.js")


def report_page(
    source: Source,
    selection: Selection,
    title: str,
    names: Mapping[str, str | None] | None = None,
    pack: "Pack | None" = None,
    calibrations: Sequence[Row] = (),
    warnings: Sequence[str] = (),
) -> str:
    summary = summarise(source, selection) | {"names": dict(names or {}), "calibrations": list(calibrations)}
    return render_page(summary | {"backdrop": streets(pack, summary), "warnings": list(warnings)}, title)


def streets(pack: "Pack | None", summary: Row) -> Row | None:
    if pack is None:
        return None
    from geoat_edge.report.backdrop import backdrop

    views = summary["views"]
    places = [place for view in views for place in view["sites"] + (view.get("route") or {}).get("spots", [])]
    return backdrop(pack, [(place["lat"], place["lon"]) for place in places if place["lat"] is not None])


def render_page(summary: Row, title: str) -> str:
    own = Path(__file__).parent
    plotly = find_spec("plotly")  # importing it is slow
    assert plotly and plotly.origin
    scripts = [Path(plotly.origin).parent / "package_data/plotly.min.js", *(own / name for name in _SCRIPTS)]
    data = json.dumps({"dated": True} | summary, separators=(",", ":"), allow_nan=False).encode()
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string((own / "page.html").read_text("utf-8")).render(
        title=title,
        summary=Markup(base64.b64encode(gzip.compress(data, 3, mtime=0)).decode()),
        style=Markup((own / "page.css").read_text("utf-8")),
        scripts=[Markup(path.read_text("utf-8")) for path in scripts],
    )
