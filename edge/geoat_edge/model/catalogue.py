"""The built-in models. `--help` imports this, so their code is only named here."""

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from geoat_edge.core.errors import InputError
from geoat_edge.core.settings import expanded

if TYPE_CHECKING:
    from geoat_edge.model.bundle import Bundle

# Each name, and the function that gives its bundle, building it on first use.
BUILT_IN = {
    "starter": "geoat_edge.model.starter.cache:starter_bundle",
    "light": "geoat_edge.model.starter.cache:light_bundle",
}
DEFAULT = "starter"
METAVAR = "|".join(["DIR", *BUILT_IN])

ModelChoice = Path | str  # a bundle's folder, or a built-in model's name


def model_choice(typed: Path | str) -> ModelChoice:
    """A bundle in the working folder wins over the built-in model of its name."""
    if isinstance(typed, str) and typed in BUILT_IN and not Path(typed, "bundle.json").exists():
        return typed
    return expanded(typed)


def built_bundles() -> list[Path]:
    """The built-in models that are in this user's cache."""
    return sorted(path.parent for path in platformdirs.user_cache_path("geoat").glob("*/bundle.json"))


def open_model(choice: ModelChoice) -> "Bundle":
    from geoat_edge.model.bundle import open_bundle

    if isinstance(choice, Path) and len(choice.parts) == 1 and not choice.exists():
        names = " and ".join(BUILT_IN)
        raise InputError(
            f"cannot open the model {choice}: it does not exist; the built-in models are {names}"
        )
    return open_bundle(choice) if isinstance(choice, Path) else pkgutil.resolve_name(BUILT_IN[choice])()
