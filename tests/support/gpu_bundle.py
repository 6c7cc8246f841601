"""The tiny bundle with an FP16 graph as well."""

from geoat_edge.model.bundle import CONTEXT, LOGMEL, Description, finish_bundle
from geoat_edge.model.quantise import to_fp16
from tests.support.tiny_bundle import make_tiny_bundle


def make_gpu_bundle(folder, name="tiny"):
    bundle = make_tiny_bundle(folder, name)
    answer = bundle.known_answer()
    to_fp16(
        bundle.graph("fp32"), bundle.graph("fp16"), [{LOGMEL: answer.logmel[:1], CONTEXT: answer.context[:1]}]
    )
    return reseal(bundle)


def reseal(bundle, answer=None):
    """The bundle with checksums that match its files as they are now."""
    description = Description(**dict(bundle.manifest))
    return finish_bundle(bundle.folder, description, bundle.pair_table(), answer or bundle.known_answer())
