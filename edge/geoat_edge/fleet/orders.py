"""What passes between a hub and a node that obeys it. docs/fleet.md has the formats."""

import struct
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, model_validator

from geoat_edge.core.errors import InputError, first_problem
from geoat_edge.fleet.keys import SIGNATURE_BYTES, Hex32, PublicKey
from geoat_edge.model.bundle import FILE_NAME, MANIFEST

ORDERS, PIECES, REQUESTS = "orders", "pieces", "requests"  # under geoat/NODE/
# Both fit AWS's 128 kB with room to spare.
LARGEST_ORDER = 120_000
LARGEST_PIECE = 96_000
LARGEST_RULES = 40_000
LARGEST_TRANSFER = 2_000_000_000
MOST_FILES = 32
MOST_CLASSES_IN_HEALTH = 100
OTHERS_APPLY = "the other settings apply"  # ends a refusal that holds up none of them
SPARE_BYTES = 100_000_000  # that a transfer leaves on a disk, for records

Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Signature = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{128}$")]


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class OrderedSettings(Strict):
    """All that can be set from afar. What is None stays as the node's own config has it."""

    threshold: dict[Label, Annotated[float, Field(gt=0, le=1)]] | None = None
    rules: str | None = Field(default=None, max_length=LARGEST_RULES)
    scores: bool | None = None
    bands: bool | None = None
    withhold: list[Label] | None = None
    coarsen: float | None = Field(default=None, gt=0, le=100_000)


class File(Strict):
    sha256: Hex32
    size: int = Field(ge=0, le=LARGEST_TRANSFER)


class OrderedMap(File):
    name: str = Field(max_length=200)


class OrderedModel(Strict):
    name: str = Field(max_length=200)
    labels: list[str]
    files: dict[Annotated[str, StringConstraints(pattern=FILE_NAME)], File] = Field(max_length=MOST_FILES)

    @model_validator(mode="after")
    def _is_a_bundle(self) -> "OrderedModel":
        if MANIFEST not in self.files:
            raise ValueError(f"{MANIFEST} is missing")
        if sum(file.size for file in self.files.values()) > LARGEST_TRANSFER:
            raise ValueError(f"it has over {LARGEST_TRANSFER / 1e9:g} GB")
        return self


class Wanted(Strict):
    """The whole state that is wanted of a node, so that no earlier order matters."""

    settings: OrderedSettings = OrderedSettings()
    model: OrderedModel | None = None
    map: OrderedMap | None = None

    def files(self) -> list[File]:
        return [*(self.model.files.values() if self.model else ()), *filter(None, [self.map])]


class Address(BaseModel):
    node: str
    serial: int = Field(ge=1, lt=2**53)


class Order(Wanted, Address):
    pass


class Succession(Strict):
    """A key, signed by the one before it."""

    key: PublicKey
    signature: Signature


class SignedOrder(Strict):
    format: Literal[1] = 1
    successions: list[Succession] = Field(default=[], max_length=64)
    order: str
    """JSON text, so that the signature covers exact bytes."""
    signature: Signature


class Genuine(NamedTuple):
    keys: list[PublicKey]
    """Those that have succeeded the trusted one, in order."""
    address: Address
    text: str


def verify_order(payload: bytes, trusted: PublicKey) -> Genuine:
    """Nothing in the order is read before its signature holds. Raises InputError."""
    if len(payload) > LARGEST_ORDER:
        raise InputError("it is too large")
    try:
        signed, keys = SignedOrder.model_validate_json(payload), [trusted]
        for step in signed.successions:
            if keys[-1].has_signed("key", step.key.raw, bytes.fromhex(step.signature)):
                keys.append(step.key)
        if not keys[-1].has_signed("order", signed.order.encode(), bytes.fromhex(signed.signature)):
            raise InputError(f"it is not signed with this node's fleet key, {trusted.id}")
        return Genuine(keys[1:], Address.model_validate_json(signed.order), signed.order)
    except ValidationError:
        raise InputError("it is damaged, or from a newer geoat") from None


def read_order(text: str) -> Order:
    try:
        return Order.model_validate_json(text)
    except ValidationError as error:
        raise InputError(f"this geoat cannot take it: {first_problem(error)}") from None


class Request(Strict):
    format: Literal[1] = 1
    sha256: Hex32
    offset: int = Field(ge=0, le=LARGEST_TRANSFER)
    size: int = Field(ge=1, le=LARGEST_PIECE)


_PIECE_HEAD = struct.Struct(">B32sQ")  # format, the file's SHA-256, offset


class Piece(NamedTuple):
    """It travels as its signature followed by `content()`."""

    sha256: str
    offset: int
    data: bytes

    def content(self) -> bytes:
        return _PIECE_HEAD.pack(1, bytes.fromhex(self.sha256), self.offset) + self.data


def verify_piece(payload: bytes, trusted: PublicKey) -> Piece | None:
    signature, content = payload[:SIGNATURE_BYTES], payload[SIGNATURE_BYTES:]
    if not 0 < len(content) - _PIECE_HEAD.size <= LARGEST_PIECE:
        return None
    version, sha256, offset = _PIECE_HEAD.unpack_from(content)
    if version != 1 or not trusted.has_signed("piece", content, signature):
        return None
    return Piece(sha256.hex(), offset, content[_PIECE_HEAD.size :])
