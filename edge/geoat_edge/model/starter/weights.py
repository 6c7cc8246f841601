"""Weights: those of LAION CLAP's audio encoder, from the Hugging Face hub, and our own."""

import hashlib
import json
import logging
from pathlib import Path
from typing import Any

import numpy as np

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.progress import progress_bar

REPOSITORY = "laion/clap-htsat-fused"
REVISION = "365dea6ef167def6676140ed93bbc43f84dabb28"
FILE = "model.safetensors"
# The file starts with its index and the audio encoder. The other 500 MB are the text encoder.
SIZE = 113288088
SHA256 = "9d5daa5aaeb9a41b21eb64432691efb40be1e73d537d7c18efde9ef8b553f2f9"
_PATIENCE_S = 30

FOLDER = Path(__file__).parent  # of the parameters that ship with geoat
LIGHT_FOLDER = FOLDER / "light"

Weights = dict[str, np.ndarray]

log = logging.getLogger(__name__)


def fetch_weights(download: Path) -> Path:
    """The hub client's own copy if it has one, or else `download`, continued from where it broke off."""
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(REPOSITORY, FILE, revision=REVISION)
    if isinstance(cached, str) and _is_intact(Path(cached)):
        return Path(cached)
    _download(download)
    if not _is_intact(download):
        download.unlink()
        raise ServiceError("the download does not match its checksum")
    return download


def read_weights(path: Path) -> Weights:
    """The safetensors library refuses a file that is cut short, as ours is."""
    content = np.memmap(path, mode="r", shape=SIZE).view(np.ndarray)
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    return {
        name.removeprefix("audio_model.audio_encoder."): np.ndarray(
            entry["shape"], "<f4", content, start + entry["data_offsets"][0]
        )
        for name, entry in json.loads(content[8:start].tobytes()).items()
        if name.startswith("audio_") and entry["dtype"] == "F32"
    }


def load_arrays(path: Path) -> Weights:
    with np.load(path) as stored:
        return _floats_as(np.float32, stored)


def save_arrays(path: Path, arrays: Weights) -> None:
    np.savez_compressed(path, **_floats_as(np.float16, arrays))


def _floats_as(kind: type, arrays: Weights) -> dict[str, Any]:
    return {name: array.astype(kind) if array.dtype.kind == "f" else array for name, array in arrays.items()}


def under(weights: Weights, prefix: str) -> Weights:
    return {name.removeprefix(prefix): array for name, array in weights.items() if name.startswith(prefix)}


def _download(path: Path) -> None:
    from huggingface_hub import get_session, hf_hub_url

    path.touch()
    done = path.stat().st_size
    if done >= SIZE:
        return
    log.info("downloading the starter model's encoder from %s, once (%d MB)", REPOSITORY, (SIZE - done) / 1e6)
    url, wanted = hf_hub_url(REPOSITORY, FILE, revision=REVISION), {"Range": f"bytes={done}-{SIZE - 1}"}
    try:
        with (
            get_session().stream(
                "GET", url, headers=wanted, follow_redirects=True, timeout=_PATIENCE_S
            ) as reply,
            path.open("ab") as file,
            progress_bar() as progress,
        ):
            if not reply.is_success:
                raise ServiceError(f"HTTP status {reply.status_code}")
            if reply.status_code != 206:  # a mirror that sends the whole file
                done = file.truncate(0)
            task = progress.add_task("Downloading", total=SIZE, completed=done)
            for block in reply.iter_bytes():
                done += file.write(block[: SIZE - done])
                progress.update(task, completed=done)
                if done == SIZE:
                    break
    except Exception as error:  # the hub client's HTTP library, and so its errors, differ between releases
        raise ServiceError(str(error).partition("\n")[0] or type(error).__name__) from None


def _is_intact(path: Path) -> bool:
    return (
        path.stat().st_size >= SIZE
        and hashlib.sha256(np.memmap(path, mode="r", shape=SIZE).data).hexdigest() == SHA256
    )
