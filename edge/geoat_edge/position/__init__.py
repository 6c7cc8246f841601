"""Where the node is."""

__all__ = ["settings"]
