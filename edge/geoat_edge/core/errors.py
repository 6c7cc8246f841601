"""Failures that a user can act on. The command line prints them as one line, without a traceback."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class GeoatError(Exception):
    exit_code = 1


class UsageError(GeoatError):
    """A flag, variable or config key is wrong."""

    exit_code = 2


class InputError(GeoatError):
    """A file is missing, damaged or past a limit: a recording, track, map, bundle or data set."""


class ServiceError(GeoatError):
    """Something outside failed: the microphone, GPU, broker, model hub or Overpass."""


def first_problem(error: ValidationError) -> str:
    """A validation failure as `field: reason`."""
    problem = error.errors()[0]
    field = ".".join(str(part) for part in problem["loc"])
    reason = problem["msg"].removeprefix("Value error, ")
    return f"{field}: {reason}" if field else reason
