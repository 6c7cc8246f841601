"""The hub's private keys. Old ones are kept: what was encrypted to them must still open."""

import secrets
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.core.files import write_atomically
from geoat_edge.fleet.keys import Hex32, PublicKey, Purpose, signed_bytes

FILE = "fleet-keys.json"
MOST_KEYS = 50  # an order may have to carry each of them


class PrivateKey(BaseModel):
    model_config = ConfigDict(frozen=True)

    signing: Hex32 = Field(repr=False)
    encryption: Hex32 = Field(repr=False)

    @classmethod
    def new(cls) -> "PrivateKey":
        """Any 32 random bytes are a key of either kind."""
        return cls(signing=secrets.token_hex(32), encryption=secrets.token_hex(32))

    @property
    def public(self) -> PublicKey:
        return PublicKey(
            signing=self._signer().public_key().public_bytes_raw().hex(),
            encryption=self.opener().public_key().public_bytes_raw().hex(),
        )

    def sign(self, purpose: Purpose, content: bytes) -> bytes:
        return self._signer().sign(signed_bytes(purpose, content))

    def opener(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(bytes.fromhex(self.encryption))

    def _signer(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(self.signing))


class _File(BaseModel):
    format: Literal[1] = 1
    private: list[PrivateKey] = Field(min_length=1)


class Keyring:
    """Reads the file on each use, since a command may rotate the key while the hub serves."""

    def __init__(self, hub_folder: Path) -> None:
        self._path = hub_folder / FILE

    def all(self) -> list[PrivateKey]:
        """The present key last. Empty until one is made."""
        try:
            return _File.model_validate_json(self._path.read_bytes()).private
        except FileNotFoundError:
            return []
        except ValidationError:  # its text would quote the keys
            raise InputError(f"{self._path} is damaged or from a newer geoat-hub; restore it") from None

    def named(self, key_id: str) -> PrivateKey | None:
        return next((key for key in self.all() if key.public.id == key_id), None)

    def present(self, rotate: bool = False) -> PrivateKey:
        """Makes the first key if there is none."""
        with FileLock(self._path.with_suffix(".lock")):
            keys = self.all()
            if rotate or not keys:
                if len(keys) >= MOST_KEYS:
                    raise UsageError(f"the hub has had {MOST_KEYS} keys, which is the limit")
                keys.append(PrivateKey.new())
                write_atomically(self._path, _File(private=keys).model_dump_json().encode(), 0o600)
        return keys[-1]
