"""`geoat-hub user`"""

import logging
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from geoat_edge.core.flags import with_settings
from geoat_edge.core.program import new_app
from geoat_hub.settings import DataSettings

if TYPE_CHECKING:
    from geoat_hub.access.users import Right

log = logging.getLogger(__name__)
app = new_app("Who may sign in. Once there is a user, everyone must.")
Name = Annotated[str, typer.Argument(metavar="NAME")]


@app.command()
@with_settings
def add(
    name: Name,
    settings: DataSettings,
    admin: Annotated[bool, typer.Option("--admin", help="May also rename, erase and send orders.")] = False,
    clips: Annotated[bool, typer.Option("--clips", help="May also listen to clips.")] = False,
) -> None:
    """Add a user, or replace one's password and rights. The password is asked for, or read from a pipe."""
    from geoat_hub.hub import Hub

    hub = Hub(settings, create=True)
    if sys.stdin.isatty():
        password = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    else:
        password = sys.stdin.readline(10_000).removeprefix("\ufeff").rstrip("\r\n")
    granted: dict[Right, bool] = {"view": True, "admin": admin, "listen": clips}
    hub.users.save(name, password, rights := tuple(right for right in granted if granted[right]))
    log.info("%s has these rights in %s: %s", name, hub.folder, ", ".join(rights))


@app.command()
@with_settings
def remove(name: Name, settings: DataSettings) -> None:
    """Remove a user, who is signed out at once."""
    from geoat_hub.hub import Hub

    hub = Hub(settings)
    hub.users.remove(name)
    if not hub.users.any():
        log.warning("no user is left: a hub on loopback is open again, and any other lets nobody in")


@app.command("list")
@with_settings
def list_(settings: DataSettings) -> None:
    """Print each user's name and rights."""
    from geoat_hub.hub import Hub

    for user in Hub(settings).users.all():
        print(f"{user.name}\t{', '.join(user.rights)}")
