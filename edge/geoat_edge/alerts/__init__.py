"""Rules, and the alerts that they raise."""

__all__ = ["rules"]
