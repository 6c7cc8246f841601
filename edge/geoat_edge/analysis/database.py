"""DuckDB, set up to fetch nothing and to stay within a memory limit."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb

Database = duckdb.DuckDBPyConnection
Row = dict[str, Any]


def connect(scratch: Path, memory_mb: int = 256) -> Database:
    """What does not fit in memory goes to the folder `scratch`."""
    db = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": f"{memory_mb}MB",
            "temp_directory": str(scratch),
        }
    )
    db.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    # It costs a view's many small queries more than it saves them.
    db.execute("SET GLOBAL disabled_optimizers = 'compressed_materialization'")
    return db


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "") + "'"


def literals(texts: Iterable[str]) -> str:
    """The right side of an IN."""
    return f"({', '.join(map(literal, texts)) or 'NULL'})"


def rows(db: Database, query: str) -> list[Row]:
    result = db.execute(query)
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def one(db: Database, query: str) -> Any:
    """The first cell of the first row."""
    return db.execute(query).fetchall()[0][0]
