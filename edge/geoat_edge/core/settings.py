"""The base of every group of settings. A field is a flag, a `GEOAT_*` variable and a config key at once.

`--help` imports all settings, so their modules import nothing heavy.
"""

import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import platformdirs
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator


def expanded(path: Path | str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  Path's own raises for an unknown ~user


UserPath = Annotated[Path, AfterValidator(expanded)]


@dataclass(frozen=True)
class Shown:
    """How `--help` names a field's value, as in `Annotated[str, Shown("HOST:PORT")]`."""

    metavar: str


class Changeable:
    """Marks a setting that takes effect while the node runs, as in `Annotated[bool, Changeable]`."""


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class StateSettings(Settings):
    state_dir: Annotated[UserPath, Shown("DIR")] = Field(
        default_factory=lambda: platformdirs.user_state_path("geoat"),
        description="Folder for the outbox, map cache and installed models.  [default: ~/.local/state/geoat]",
    )

    def state_path(self, name: str) -> Path:
        """A path in the state folder, which is made on first use, private to the user."""
        self.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.state_dir / name


class NodeSettings(StateSettings):
    node: Annotated[str, Shown("ID")] = Field(
        default_factory=socket.gethostname,
        validate_default=True,
        description="This node's name in topics and records.  [default: the host name]",
    )

    @field_validator("node")
    @classmethod
    def _is_one_topic_level(cls, node: str) -> str:
        if not (0 < len(node) <= 64 and all(char.isalnum() or char in "._-" for char in node)):
            raise ValueError(f"{node!r} must be 1 to 64 letters, digits, '.', '_' or '-'")
        return node
