"""Choosing and sealing the clips that a node's owner lets it send."""

__all__ = ["choosing", "sealing"]
