"""YAMNet, which labels recordings that nobody has labelled. It is no part of the starter."""

import csv
from pathlib import Path

import numpy as np

from geoat_train.audioset import AUDIOSET_CLASSES

_PATCH, _HOP = 15_600, 7_680
# Model-written, like the rest of the mapping.
_CLASSES = {label: list(classes.values()) for label, classes in AUDIOSET_CLASSES.items()} | {
    "Road traffic": ["Motor vehicle (road)", "Car", "Truck", "Bus", "Traffic noise, roadway noise"],
    "Motorcycle": ["Motorcycle"],
    "Construction": ["Jackhammer", "Drill", "Power tool", "Sawing", "Chainsaw"],
    "Alarm": ["Car alarm", "Reversing beeps", "Alarm", "Beep, bleep"],
    "Ventilation": ["Air conditioning", "Mechanical fan"],
    "Metro": ["Subway, metro, underground", "Rail transport"],
}


class Teacher:
    def __init__(self, folder: Path) -> None:
        """`folder` has yamnet.tflite and yamnet_class_map.csv."""
        from ai_edge_litert.interpreter import Interpreter

        self._model = Interpreter(str(folder / "yamnet.tflite"), num_threads=1)
        self._model.allocate_tensors()
        with (folder / "yamnet_class_map.csv").open(encoding="utf-8") as file:
            index = {row["display_name"]: int(row["index"]) for row in csv.DictReader(file)}
        self._columns = {label: [index[n] for n in names if n in index] for label, names in _CLASSES.items()}

    def __call__(self, samples: np.ndarray) -> dict[str, float]:
        """For at least a second at 16 kHz, each label's mean score in its best three patches."""
        source, result = self._model.get_input_details()[0], self._model.get_output_details()[0]
        levelled = (samples * 0.05 / max(samples.std(), 1e-9)).astype(np.float32)
        rows = []
        for patch in np.lib.stride_tricks.sliding_window_view(levelled, _PATCH)[::_HOP]:
            self._model.set_tensor(source["index"], patch.reshape(source["shape"]))
            self._model.invoke()
            rows.append(self._model.get_tensor(result["index"]).ravel())
        scores = np.array(rows)
        return {
            label: float(np.sort(scores[:, own].max(axis=1))[-3:].mean())
            for label, own in self._columns.items()
        }
