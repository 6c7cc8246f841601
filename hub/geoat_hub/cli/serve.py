"""`geoat-hub serve`"""

from geoat_edge.core.flags import with_settings
from geoat_hub.settings import ServeSettings


@with_settings
def serve(settings: ServeSettings) -> None:
    """Collect the fleet's messages, and serve the pages."""
    from geoat_hub import serving

    serving.serve(settings)
