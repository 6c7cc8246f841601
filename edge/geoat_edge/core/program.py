"""What the three programs share: how an app is made, logs, and one-line errors."""

import contextlib
import logging
import os
import sys

import typer

from geoat_edge.core.errors import GeoatError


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


class _StderrHandler(logging.Handler):
    """Looks stderr up for each line, since a progress bar redirects it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        with contextlib.suppress(OSError):  # a log on a full disk must not end the thread that writes to it
            print(level + self.format(record), file=sys.stderr, flush=True)


def start_logging() -> None:
    for package in ("geoat_edge", "geoat_train", "geoat_export"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.handlers = [_StderrHandler()]
        logger.propagate = False


def run_app(app: typer.Typer) -> None:
    # Idle BLAS threads spin; the node's matrices are too small to gain from them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    start_logging()
    try:
        app()
    except (GeoatError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, GeoatError) else 1)
