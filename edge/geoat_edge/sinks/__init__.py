"""Where records, events and alerts go."""

__all__ = ["files"]
