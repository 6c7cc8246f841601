"""The pretrained audio encoders."""

from geoat_edge.core.errors import InputError
from geoat_train.backbones.ast import Ast
from geoat_train.backbones.base import Architecture, Backbone, Weights
from geoat_train.backbones.cnn14 import PANNS_FILE, Cnn14, MsClap
from geoat_train.backbones.htsat import Clap
from geoat_train.backbones.weights import fill

BACKBONES: dict[str, type[Backbone]] = {"panns": Cnn14, "ast": Ast, "clap": Clap, "msclap": MsClap}


def read_published(name: str, source: str | None) -> tuple[Architecture, Weights]:
    """From a file, folder or hub name; from the backbone's usual place if `source` is None."""
    kind = BACKBONES[name]
    try:
        return kind.read(source or kind.default_weights)
    except KeyError as error:
        raise InputError(f"{source} does not hold weights for {name}: it lacks {error.args[0]}") from None
    except InputError as error:
        if source is None and kind is Cnn14:
            hint = f"download {PANNS_FILE} from zenodo.org/record/3987831, and name it with --weights"
            raise InputError(f"{error}; {hint}") from None
        raise


def load_pretrained(name: str, source: str | None = None) -> tuple[Backbone, Architecture]:
    architecture, weights = read_published(name, source)
    backbone = BACKBONES[name](**architecture)
    fill(backbone, weights, source or backbone.default_weights)
    return backbone.eval(), architecture
