"""The `geoat-train` program. Commands import their work lazily, so that `--help` needs no torch."""

from collections.abc import Iterator
from contextlib import contextmanager

from geoat_edge.core.errors import GeoatError
from geoat_edge.core.program import new_app, run_app
from geoat_train.cli.compare import compare
from geoat_train.cli.data import prepare, split
from geoat_train.cli.evaluate import evaluate
from geoat_train.cli.fit import fit
from geoat_train.extras import needing_extra


class Interrupted(GeoatError):
    exit_code = 130


@contextmanager
def _explained() -> Iterator[None]:
    try:
        with needing_extra("train"):
            yield
    except KeyboardInterrupt:
        raise Interrupted("stopped by Ctrl-C; give the same command again to resume") from None


app = new_app("Train and evaluate models that tag sound by what is heard and where.")
for command in (prepare, split, fit, evaluate, compare):
    app.command()(_explained()(command))


def main() -> None:
    run_app(app)
