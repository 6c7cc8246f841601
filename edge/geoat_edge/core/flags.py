"""Turns a settings class into a command's flags, `GEOAT_*` variables and config keys."""

import difflib
import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from geoat_edge.core.errors import UsageError, first_problem
from geoat_edge.core.settings import Settings, Shown, expanded

Loaded = TypeVar("Loaded", bound=Settings)

# One of these on the command line replaces any other from the environment or the config file.
POSITION_SOURCES = frozenset({"gpsd", "position", "track"})


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` a flag for each field of its `settings` parameter; its other parameters stay typer's."""
    own = dict(inspect.signature(command).parameters)
    settings_class: type[Settings] = own.pop("settings").annotation
    fields = settings_class.model_fields

    @functools.wraps(command)
    def wrapper(config: Path | None, **values: Any) -> None:
        given = {name: value for name in fields if (value := values.pop(name)) is not None}
        given |= {name: ",".join(value) for name, value in given.items() if isinstance(value, list)}
        command(settings=load_settings(settings_class, given, config), **values)

    config = typer.Option(
        metavar="FILE",
        envvar="GEOAT_CONFIG",
        show_envvar=False,
        help="TOML file of settings. Each flag is also a key there, and a GEOAT_* variable.",
    )
    parameters = [
        *own.values(),
        *(_flag(name, field) for name, field in fields.items()),
        _keyword("config", Annotated[Path | None, config]),
    ]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def load_settings(settings_class: type[Loaded], flags: dict[str, Any], config: Path | None) -> Loaded:
    """Flags win over variables, and variables over the config file."""
    fields = settings_class.model_fields
    variables = {name: value for name in fields if (value := os.environ.get(f"GEOAT_{name.upper()}"))}
    values: dict[str, Any] = {}
    for layer in (_read_config(config) if config else {}, variables, flags):
        if POSITION_SOURCES & layer.keys():
            values = {name: value for name, value in values.items() if name not in POSITION_SOURCES}
        values |= {name: value for name, value in layer.items() if name in fields}
    if len(sources := sorted(POSITION_SOURCES & values.keys())) > 1:
        raise UsageError(f"give either --{sources[0]} or --{sources[1]}, not both")
    try:
        return settings_class.model_validate(values)
    except ValidationError as error:
        name, separator, reason = first_problem(error).partition(": ")
        if (field := name.partition(".")[0]) not in fields:
            raise UsageError(name + separator + reason) from None
        origin = _flag_name(field)
        if field in values and field not in flags:
            origin = f"GEOAT_{field.upper()}" if field in variables else f"{config}: {field}"
        raise UsageError(f"{origin}: {reason}") from None


def _read_config(path: Path) -> dict[str, Any]:
    import tomli

    try:
        document = tomli.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read the config file {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid UTF-8 TOML: {error}") from None
    values = {key.replace("-", "_"): value for key, value in document.items()}
    # One file serves every command, so a key is unknown only if no command has it.
    known = _all_fields(Settings)
    for key, value in values.items():
        if key not in known:
            close = difflib.get_close_matches(key.lower(), known, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise UsageError(f"{path}: unknown key {key!r}{hint}")
        if isinstance(value, bool) and "bool" not in str(known[key].annotation):  # or true would mean 1
            raise UsageError(f"{path}: {key} is not a switch; give it a value, or leave it out")
        if "Path" in str(known[key].annotation) and isinstance(value, str):
            values[key] = path.parent / expanded(value)
    return values


def _all_fields(base: type[Settings]) -> dict[str, FieldInfo]:
    fields = dict(base.model_fields)
    for subclass in base.__subclasses__():
        fields |= _all_fields(subclass)
    return fields


def _flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")


def _flag(name: str, field: FieldInfo) -> inspect.Parameter:
    flag = _flag_name(name)
    if field.annotation is bool:
        switch = typer.Option(f"{flag}/--no-{flag[2:]}", help=field.description, show_default=False)
        return _keyword(name, Annotated[bool | None, switch])
    has_default = isinstance(field.default, str | int | float)
    option = typer.Option(
        flag,
        metavar=next((item.metavar for item in field.metadata if isinstance(item, Shown)), "VALUE"),
        help=f"{field.description}  [default: {field.default}]" if has_default else field.description,
    )
    if field.annotation == tuple[str, ...]:  # repeats add up; a dropped --withhold would publish its class
        return _keyword(name, Annotated[list[str] | None, option])
    return _keyword(name, Annotated[str | None, option])


def _keyword(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
