"""The base of every group of settings. A field is a flag, a `GEOAT_*` variable and a config key at once.

`--help` imports all settings, so their modules import nothing heavy.
"""

import os
import socket
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import platformdirs
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
)
from pydantic.fields import FieldInfo
from typing_extensions import Self

from geoat_edge.core.errors import UsageError, first_problem


def expanded(path: Path | str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  Path's own raises for an unknown ~user


UserPath = Annotated[Path, AfterValidator(expanded)]


@dataclass(frozen=True)
class Shown:
    """How `--help` names a field's value, as in `Annotated[str, Shown("HOST:PORT")]`."""

    metavar: str


class Changeable:
    """Marks a setting that takes effect while the node runs, as in `Annotated[bool, Changeable]`."""


@dataclass(frozen=True)
class AddsUp:
    """Marks a setting whose later value does not replace the earlier: it becomes `join(earlier, later)`."""

    join: Callable[[Any, Any], Any]


class Repeats(list[str]):
    """The values of a flag that was given more than once."""


def metavar(field: FieldInfo) -> str:
    return next((item.metavar for item in field.metadata if isinstance(item, Shown)), "VALUE")


def joined(field: FieldInfo, earlier: Any, later: Any) -> Any:
    if not (marks := [item for item in field.metadata if isinstance(item, AddsUp)]):
        return later
    kind: Any = Annotated[(field.annotation, *field.metadata)]
    for given in later if isinstance(later, Repeats) else [later]:
        value = TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False)).validate_python(given)
        earlier = marks[0].join(earlier, value) if earlier and value else earlier or value
    return earlier


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """One more layer, of `Changeable` keys only. What adds up can only become stricter."""
        fields, values = type(self).model_fields, {}
        for name, value in changes.items():
            if name not in fields or Changeable not in fields[name].metadata:
                raise UsageError(f"{name} cannot change while the node runs")
            kind: Any = Annotated[(fields[name].annotation, *fields[name].metadata)]
            try:
                values[name] = TypeAdapter(kind).validate_python(
                    joined(fields[name], getattr(self, name), value)
                )
            except ValidationError as error:
                raise UsageError(f"{name}: {first_problem(error)}") from None
        return self.model_copy(update=values)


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
        # Many scripts write their vowels as marks.
        allowed = (char in "._-" or unicodedata.category(char)[0] in "LNM" for char in node)
        if not (0 < len(node) <= 64 and all(allowed)):
            raise ValueError(f"{node!r} must be 1 to 64 letters, digits, '.', '_' or '-'")
        return node
