"""`geoat-edge doctor`"""

import typer

from geoat_edge.core.flags import with_settings
from geoat_edge.settings import RunSettings


@with_settings
def doctor(settings: RunSettings) -> None:
    """Check the microphone, GPS, model, map, broker, clock and disk that `run` would use."""
    from geoat_edge.daemon.doctor import Doctor

    failed = False
    for finding in Doctor(settings).examine():
        print(f"{finding.verdict:5} {finding.part:11} {finding.text}", flush=True)
        failed |= finding.verdict == "FAIL"
    raise typer.Exit(int(failed))
