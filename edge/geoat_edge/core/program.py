"""What the three programs share: how an app is made, logs, and one-line errors."""

import contextlib
import gc
import logging
import os
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from geoat_edge.core.errors import GeoatError
from geoat_edge.core.text import printable


def new_app(summary: str) -> typer.Typer:
    # Plain help, because rendering it with rich doubles the time to answer.
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Around a command's heavy imports. They leave no garbage, but looking for it takes a tenth of them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class _StderrHandler(logging.Handler):
    """Looks stderr up for each line, since a progress bar redirects it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        text = "\n".join(map(printable, self.format(record).split("\n")))
        with contextlib.suppress(OSError):  # a log on a full disk must not end the thread that writes to it
            print(level + text, file=sys.stderr, flush=True)


def start_logging() -> None:
    for package in ("geoat_edge", "geoat_train", "geoat_export"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.handlers = [_StderrHandler()]
        logger.propagate = False


def _print_version(context: typer.Context, wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(context.find_root().info_name, version("geoat"))
        raise typer.Exit


def _version_flag() -> Any:
    """Typer makes a flag only from a function's parameter."""
    flag = typer.Option(
        "--version",
        help="Show the version and exit.",
        is_eager=True,
        expose_value=False,
        callback=_print_version,
    )

    def command(version: Annotated[bool, flag] = False) -> None: ...

    app = new_app("")
    app.command()(command)
    return typer.main.get_command(app).params[0]


def _with_flag(command: Any, flag: Any) -> Any:
    command.params.append(flag)
    for subcommand in getattr(command, "commands", {}).values():
        _with_flag(subcommand, flag)
    return command


def run_app(app: typer.Typer) -> None:
    # Idle BLAS threads spin; the node's matrices are too small to gain from them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    start_logging()
    try:
        _with_flag(typer.main.get_command(app), _version_flag())()
    except (GeoatError, OSError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, GeoatError) else 1)
