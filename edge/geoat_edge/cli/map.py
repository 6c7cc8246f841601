"""`geoat-edge map`: packs, which are extracts prepared for the node."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from geoat_edge.core.errors import InputError
from geoat_edge.core.program import new_app

app = new_app("Build and inspect map packs.")


@app.command()
def build(
    extract: Annotated[Path, typer.Argument(metavar="EXTRACT", help="An .osm.pbf or .osm file.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The pack to write.  [default: ./NAME.geoatmap]")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing pack.")] = False,
) -> None:
    """Convert an OpenStreetMap extract into a pack for --map."""
    from geoat_edge.core.progress import progress_bar
    from geoat_edge.maps.build import build_pack
    from geoat_edge.maps.pack import SUFFIX, is_pack

    if is_pack(extract):
        raise InputError(f"{extract} is a pack already; give it to --map")
    out = out or Path(extract.stem.removesuffix(".osm") + SUFFIX)
    if out.exists() and not force:
        raise InputError(f"{out} exists; give --force to replace it, or another --out")
    if out.is_dir() or (out.exists() and out.samefile(extract)):
        raise InputError(f"--out must name a new file or a pack, not {out}")
    out.parent.mkdir(parents=True, exist_ok=True)
    with progress_bar() as progress:
        task = progress.add_task(f"Reading {extract.name}", total=None)
        build_pack(extract, out, lambda count: progress.update(task, description=f"{count:,} features"))
    info(out)


@app.command()
def info(pack: Annotated[Path, typer.Argument(metavar="PACK")]) -> None:
    """Check every tile of a pack, and say what it covers."""
    from geoat_edge.maps.pack import Pack, is_pack

    if not is_pack(pack):
        raise InputError(f"{pack} is not a map pack; `map build` makes one from an extract")
    with contextlib.closing(Pack(pack)) as opened:
        opened.check()
        about, box, pairs = opened.about, opened.bounds, opened.pairs()
    print(f"{pack}: {pack.stat().st_size / 1e6:.1f} MB, from {about['source']} ({about['data']})")
    print(f"{about['features']:,} features, {len(pairs):,} different tags, {about['tiles']:,} tiles")
    if box:
        print(f"covers {box.south:.4f},{box.west:.4f} to {box.north:.4f},{box.east:.4f}")
