"""The `geoat-edge` program. Command modules import their work lazily, so that `--help` is quick."""

from geoat_edge.core.command_line import hide_url_secrets
from geoat_edge.core.program import importing, new_app, run_app

with importing():
    from geoat_edge.cli import map, model
    from geoat_edge.cli.calibrate import calibrate
    from geoat_edge.cli.context import context
    from geoat_edge.cli.devices import devices
    from geoat_edge.cli.doctor import doctor
    from geoat_edge.cli.replay import replay
    from geoat_edge.cli.report import report
    from geoat_edge.cli.run import run
    from geoat_edge.cli.schema import schema
    from geoat_edge.cli.watch import watch

app = new_app("Tag sound by what is heard and where the node stands.")
for command in (run, replay, report, context, devices, doctor, calibrate, watch, schema):
    app.command()(command)
app.add_typer(map.app, name="map")
app.add_typer(model.app, name="model")


def main() -> None:
    hide_url_secrets()
    run_app(app)
