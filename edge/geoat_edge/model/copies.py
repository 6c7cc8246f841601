"""Copying a bundle onto a node, which keeps each file once however many of its models have it."""

import contextlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from geoat_edge.core.errors import InputError
from geoat_edge.core.files import sync
from geoat_edge.model.bundle import MANIFEST, Bundle, file_sha256, read_manifest


def find_file(sha256: str, bundles: Sequence[Path]) -> Path | None:
    """An intact file with this content in one of these folders."""
    for folder in bundles:
        with contextlib.suppress(InputError, OSError):
            for name, listed in read_manifest(folder).files.items():
                if listed == sha256 and file_sha256(folder / name) == sha256:
                    return folder / name
    return None


def copy_bundle(bundle: Bundle, folder: Path, others: Sequence[Path]) -> None:
    """Links to the files of `others`, but never to the source's, which its owner may overwrite."""
    folder.mkdir()
    for name, sha256 in bundle.files.items():
        if not _link(find_file(sha256, others), folder / name):
            sync(shutil.copyfile(bundle.folder / name, folder / name))
    sync(shutil.copyfile(bundle.folder / MANIFEST, folder / MANIFEST))
    sync(folder)
    sync(folder.parent)


def _link(held: Path | None, path: Path) -> bool:
    if held:
        with contextlib.suppress(OSError):  # another file system, or one without hard links
            os.link(held, path)
    return path.exists()
