"""`geoat-train compare`: a grid of models."""

import logging

from geoat_edge.core.flags import with_settings
from geoat_train.cli.data import DataArgument, open_data
from geoat_train.settings import CompareSettings

log = logging.getLogger(__name__)


@with_settings
def compare(data: DataArgument, settings: CompareSettings) -> None:
    """Train backbones and fusions over several seeds, and compare them."""
    dataset = open_data(data, settings, settings.side, settings.split_dir)

    from geoat_edge.core.files import write_atomically
    from geoat_train.comparison import run_grid
    from geoat_train.documents import FORMAT_VERSION, write_json
    from geoat_train.reports.page import render_page
    from geoat_train.reports.results import by_task, comparison_table, summary
    from geoat_train.reports.tables import markdown

    if not (results := run_grid(dataset, settings)):
        return
    tables = "\n".join(
        f"{title}\n\n{markdown(comparison_table(group))}\n" for title, group in by_task(results).items()
    )
    settings.out.mkdir(parents=True, exist_ok=True)
    models = [summary(result, results) for result in results]
    write_json(settings.out / "comparison.json", {"format": FORMAT_VERSION, "models": models})
    write_atomically(settings.out / "comparison.md", tables.encode())
    write_atomically(settings.out / "comparison.html", render_page(results, data.resolve().name).encode())
    print(tables, end="")
    log.info(f"the plots are in {settings.out / 'comparison.html'}")
