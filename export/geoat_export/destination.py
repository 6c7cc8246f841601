"""Where a bundle is written. A failed export leaves the folder as it was."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from geoat_edge.core.errors import UsageError
from geoat_edge.core.files import sync
from geoat_edge.model.bundle import MANIFEST, PRECISIONS, graph_files, open_bundle

_SCRATCH = ".exporting-"


@contextmanager
def bundle_destination(out: Path) -> Iterator[Path]:
    """Yields a scratch folder. The bundle finished there then replaces any in `out`; other files stay."""
    if out.exists() and not (out / MANIFEST).is_file() and (out.is_file() or any(out.glob("[!.]*"))):
        raise UsageError(f"{out} is neither a bundle nor an empty folder; choose another --out")
    existed = out.exists()
    out.mkdir(parents=True, exist_ok=True)
    for killed in out.glob(f"{_SCRATCH}*"):
        shutil.rmtree(killed)
    try:
        with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=out) as scratch:
            yield Path(scratch)
            _move(Path(scratch), out)
    finally:
        if not existed and not any(out.iterdir()):
            out.rmdir()


def _move(scratch: Path, out: Path) -> None:
    names = [*open_bundle(scratch).files, MANIFEST]
    for name in names:
        sync(scratch / name)
    for name in names:
        (scratch / name).replace(out / name)
    for name in set().union(*map(graph_files, PRECISIONS)).difference(names):
        (out / name).unlink(missing_ok=True)
    sync(out)
