"""A hub's public key, and what it has signed. docs/fleet.md has the formats."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Literal

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from geoat_edge.core.errors import UsageError, first_problem

FORMAT_VERSION = 1
SIGNATURE_BYTES = 64
LARGEST_KEY_FILE = 10_000
Hex32 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
# Signed together with the content, so that a signature of one kind never passes as another.
Purpose = Literal["order", "piece", "key"]


class PublicKey(BaseModel):
    """The content of the file that `--fleet-key` takes."""

    model_config = ConfigDict(frozen=True)

    format: Literal[1] = 1
    signing: Hex32
    encryption: Hex32

    @property
    def raw(self) -> bytes:
        return bytes.fromhex(self.signing + self.encryption)

    @property
    def id(self) -> str:
        return hashlib.sha256(self.raw).hexdigest()[:16]

    def recipient(self) -> X25519PublicKey:
        """What only the hub may read is encrypted to this."""
        return X25519PublicKey.from_public_bytes(bytes.fromhex(self.encryption))

    def has_signed(self, purpose: Purpose, content: bytes, signature: bytes) -> bool:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.signing))
        try:
            key.verify(signature, signed_bytes(purpose, content))
        except InvalidSignature:
            return False
        return True


def signed_bytes(purpose: Purpose, content: bytes) -> bytes:
    return f"geoat {purpose} 1\n".encode() + content


def read_key(path: Path) -> PublicKey:
    advice = "make it with `geoat-hub key > FILE`"
    try:
        with path.open("rb") as file:
            document = json.loads(file.read(LARGEST_KEY_FILE))
    except OSError as error:
        raise UsageError(f"cannot read the fleet key {path}: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{path} is not a fleet key; {advice}") from None
    fields = document if isinstance(document, dict) else {}
    if isinstance(fields.get("format"), int) and fields["format"] > FORMAT_VERSION:
        raise UsageError(f"the fleet key {path} has format {fields['format']}; upgrade geoat")
    if "private" in fields:
        raise UsageError(f"{path} holds the hub's private keys, which must stay on the hub; {advice}")
    try:
        return PublicKey.model_validate(document)
    except ValidationError as error:
        raise UsageError(f"{path} is not a fleet key ({first_problem(error)}); {advice}") from None
