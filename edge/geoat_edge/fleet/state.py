"""What a node remembers of its hub's orders, in one file of its state folder."""

import contextlib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from geoat_edge.core.errors import InputError
from geoat_edge.core.files import write_atomically
from geoat_edge.core.settings import StateSettings
from geoat_edge.fleet.keys import PublicKey, read_key
from geoat_edge.fleet.orders import OrderedMap, OrderedSettings
from geoat_edge.fleet.settings import FleetSettings


class State(BaseModel):
    format: Literal[1] = 1
    keys: list[PublicKey] = Field(default=[], description="The configured one, and its successors.")
    received: int | None = None
    order: str | None = None
    in_force: int | None = None
    settings: OrderedSettings = OrderedSettings()
    classes: list[str] = Field(default=[], description="Of every model so far. Settings may name these.")
    own_model: str | None = Field(default=None, description="What ran before the first ordered one.")
    models: list[str] = Field(default=[], description="The ordered ones so far, by their manifests' hash.")
    map: OrderedMap | None = None


class StateFile:
    def __init__(self, settings: StateSettings) -> None:
        self.folder = settings.state_dir.absolute() / "fleet"
        self._path = self.folder / "state.json"
        self.now = State()

    def load(self) -> None:
        try:
            self.now = State.model_validate_json(self._path.read_bytes())
        except FileNotFoundError:
            pass
        except (OSError, ValidationError):
            raise InputError(f"{self._path} is damaged or from a newer geoat") from None

    def trust(self, configured: PublicKey) -> None:
        """Another hub counts its serials anew. Until its first order, the settings stay as they are."""
        if configured not in self.now.keys:
            fresh = {"keys": [configured], "received": None, "order": None, "in_force": None}
            self.now = self.now.model_copy(update=fresh)

    def save(self, **changes: Any) -> None:
        """Changes nothing if the disk fails."""
        if (state := self.now.model_copy(update=changes)) != self.now:
            write_atomically(self.path_of(self._path.name), state.model_dump_json().encode())
            self.now = state

    def path_of(self, name: str) -> Path:
        (path := self.folder / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path


def trusted_key(settings: FleetSettings) -> PublicKey:
    """The hub's present key, as far as this node has followed its rotations."""
    assert settings.fleet_key
    state = StateFile(settings)
    with contextlib.suppress(InputError):
        state.load()
    state.trust(read_key(settings.fleet_key))
    return state.now.keys[-1]
