"""One hub's folder, opened. Any number of commands may hold it open beside one `serve`."""

import os
import secrets
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geoat_edge.analysis.calendar import Calendar
from geoat_edge.core.errors import UsageError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.settings import StateSettings
from geoat_edge.core.zones import zone_named
from geoat_edge.mqtt.client import Client
from geoat_hub.access.users import Users
from geoat_hub.parts import parts
from geoat_hub.settings import DataSettings, ServeSettings
from geoat_hub.store.database import Database
from geoat_hub.store.layout import parquet
from geoat_hub.store.store import Store
from geoat_hub.store.tables import WINDOWS

if TYPE_CHECKING:
    from geoat_edge.maps.pack import Pack


class Stopping(Exception):
    """Ends a chore's long work."""


class Hub:
    def __init__(self, settings: DataSettings, create: bool = False) -> None:
        """Without `create`, a mistyped --data is an error and not an empty hub."""
        self.folder = settings.data.absolute()
        restored = _prepare(self.folder, create)
        self.database = Database(self.folder / "hub.sqlite")
        self.parts = parts()
        for part in self.parts:
            self.database.migrate(part.name, part.tables)
        self.settings = self._complete(settings)
        zone = zone_named(self.settings.timezone) if self.settings.timezone else None
        self.calendar = Calendar(zone, self.settings.periods)
        self.store = Store(self.folder, self.database, self.calendar)
        if restored:
            self._list_stored_nodes()
        self.users = Users(self.database)
        self.faults = FaultRegister()
        self.stopping = threading.Event()
        self.broker: Client | None = None
        """Only in `serve --mqtt`."""
        self.hearing_since: float | None = None
        """Since when messages have been taken in without a break; None during one."""

    def check_stopping(self) -> None:
        if self.stopping.is_set():
            raise Stopping

    def streets(self) -> "Pack | None":
        """The map of --map, opened for this thread."""
        if not self.settings.map:
            return None
        from geoat_edge.maps.map_file import open_map

        return open_map(self.settings.map, StateSettings(state_dir=self.folder))

    def recall(self, name: str) -> Any:
        return self.database.value("SELECT value FROM remembered WHERE name = ?", (name,))

    def remember(self, name: str, value: str | float | None) -> None:
        if self.recall(name) != value:  # so that a hub can start on a full disk
            self.database.write("REPLACE INTO remembered VALUES (?, ?)", (name, value))

    def remember_settings(self) -> None:
        self.remember("timezone", self.settings.timezone)
        self.remember("periods", ",".join(map(str, self.settings.periods)))
        self.remember("map", str(self.settings.map.absolute()) if self.settings.map else None)

    def client_id(self) -> str:
        """The broker keeps the hub's session under this name, so it belongs to the folder."""
        self.remember("client id", self.recall("client id") or f"geoat-hub-{secrets.token_hex(6)}")
        return self.settings.mqtt_client_id or self.recall("client id")

    def _list_stored_nodes(self) -> None:
        with self.store.reading(None) as reader, self.database.writing() as sql:
            if files := self.store.layout.files(WINDOWS, self.store.layout.days(WINDOWS)):
                query = f"SELECT node, epoch(min(start)), epoch(max(start)) FROM {parquet(files)} GROUP BY 1"
                spans = reader.db.execute(query).fetchall()
                sql.executemany("REPLACE INTO nodes (node, first_time, record_time) VALUES (?, ?, ?)", spans)

    def _complete(self, settings: DataSettings) -> ServeSettings:
        """Other commands take the zone, periods and map from the last `serve`, to agree with the pages."""
        if isinstance(settings, ServeSettings):
            return settings
        served = {name: value for name in ("timezone", "periods") if (value := self.recall(name))}
        served |= {"map": path} if (path := self.recall("map")) and Path(path).exists() else {}
        given = {name: getattr(settings, name) for name in settings.model_fields_set}
        return ServeSettings.model_validate(served | given)


def _prepare(folder: Path, create: bool) -> bool:
    """Whether the folder has records but no database, as when only they were restored."""
    database = folder / "hub.sqlite"
    if database.exists():
        if (owner := database.stat().st_uid) != os.geteuid():  # root's files would stop the service
            raise UsageError(f"the hub in {folder} is another user's; run this with `sudo -u '#{owner}'`")
    elif (folder / "store" / "FORMAT").exists():
        return True
    else:
        if not create:
            raise UsageError(f"there is no hub in {folder}; give its folder with --data")
        # The hub deletes what it does not know in these.
        if taken := [name for name in ("store", "rollups", "tmp") if (folder / name).exists()]:
            raise UsageError(f"{folder} has a {taken[0]!r} that is no hub's; give --data a folder of its own")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return False
