"""Which graph hears which clips. Here a clip is a row of a table of logits."""

import numpy as np
import pytest

from geoat_edge.model.bundle import KnownAnswer
from geoat_export.comparison import PYTORCH, SAMPLE_CLIPS, as_table, compare, mark_for, objection
from geoat_train.metrics import macro_map, micro_map

CLIPS, LOUDEST, QUIETEST = 40, 31, 22
LOGITS = np.random.default_rng(0).normal(size=(CLIPS, 3))
TARGETS = (LOGITS > 0).astype(np.float32)
TRAINED = {"macro_map": macro_map(TARGETS, LOGITS), "micro_map": micro_map(TARGETS, LOGITS)}


class Table:
    def __init__(self, precision, logits=LOGITS):
        self.precision, self.table, self.heard = precision, logits, set()

    def logits(self, _, context):
        self.heard.add(int(context))
        return self.table[int(context)]


def inputs_of(clip):
    return np.array([{LOUDEST: 9, QUIETEST: -9}.get(clip, 0)]), np.array(clip)


def judge(trained=TRAINED, **tables):
    backends = {name: Table(name, tables.get(name, LOGITS)) for name in (PYTORCH, "fp32", "fp16", "int8")}
    results = compare(backends, range(CLIPS), inputs_of, TARGETS, trained)
    heard = {name: len(backend.heard) for name, backend in backends.items()}
    answer = KnownAnswer(np.zeros(1), np.zeros(1), LOGITS[:1])
    marks = {name: mark_for(result, trained, results["fp32"]) for name, result in results.items()}
    reasons = {
        name: objection(backends[name], results[name], marks[name], answer, [])
        for name in ("fp32", "fp16", "int8")
    }
    return results, heard, {name: reason for name, reason in reasons.items() if reason}


def spoilt(rows, factor):
    logits = LOGITS.copy()
    logits[rows] *= factor
    return logits


def test_of_sound_graphs_only_int8_hears_every_clip():
    results, heard, reasons = judge()
    assert heard == dict.fromkeys([PYTORCH, "fp32", "fp16"], SAMPLE_CLIPS) | {"int8": CLIPS}
    assert not reasons
    rows = {name: row | {"mb": 1, "cpu_ms": 1, "verdict": "kept"} for name, row in results.items()}
    table = [line.split() for line in as_table({"clips": CLIPS, "run": TRAINED, "graphs": rows}).splitlines()]
    assert table[1][3:6] == ["8", "-", "-"]  # the run's figure may be INT8's, so it is not shown as PyTorch's
    assert table[-1].count("1.0000") == 2
    assert table[3][3:6] == ["8", "-", "-"] and table[4][3:6] == ["40", "1.0000", "1.0000"]


def test_int8_is_dropped_for_a_loss_outside_the_sample():
    _, heard, reasons = judge(int8=spoilt(slice(10, 20), -1))
    assert list(reasons) == ["int8"] and "mAP" in reasons["int8"] and heard["fp32"] == CLIPS


def test_an_fp16_graph_that_strays_on_the_sample_is_judged_on_every_clip():
    _, heard, reasons = judge(fp16=spoilt([3, 12, 13], -1))
    assert list(reasons) == ["fp16"] and "mAP" in reasons["fp16"] and heard["fp16"] == CLIPS


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(("name", "clip"), [("fp16", LOUDEST), ("fp16", QUIETEST), ("int8", 15)])
def test_an_overflow_on_one_clip_is_found(name, clip):
    assert "overflows" in judge(**{name: spoilt(clip, np.nan)})[2][name]


@pytest.mark.parametrize("trained", [None, {"macro_map": 2, "micro_map": 2}])
def test_without_a_stored_map_that_holds_the_fp32_graph_sets_the_mark(trained):
    results, heard, reasons = judge(trained)
    assert not reasons and heard["fp32"] == CLIPS and results["fp32"]["macro_map"] == 1


def test_an_int8_graph_that_the_run_was_fitted_on_is_kept_whatever_befalls_fp16():
    int8 = spoilt(slice(10, 14), -1)
    fitted = {"macro_map": macro_map(TARGETS, int8), "micro_map": micro_map(TARGETS, int8)}
    results, _, reasons = judge(fitted, int8=int8, fp16=spoilt(slice(1, 20), -1))
    assert results["fp32"]["macro_map"] > fitted["macro_map"] + 0.005
    assert list(reasons) == ["fp16"]
