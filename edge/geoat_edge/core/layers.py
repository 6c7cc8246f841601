"""Reads settings from the config file, `GEOAT_*` variables and flags. Each layer wins over those before."""

import difflib
import importlib
import importlib.util
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import typer
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from geoat_edge.core.errors import UsageError, first_problem
from geoat_edge.core.files import read_toml
from geoat_edge.core.settings import Settings, expanded, joined, metavar

Loaded = TypeVar("Loaded", bound=Settings)

PROGRAMS = ("geoat_edge", "geoat_hub", "geoat_train", "geoat_export")
# One of these on the command line replaces any other from the environment or the config file.
POSITION_SOURCES = frozenset({"gpsd", "position", "track"})
_PRIVACY = ("withhold", "coarsen")
_OTHER_VARIABLES = ("config", "mqtt_password")


def load_settings(
    settings_class: type[Loaded],
    flags: dict[str, Any],
    config: Path | None,
    beside: type[Settings] = Settings,
) -> Loaded:
    """`beside` is the class of another program that reads the same config file."""
    fields = settings_class.model_fields
    _refuse_misspelt_variables(fields)
    replaced = os.environ.get("GEOAT_CONFIG")
    is_replaced = replaced and config and Path(replaced) != config and fields.keys() & _PRIVACY
    layers = [
        (lambda name: f"{replaced}: {name}", _privacy_in(Path(str(replaced))) if is_replaced else {}),
        (lambda name: f"{config}: {name}", _read_config(config, settings_class, beside) if config else {}),
        (_variable, {name: value for name in fields if (value := os.environ.get(_variable(name)))}),
        (flag_name, flags),
    ]
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for origin, layer in layers:
        if POSITION_SOURCES & layer.keys():
            values = {name: value for name, value in values.items() if name not in POSITION_SOURCES}
        for name in layer.keys() & fields.keys():
            origins[name] = origin(name)
            try:
                values[name] = joined(fields[name], values.get(name), layer[name])
            except ValidationError as error:
                raise UsageError(f"{origins[name]}: {first_problem(error)}") from None
    if len(sources := sorted(POSITION_SOURCES & values.keys())) > 1:
        raise UsageError(f"give either --{sources[0]} or --{sources[1]}, not both")
    try:
        return settings_class.model_validate(values)
    except ValidationError as error:
        name, separator, reason = first_problem(error).partition(": ")
        if (field := name.partition(".")[0]) not in fields:
            raise UsageError(name + separator + reason) from None
        raise UsageError(f"{origins.get(field, flag_name(field))}: {reason}") from None


def flag_name(key: str) -> str:
    return "--" + key.replace("_", "-")


def _variable(key: str) -> str:
    return f"GEOAT_{key.upper()}"


def keys_of(programs: Iterable[str]) -> dict[str, FieldInfo]:
    """The settings of every command of these programs."""
    apps = [importlib.import_module(f"{name}.cli.main").app for name in programs]
    return {key: field for app in apps for group in _groups(app) for key, field in group.model_fields.items()}


def _groups(app: typer.Typer) -> Iterator[type[Settings]]:
    for command in app.registered_commands:
        if group := getattr(command.callback, "settings_class", None):
            yield group
    for subcommands in app.registered_groups:
        yield from _groups(subcommands.typer_instance or typer.Typer())


def _read_config(path: Path, settings_class: type[Settings], beside: type[Settings]) -> dict[str, Any]:
    values = {key.replace("-", "_"): value for key, value in read_toml(path, "config file")[0].items()}
    # One file serves every command of a program, and of the programs that it builds on.
    packages = {base.__module__.partition(".")[0] for base in settings_class.__mro__ + beside.__mro__}
    known = keys_of(name for name in PROGRAMS if name in packages) | settings_class.model_fields
    for key, value in values.items():
        if key not in known:
            close = difflib.get_close_matches(key.lower(), known, n=1)
            raise UsageError(
                f"{path}: unknown key {key!r}" + (f"; did you mean {close[0]!r}?" if close else "")
            )
        kind = str(known[key].annotation)
        if isinstance(value, bool) and "bool" not in kind:  # or true would mean 1
            raise UsageError(f"{path}: {key} is not a switch; give it a value, or leave it out")
        # A key written below [threshold] is that table's in TOML, and would lose its effect.
        if isinstance(value, dict) and (misplaced := value.keys() & known.keys()):
            raise UsageError(f"{path}: move {min(misplaced)} above [{key}]")
        if "Path" in kind and isinstance(value, str):
            located = path.parent / expanded(value)
            is_a_word = value.islower() and value in metavar(known[key]).split("|") and not located.exists()
            values[key] = value if is_a_word else located
    return values


def _privacy_in(path: Path) -> dict[str, Any]:
    """Of the file that GEOAT_CONFIG names and --config replaces. Its other keys may be any program's."""
    try:
        values = read_toml(path, "config file")[0]
        for table, keys in [("", values), *(item for item in values.items() if isinstance(item[1], dict))]:
            for key in keys:
                close = difflib.get_close_matches(key.lower(), _PRIVACY, n=1, cutoff=0.8)
                if close and (table or key != close[0] or isinstance(keys[key], bool)):
                    raise UsageError(f"{path}: {key!r} is not a valid {close[0]} at the top of the file")
    except UsageError as error:
        raise UsageError(
            f"{error}; its privacy settings count beside --config, or unset GEOAT_CONFIG"
        ) from None
    return {key: values[key] for key in _PRIVACY if key in values}


def _refuse_misspelt_variables(fields: Iterable[str]) -> None:
    """A lost GEOAT_WITHHOLD would publish its classes. Names that are near no key may be someone else's."""
    meant = [*fields, *_OTHER_VARIABLES]
    for name in os.environ:
        spelt = name.lower().replace("geo_at", "geoat")
        if sorted(spelt[:5]) != sorted("geoat") or name in map(_variable, meant):
            continue
        key = spelt[5:].strip("_-")
        private = [
            each
            for each in _PRIVACY
            if each in meant and difflib.get_close_matches(each, key.split("_"), cutoff=0.8)
        ]
        if close := private or difflib.get_close_matches(key, meant, n=1, cutoff=0.8):
            # Beside a privacy setting, not even another program's key is taken on trust.
            programs = PROGRAMS[:1] if private or close[0] in _PRIVACY else PROGRAMS
            installed = filter(importlib.util.find_spec, programs)
            if not any(name in map(_variable, keys_of([program])) for program in installed):
                raise UsageError(f"{name} is not a setting; did you mean {_variable(close[0])}?")
