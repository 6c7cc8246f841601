"""Signing in, with a limit on guesses. Sessions are in memory, so that a full disk locks nobody out."""

import ipaddress
import logging
import secrets
import threading
import time
from collections import deque
from typing import NamedTuple

from geoat_edge.core.errors import GeoatError
from geoat_hub.access.users import User, Users, plain_name

log = logging.getLogger(__name__)

SESSION_S = 7 * 86400
MOST_SESSIONS_A_USER = 50
GUESS_PERIOD_S = 900
# A stranger who guesses from one address must not lock the name's owner out.
GUESSES_FOR_NAME_AT_ADDRESS, GUESSES_FROM_ADDRESS, GUESSES_FOR_NAME = 5, 20, 100


class TooManyGuesses(GeoatError):
    def __init__(self) -> None:
        super().__init__(f"too many wrong passwords; try again in {GUESS_PERIOD_S // 60} minutes")


class _Session(NamedTuple):
    name: str
    password_hash: str
    ends: float


class _Guess(NamedTuple):
    time: float
    name: str
    network: str


class Sessions:
    def __init__(self, users: Users) -> None:
        self._users = users
        self._sessions: dict[str, _Session] = {}
        self._guesses: deque[_Guess] = deque()
        # One at a time: each check takes 64 MB, and guesses sent together must all count.
        self._checking = threading.Lock()

    def sign_in(self, name: str, password: str, address: str) -> str | None:
        """A token for the cookie, or None if the name or the password is wrong."""
        guess = _Guess(time.monotonic(), plain_name(name), _network(address))
        with self._checking:
            self._limit(guess)
            if not (password_hash := self._users.verify(guess.name, password)):
                self._guesses.append(guess)
                log.warning("a wrong name or password came from %s", guess.network)
                return None
            own = [token for token, session in list(self._sessions.items()) if session.name == guess.name]
            for token in own[: 1 - MOST_SESSIONS_A_USER]:
                self.sign_out(token)
            token = secrets.token_urlsafe(32)
            self._sessions[token] = _Session(guess.name, password_hash, time.time() + SESSION_S)
            return token

    def sign_out(self, token: str) -> None:
        self._sessions.pop(token, None)

    def user(self, token: str) -> User | None:
        session = self._sessions.get(token)
        if session is None or session.ends < time.time():
            return None
        return self._users.with_hash(session.name, session.password_hash)

    def _limit(self, guess: _Guess) -> None:
        while self._guesses and self._guesses[0].time < guess.time - GUESS_PERIOD_S:
            self._guesses.popleft()
        from_there = [other for other in self._guesses if other.network == guess.network]
        if (
            len(from_there) >= GUESSES_FROM_ADDRESS
            or sum(other.name == guess.name for other in from_there) >= GUESSES_FOR_NAME_AT_ADDRESS
            or sum(other.name == guess.name for other in self._guesses) >= GUESSES_FOR_NAME
        ):
            raise TooManyGuesses


def _network(address: str) -> str:
    """One subscriber holds a whole /64 of IPv6."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return "an unknown address"
    if isinstance(parsed, ipaddress.IPv4Address):
        return address
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
