"""`geoat-hub key`"""

from geoat_edge.core.flags import with_settings
from geoat_edge.core.program import new_app
from geoat_hub.settings import DataSettings

app = new_app("")


@app.command()
@with_settings
def key(settings: DataSettings) -> None:
    """Print the hub's public key, as the file that a node's --fleet-key takes."""
    from geoat_hub.fleet.keyring import Keyring
    from geoat_hub.hub import Hub

    print(Keyring(Hub(settings, create=True).folder).present().public.model_dump_json(indent=1))
