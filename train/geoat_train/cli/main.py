"""The `geoat-train` program. Commands import their work lazily, so that `--help` needs no torch."""

from geoat_edge.core.program import new_app, run_app
from geoat_train.cli.compare import compare
from geoat_train.cli.data import prepare, split
from geoat_train.cli.evaluate import evaluate
from geoat_train.cli.fit import fit

app = new_app("Train and evaluate models that tag sound by what is heard and where.")
for command in (prepare, split, fit, evaluate, compare):
    app.command()(command)


def main() -> None:
    run_app(app)
