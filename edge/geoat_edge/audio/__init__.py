"""Decoding and measuring sound."""

__all__ = ["excerpts", "flags", "sound_files"]
