"""`geoat-edge run`"""

from geoat_edge.core.flags import with_settings
from geoat_edge.core.program import importing
from geoat_edge.settings import RunSettings


@with_settings
def run(settings: RunSettings) -> None:
    """Tag the microphone's sound, 10 s at a time, until stopped."""
    with importing():
        from geoat_edge.daemon.run import run

    run(settings)
