"""The classes that labellers are offered: those of the nodes' models, and those that they add.

The list grows only at its end, so one number says which classes a clip was labelled for.
"""

import unicodedata
from collections.abc import Iterable

from geoat_edge.core.errors import UsageError
from geoat_hub.hub import Hub
from geoat_hub.store.database import Sql

MOST_CLASSES = 2000  # as in the trainer
LONGEST_NAME = 60


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def offer(sql: Sql, names: Iterable[str], user: str | None = None) -> None:
    known = {folded for (folded,) in sql.execute("SELECT folded FROM clip_classes")}
    new = {fold(name): name for name in names if fold(name) and fold(name) not in known}
    if len(known) + len(new) > MOST_CLASSES:
        raise UsageError(f"the hub would have over {MOST_CLASSES:,} classes")
    rows = [(name, folded, user) for folded, name in new.items()]
    sql.executemany("INSERT INTO clip_classes (name, folded, added_by) VALUES (?, ?, ?)", rows)


def numbered(hub: Hub) -> dict[str, int]:
    return {row["name"]: row["number"] for row in hub.database.rows("SELECT * FROM clip_classes")}


def add(hub: Hub, typed: str, user: str) -> str:
    """Gives the class's name, which is the known one if it differs only in case."""
    name = " ".join(unicodedata.normalize("NFC", typed).split())
    # These part the names in flags, spreadsheets and rules.
    if not (0 < len(name) <= LONGEST_NAME and name.isprintable()) or set(name) & set(",;|="):
        raise UsageError(f"a class's name has 1 to {LONGEST_NAME} characters, and none of , ; | =")
    with hub.database.writing() as sql:
        offer(sql, [name], user)
    return hub.database.value("SELECT name FROM clip_classes WHERE folded = ?", (fold(name),))


def remove(hub: Hub, number: int) -> None:
    """For one that was added by mistake."""
    with hub.database.writing() as sql:
        query = "SELECT name FROM clip_classes WHERE number = ? AND added_by NOTNULL"
        if not (name := hub.database.value(query, (number,))):
            raise UsageError("only a class that a labeller has added can be removed")
        used = "SELECT count(*) FROM clips, json_each(heard) WHERE labelled NOTNULL AND value = ?"
        if clips := hub.database.value(used, (name,)):
            raise UsageError(f"{name} is heard in {clips:,} clip(s), so it stays")
        sql.execute("DELETE FROM clip_classes WHERE number = ?", (number,))
