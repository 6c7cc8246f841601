"""`geoat-train fit`: one model."""

from geoat_edge.core.flags import with_settings
from geoat_edge.core.program import importing
from geoat_train.cli.data import DataArgument, open_data
from geoat_train.settings import STARTER, FitSettings


@with_settings
def fit(data: DataArgument, settings: FitSettings) -> None:
    """Train one model, and score it on held-out clips."""
    from geoat_train.data.labels import coarsened
    from geoat_train.data.splits import make_split

    dataset = open_data(data, settings, settings.side, settings.split_dir)
    if settings.backbone == STARTER:
        from geoat_train.adapt.fitting import adapt
        from geoat_train.reports.adaptation import adaptation_report
        from geoat_train.run import load_run

        adapt(dataset, settings)
        print(adaptation_report(load_run(settings.out).metrics))
        return
    split = make_split(dataset, settings.seed, settings.split, settings.split_dir)

    with importing():
        from geoat_train.encoders import Encoders
        from geoat_train.fitting import Fitter
        from geoat_train.hardware import is_main_process
        from geoat_train.reports.tables import assessment_table
        from geoat_train.run import load_run

    weights = {str(settings.backbone): settings.weights} if settings.weights else {}
    fitter = Fitter(Encoders(dataset.clips, settings, weights), log_epochs=True)
    task = coarsened(dataset) if settings.coarse else dataset
    fitter.fit(task, split, settings.backbone, settings.fusion, settings.seed, settings.out)
    if is_main_process():
        print(assessment_table(load_run(settings.out).metrics))
