"""Where windows come from."""

__all__ = ["folders", "recordings", "settings"]
