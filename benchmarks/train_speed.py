"""The trainer's speed and memory, with real CLAP and BERT.

python -m benchmarks.train_speed [epoch] [scale] [--clips N] [--work DIR]

epoch: fine-tuning, beside a plain FP32 loop over `transformers` that decodes and featurises in every epoch.
scale: `prepare` and `fit --frozen` on a city's few hundred clips, and on ten times as many.
"""

import functools
import json
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.train_scenes import EXTRACTS, geoat_train, make_paired, make_scenes, run_steps
from geoat_edge.core.settings import StateSettings
from geoat_edge.maps.map_file import open_map

EPOCH_CLIPS, BATCH, EPOCHS = 32, 16, 2  # the first epoch warms up, and is not counted


def plain_epochs(clips, labels):
    import soundfile
    import soxr
    import torch
    from transformers import ClapAudioModelWithProjection, ClapFeatureExtractor, logging

    logging.set_verbosity_error()
    name = "laion/clap-htsat-fused"
    extractor = ClapFeatureExtractor.from_pretrained(name)
    model, head = (
        ClapAudioModelWithProjection.from_pretrained(name).train(),
        torch.nn.Linear(512, len(labels)),
    )
    optimizer = torch.optim.AdamW([*model.parameters(), *head.parameters()], 1e-5)
    for _ in range(EPOCHS):
        started = time.process_time()
        for start in range(0, len(clips), BATCH):
            batch = clips[start : start + BATCH]
            sounds = [soxr.resample(*soundfile.read(clip.path, dtype="float32"), 48000) for clip in batch]
            features = extractor(sounds, sampling_rate=48000, return_tensors="pt")["input_features"].float()
            logits = head(
                model(features, is_longer=torch.zeros(len(batch), 1, dtype=torch.bool)).audio_embeds
            )
            targets = torch.tensor([[float(label in clip.labels) for label in labels] for clip in batch])
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(logits, targets).backward()
            optimizer.step()
        yield time.process_time() - started


def our_epochs(data, folder, precision):
    """Each epoch's training steps, without its validation, which the plain loop lacks."""
    from unittest.mock import patch

    from geoat_train.data.splits import Split
    from geoat_train.encoders import Encoders
    from geoat_train.fitting import Fitter
    from geoat_train.loop import Learner
    from geoat_train.settings import TrainingSettings

    ids = [clip.id for clip in data.clips]
    split = Split("files", {"train": ids[:EPOCH_CLIPS], "validation": ids[-4:-2], "test": ids[-2:]})
    settings = TrainingSettings(epochs=EPOCHS, batch_size=BATCH, mixed_precision=precision, cache_dir=folder)
    marks = []

    def mark(_):
        marks.append(time.process_time())

    with patch.multiple(Learner, on_train_epoch_start=mark, on_validation_start=mark):
        Fitter(Encoders(data.clips, settings, {})).fit(data, split, "clap", "audio", 1, folder / precision)
    return np.diff(marks)[::2]


def epoch_cost(source, precision):
    """Seconds of CPU a clip, and peak MB. Without `precision`, of the plain loop."""
    from geoat_train.data.loading import load_dataset

    data = load_dataset(source)
    with tempfile.TemporaryDirectory() as folder:
        if precision:
            seconds = our_epochs(data, Path(folder), precision)
        else:
            seconds = list(plain_epochs(data.clips[:EPOCH_CLIPS], data.labels))
    return np.mean(seconds[1:]) / EPOCH_CLIPS, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def epoch(work, _):
    from geoat_train.hardware import choose_hardware

    loops = {"Plain FP32 loop": None, "geoat-train, in FP32": "off"}
    if choose_hardware("cpu", "auto").mixed_precision == "bf16":
        loops["geoat-train, in bf16"] = "bf16"
    cost = functools.partial(epoch_cost, make_paired(work, "informative", EPOCH_CLIPS + 4))
    # All at once, so that they meet the same load; each in its own process, with its own allocator.
    with ProcessPoolExecutor(len(loops), get_context("spawn")) as pool:
        costs = list(pool.map(cost, loops.values()))
    print("\n| Fine-tuning CLAP | CPU a clip and epoch | Speed | Peak memory |\n|---|---|---|---|")
    for name, (seconds, peak_mb) in zip(loops, costs, strict=True):
        print(f"| {name} | {1000 * seconds:.0f} ms | {costs[0][0] / seconds:.2f}x | {peak_mb:.0f} MB |")


def write_sheet(work, path, count):
    """Each clip at a position of its own in central Helsinki, as from a bus."""
    box, random = open_map(EXTRACTS[0], StateSettings()).bounds, np.random.default_rng(0)
    rows = ["file,labels,latitude,longitude,site"]
    for entry in json.loads((make_scenes(work) / "metadata.json").read_text())[:count]:
        lat, lon = random.uniform(box.south, box.north), random.uniform(box.west, box.east)
        labels = ";".join(segment["label"] for segment in entry["segments"])
        rows.append(f"{work.resolve()}/scenes/audio/{entry['id']}.wav,{labels},{lat},{lon},{lat:.3f}")
    path.write_text("\n".join(rows))


def scale(work, clips):
    print("\n| Command | Clips | Cost |\n|---|---|---|")
    for count in (clips // 10, clips):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_sheet(work, folder / "clips.csv", count)
            commands = {
                "prepare": ("prepare", folder / "clips.csv", "--map", EXTRACTS[0], "--out", folder / "data"),
                "fit --frozen": ("fit", folder / "data", "--frozen", "--out", folder / "first"),
                "fit --frozen, cached": ("fit", folder / "data", "--frozen", "--out", folder / "second"),
            }
            for title, command in commands.items():
                print(f"| {title} | {count} | {geoat_train(folder, *command)} |", flush=True)


if __name__ == "__main__":
    run_steps(__doc__, {"epoch": epoch, "scale": scale})
