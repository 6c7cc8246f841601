"""Fitting the starter: `python -m geoat_train.starter.fit --help`. docs/starter.md has the steps."""

from pathlib import Path
from typing import Annotated

import typer

from geoat_edge.core.program import new_app, run_app
from geoat_edge.model.starter.adapters import Adapters
from geoat_edge.model.starter.cache import encoder_weights
from geoat_edge.model.starter.light.encoder import Light
from geoat_train.settings import CacheSettings
from geoat_train.starter.fit_adapters import fit_adapters
from geoat_train.starter.fit_head import fit_head
from geoat_train.starter.fit_light import fit_light
from geoat_train.starter.material import SCENES, Material
from geoat_train.starter.sounds import read_sounds

CACHE = CacheSettings().cache_dir / "scenes"


def fit(
    out: Annotated[
        Path, typer.Argument(metavar="OUT", help="Folder for the head and its encoder's parameters.")
    ],
    sounds: Annotated[list[Path], typer.Option(metavar="CSV", help="Single sounds, to mix into scenes.")],
    floors: Annotated[
        list[Path] | None, typer.Option(metavar="CSV", help="Places, to lie under them.")
    ] = None,
    streets: Annotated[
        list[Path] | None,
        typer.Option(metavar="CSV", help="Labelled street recordings. The adapters never meet these."),
    ] = None,
    new_adapters: Annotated[
        bool, typer.Option("--new-adapters", help="Fit the encoder's own parameters again too.")
    ] = False,
    scenes: Annotated[int, typer.Option(min=24, help="How many scenes of each kind to mix.")] = SCENES,
    cache: Annotated[Path, typer.Option(metavar="DIR", help="Keeps encoded scenes; safe to delete.")] = CACHE,
    light: Annotated[bool, typer.Option("--light", help="Fit the light model, not the starter.")] = False,
) -> None:
    """Fit the starter on labelled sets in the trainer's CSV. Each of the three kinds can be repeated."""
    out.mkdir(parents=True, exist_ok=True)
    material = read_material(sounds, floors or [], streets or [], cache, scenes)
    if light:
        (
            fit_light(material.lessons(Adapters.load()), material.prompts) if new_adapters else Light.load()
        ).save(out)
    else:
        (fit_adapters(material) if new_adapters else Adapters.load()).save(out)
    mixed, recorded = material.examples(Light.load(out) if light else Adapters.load(out))
    fit_head(mixed, recorded, material.prompts, material.fitted).save(out)


def read_material(
    sounds: list[Path], floors: list[Path], streets: list[Path], cache: Path = CACHE, scenes: int = SCENES
) -> Material:
    kinds = (
        [sound for table in tables for sound in read_sounds(table, partly_labelled)]
        for tables, partly_labelled in ((sounds, False), (floors, False), (streets, True))
    )
    single, under, recorded = kinds
    return Material(encoder_weights(), single, under, recorded, cache, scenes)


if __name__ == "__main__":
    app = new_app("")
    app.command()(fit)
    run_app(app)
