"""`geoat-edge doctor`"""

import json
from typing import Annotated

import typer

from geoat_edge.core.flags import with_settings
from geoat_edge.core.text import printable
from geoat_edge.settings import RunSettings


@with_settings
def doctor(
    settings: RunSettings,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document instead.")] = False,
) -> None:
    """Check the microphone, GPS, model, map, broker, clock and disk that `run` would use."""
    from geoat_edge.daemon.doctor import Doctor

    failed, checks = False, []
    for part, (verdict, text, facts) in Doctor(settings).examine():
        failed |= verdict == "FAIL"
        checks.append({"part": part, "verdict": verdict, "text": text, **facts})
        if not as_json:
            print(f"{verdict:5} {part:11} {printable(text)}", flush=True)
    if as_json:
        print(json.dumps({"node": settings.node, "ok": not failed, "checks": checks}, indent=2))
    raise typer.Exit(int(failed))
