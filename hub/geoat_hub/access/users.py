"""Who may sign in, and what each may do."""

import functools
import secrets
import unicodedata
from dataclasses import dataclass
from typing import Literal

import argon2

from geoat_edge.core.errors import UsageError
from geoat_hub.store.database import Database

Right = Literal["view", "admin", "listen"]
SHORTEST_PASSWORD, LONGEST_PASSWORD = 8, 1024

_hasher = argon2.PasswordHasher()


@dataclass(frozen=True)
class User:
    name: str
    rights: tuple[str, ...]


# Whoever sits at a hub that has no users. To listen to clips takes a name, since that is logged.
LOCAL_USER = User("local", ("view", "admin"))


class Users:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[User]:
        rows = self._database.rows("SELECT name, rights FROM users ORDER BY name")
        return [User(name, tuple(rights.split())) for name, rights in rows]

    def any(self) -> bool:
        return bool(self._database.value("SELECT 1 FROM users LIMIT 1"))

    def save(self, name: str, password: str, rights: tuple[Right, ...]) -> None:
        name = plain_name(name)
        if not (0 < len(name) <= 64 and name.isprintable()) or name == LOCAL_USER.name:
            raise UsageError(f"a user's name is 1 to 64 printable characters, and not {LOCAL_USER.name!r}")
        if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
            raise UsageError(f"a password has {SHORTEST_PASSWORD} to {LONGEST_PASSWORD} characters")
        row = (name, _hasher.hash(unicodedata.normalize("NFKC", password)), " ".join(rights))
        self._database.write("REPLACE INTO users VALUES (?, ?, ?)", row)

    def remove(self, name: str) -> None:
        if not self._database.write("DELETE FROM users WHERE name = ?", (plain_name(name),)):
            raise UsageError(f"there is no user {name!r}")

    def verify(self, name: str, password: str) -> str | None:
        """The password's hash, if it is right. An unknown name takes as long as a known one."""
        known = self._database.value("SELECT password_hash FROM users WHERE name = ?", (name,))
        try:
            _hasher.verify(known or _decoy(), unicodedata.normalize("NFKC", password))
        except argon2.exceptions.VerificationError:
            return None
        return known

    def with_hash(self, name: str, password_hash: str) -> User | None:
        """None once the user has been removed, or has a new password."""
        query = "SELECT rights FROM users WHERE name = ? AND password_hash = ?"
        rights = self._database.value(query, (name, password_hash))
        return User(name, tuple(rights.split())) if rights else None


def plain_name(name: str) -> str:
    """A phone's keyboard adds a capital and a space."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


@functools.cache
def _decoy() -> str:
    return _hasher.hash(secrets.token_hex())
