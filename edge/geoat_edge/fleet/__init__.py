"""A node's side of the hub's orders."""

__all__ = ["keys", "orders"]
