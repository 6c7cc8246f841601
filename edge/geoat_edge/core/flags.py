"""Turns a settings class into a command's flags."""

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from geoat_edge.core.errors import UsageError
from geoat_edge.core.layers import flag_name, load_settings
from geoat_edge.core.settings import AddsUp, Repeats, Settings, metavar

__all__ = ["load_settings", "with_settings"]


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` a flag for each field of its `settings` parameter; its other parameters stay typer's."""
    own = dict(inspect.signature(command).parameters)
    settings_class: type[Settings] = own.pop("settings").annotation
    fields = settings_class.model_fields

    @functools.wraps(command)
    def wrapper(config: list[Path] | None, **values: Any) -> None:
        given = {name: value for name in fields if (value := values.pop(name)) is not None}
        for name, value in given.items():
            if isinstance(value, list):
                given[name] = Repeats(value) if _adds_up(fields[name]) else ",".join(value)
        command(settings=load_settings(settings_class, given, config_file(config)), **values)

    config = typer.Option(
        metavar="FILE",
        help="TOML file of settings. Each flag is also a key there, and a GEOAT_* variable.",
    )
    parameters = [
        *own.values(),
        *(_flag(name, field) for name, field in fields.items()),
        _keyword("config", Annotated[list[Path] | None, config]),
    ]
    vars(wrapper).update(__signature__=inspect.Signature(parameters), settings_class=settings_class)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def config_file(given: Sequence[Path | str] | None) -> Path | None:
    """From the values of --config, or else from its variable."""
    files = set(map(Path, given or filter(None, [os.environ.get("GEOAT_CONFIG")])))
    if len(files) > 1:  # or the first one's privacy settings would be lost without a word
        raise UsageError("give --config once; to add to a file, use flags or variables")
    return next(iter(files), None)


def _adds_up(field: FieldInfo) -> bool:
    return any(isinstance(item, AddsUp) for item in field.metadata)


def _flag(name: str, field: FieldInfo) -> inspect.Parameter:
    flag = flag_name(name)
    if field.annotation is bool:
        switch = typer.Option(f"{flag}/--no-{flag[2:]}", help=field.description, show_default=False)
        return _keyword(name, Annotated[bool | None, switch])
    has_default = isinstance(field.default, str | int | float)
    option = typer.Option(
        flag,
        metavar=metavar(field),
        help=f"{field.description}  [default: {field.default}]" if has_default else field.description,
    )
    if field.annotation == tuple[str, ...] or _adds_up(field):
        return _keyword(name, Annotated[list[str] | None, option])
    return _keyword(name, Annotated[str | None, option])


def _keyword(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
