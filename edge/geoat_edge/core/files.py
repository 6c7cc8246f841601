"""Reading TOML, and writing files so that a power cut leaves the old content or the new."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from geoat_edge.core.errors import UsageError

LARGEST_TOML_BYTES = 1_000_000


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A draft to write, which replaces `path` unless the block raises."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield draft
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)


def write_atomically(path: Path, content: bytes | memoryview, mode: int = 0o666) -> None:
    with atomic(path) as draft:
        draft.touch(mode)
        draft.write_bytes(content)


def read_toml(path: Path, kind: str) -> tuple[dict[str, Any], str]:
    """The document and its text."""
    import tomli

    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_TOML_BYTES + 1)
        if len(content) > LARGEST_TOML_BYTES:
            raise UsageError(f"{path} is over 1 MB, so it is not a {kind}")
        text = content.decode("utf-8-sig")
        return tomli.loads(text + "\n"), text  # or a mistake on the last line gets no line number
    except OSError as error:
        raise UsageError(f"cannot read the {kind} {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid UTF-8 TOML: {error}") from None


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
