"""Indicators as SQL on DuckDB, for the hub and the report. Times are seconds since 1970, in UTC."""

__all__ = [
    "calendar",
    "database",
    "exports",
    "period",
    "reading",
    "record_lines",
    "rollups",
    "routes",
    "selection",
    "strays",
    "windows",
]
