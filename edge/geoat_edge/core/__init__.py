"""What every part of geoat builds on."""

__all__ = [
    "backoff",
    "errors",
    "faults",
    "files",
    "flags",
    "heap",
    "labels",
    "messages",
    "processes",
    "program",
    "progress",
    "service",
    "settings",
    "tables",
    "text",
    "zones",
]
