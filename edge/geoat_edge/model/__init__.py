"""Bundles, the front end and the back ends."""

__all__ = [
    "backend",
    "bundle",
    "catalogue",
    "context",
    "cpu",
    "encoder_file",
    "info",
    "known_inputs",
    "logmel",
    "quantise",
    "starter",
    "tagger",
    "tensorrt",
]
