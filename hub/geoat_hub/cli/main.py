"""The `geoat-hub` program. Command modules import their work lazily, so that `--help` is quick."""

import importlib
import importlib.util
import logging
import sqlite3
import sys

from geoat_edge.core.program import new_app, run_app
from geoat_hub.cli import users
from geoat_hub.cli.records import erase, export, import_, name
from geoat_hub.cli.serve import serve
from geoat_hub.parts import PACKAGES

app = new_app("Keep a fleet's records, and show them.")
for command in (serve, import_, export, name, erase):
    app.command(command.__name__.rstrip("_"))(command)
app.add_typer(users.app, name="user")
for package in PACKAGES:
    if importlib.util.find_spec(f"{package}.commands"):
        app.add_typer(importlib.import_module(f"{package}.commands").app)


def main() -> None:
    logging.getLogger("geoat_hub").parent = logging.getLogger("geoat_edge")  # to log as the node does
    try:
        run_app(app)
    except sqlite3.DatabaseError as error:
        sys.exit(f"error: cannot use hub.sqlite: {error}")
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] not in ("starlette", "uvicorn", "argon2", "apprise"):
            raise
        sys.exit("error: the hub's libraries are missing; install them with: pip install 'geoat[hub]'")
