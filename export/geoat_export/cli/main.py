"""The `geoat-export` program. Command modules import their work lazily, so that `tensorrt` needs no torch."""

from geoat_edge.core.program import new_app, run_app
from geoat_export.cli.bundle import bundle
from geoat_export.cli.starter import starter
from geoat_export.cli.tensorrt import tensorrt

app = new_app("Turn a trained model into a bundle for the nodes, or into a TensorRT engine.")
for command in (bundle, tensorrt, starter):
    app.command()(command)


def main() -> None:
    run_app(app)
