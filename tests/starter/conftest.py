import numpy as np
import pytest

from geoat_edge.model.catalogue import BUILT_IN, open_model
from geoat_edge.model.cpu import load_cpu_backend
from geoat_edge.model.starter.cache import encoder_weights, starter_bundle
from geoat_edge.model.tagger import Tagger


@pytest.fixture(scope="session")
def weights():
    return encoder_weights()


@pytest.fixture(scope="session")
def starter():
    return starter_bundle()


@pytest.fixture(scope="session", params=BUILT_IN)
def built_in(request):
    return open_model(request.param)


@pytest.fixture(scope="session")
def tagger(built_in):
    return Tagger(built_in, load_cpu_backend(built_in))


@pytest.fixture(scope="session")
def score(tagger):
    def by_label(samples, rate, tags=()):
        scores = tagger.scores(np.asarray(samples, np.float32), rate, frozenset(tags))
        return dict(zip(tagger.bundle.manifest.labels, scores, strict=True))

    return by_label
