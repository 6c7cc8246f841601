"""`geoat-edge report`: records in, one self-contained HTML page out."""

__all__ = ["backdrop", "page", "settings"]
