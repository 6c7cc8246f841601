"""What tells a row of the outbox from one that the card has changed. SQLite checks no content."""

import struct
import zlib

NEVER_MATCHES = -1


def checksum(running_s: float, topic: bytes, payload: bytes) -> int:
    return zlib.crc32(payload, zlib.crc32(struct.pack("<dI", running_s, len(topic)) + topic))


def is_intact(running_s: object, topic: bytes | None, payload: bytes | None, stored: object) -> bool:
    """Rows of format 1 have no checksum."""
    if not isinstance(running_s, int | float) or topic is None or payload is None:
        return False
    return stored is None or stored == checksum(running_s, topic, payload)
