"""What a user would run instead. Each is a function from a file of one window to a score for each label."""

import csv
import json
import warnings

import numpy as np
import onnxruntime
import soundfile
import soxr

from geoat_edge.core.labels import LABELS
from geoat_edge.model.starter.weights import REPOSITORY, REVISION
from tests.support.shared import SHARED

STREET_CLASSES = {
    "Road traffic": ["Motor vehicle (road)", "Traffic noise, roadway noise", "Engine", "Idling"],
    "Motorcycle": ["Motorcycle"],
    "Construction": ["Jackhammer", "Drill", "Power tool", "Sawing", "Chainsaw"],
    "Alarm": ["Car alarm", "Reversing beeps", "Alarm"],
    "Ventilation": ["Air conditioning", "Mechanical fan"],
}


def _read(path, rate):
    samples, own_rate = soundfile.read(path, dtype="float32")
    return samples if own_rate == rate else soxr.resample(samples, own_rate, rate)


def yamnet(labels=LABELS, levelled=False):
    """19 patches a window; a label takes its best AudioSet class, and the mean of its best three patches."""
    from ai_edge_litert.interpreter import Interpreter

    model = Interpreter(str(SHARED / "peers/yamnet.tflite"), num_threads=1)
    model.allocate_tensors()
    source, result = model.get_input_details()[0], model.get_output_details()[0]
    with (SHARED / "peers/yamnet_class_map.csv").open() as file:
        index = {row["display_name"]: int(row["index"]) for row in csv.DictReader(file)}
    mapping = json.loads((SHARED / "peers/yamnet_to_28.json").read_text()) | STREET_CLASSES
    columns = [[index[name] for name in mapping[label]] for label in labels]

    def patch_scores(patch):
        model.set_tensor(source["index"], patch.reshape(source["shape"]))
        model.invoke()
        return model.get_tensor(result["index"]).ravel()

    def tag(path):
        samples = _read(path, 16000)
        samples *= 0.05 / samples.std() if levelled else 1
        patches = np.lib.stride_tricks.sliding_window_view(samples, 15600)[::7680]
        scores = np.stack([patch_scores(patch) for patch in patches])
        return np.array([np.sort(scores[:, own].max(axis=1))[-3:].mean() for own in columns])

    return tag


def stock_clap(onnx_file=None, labels=LABELS):
    """transformers' processor and model, zero-shot. Given a file, the model is exported to ONNX there."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    processor = transformers.ClapProcessor.from_pretrained(REPOSITORY, revision=REVISION)
    model = transformers.ClapModel.from_pretrained(REPOSITORY, revision=REVISION).requires_grad_(False)
    prompts = processor(
        text=[f"The sound of {label.lower()}." for label in labels], padding=True, return_tensors="pt"
    )
    texts = model.get_text_features(**prompts).pooler_output

    class Scorer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, features):
            heard = self.model.get_audio_features(features, torch.tensor([[False]])).pooler_output
            return torch.cosine_similarity(heard, texts)

    def features(path):
        return processor(
            audio=_read(path, 48000), sampling_rate=48000, return_tensors="pt"
        ).input_features.float()

    scorer = Scorer().eval()
    if not onnx_file:
        return lambda path: scorer(features(path)).numpy()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(scorer, (torch.zeros(1, 4, 1001, 64),), onnx_file, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(onnx_file, options)
    return lambda path: session.run(None, {"x": features(path).numpy()})[0]
