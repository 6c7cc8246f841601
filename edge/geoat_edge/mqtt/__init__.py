"""The connection to the broker, and the outbox."""

__all__ = ["client", "connection", "settings", "subscriptions"]
