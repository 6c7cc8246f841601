import pytest

from geoat_export import comparison
from geoat_export.bundling import export_bundle
from geoat_export.settings import BundleSettings
from tests.support.tiny_training import make_tiny_run


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="session")
def train(root):
    return lambda backbone, fusion: make_tiny_run(root, backbone, fusion)


@pytest.fixture(scope="session")
def export_to(root):
    def export(run, out, maps=(), **options):
        return export_bundle(run.folder, maps, BundleSettings(out=out, cache_dir=root / "cache", **options))

    return export


@pytest.fixture(scope="session")
def exported(root, train, export_to):
    """(run, bundle with all three graphs). Do not change either: they are made once."""
    made = {}

    def export(backbone, fusion):
        if (backbone, fusion) not in made:
            run = train(backbone, fusion)
            with pytest.MonkeyPatch.context() as patch:
                # On six clips, two near-equal scores that swap places would drop a sound graph.
                patch.setattr(comparison, "MOST_MAP_LOSS", 1)
                out = root / f"bundle-{backbone}-{fusion}"
                made[backbone, fusion] = run, export_to(run, out, precisions="int8,fp16,fp32")
        return made[backbone, fusion]

    return export
