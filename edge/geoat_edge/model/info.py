"""What `geoat-edge model info` shows."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

from geoat_edge.model.bundle import Bundle, Precision, graph_files
from geoat_edge.model.tagger import Tagger


def median_ms(action: Callable[[], object], repeats: int = 5) -> float:
    """Wall-clock time, after one run to warm up."""
    durations = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        action()
        durations.append(time.perf_counter() - start)
    return 1000 * statistics.median(durations[1:])


def describe(tagger: Tagger) -> dict[str, Any]:
    bundle, manifest = tagger.bundle, tagger.bundle.manifest
    return {
        "model": bundle.id,
        "folder": str(bundle.folder),
        "backend": tagger.backend.name,
        "latency_ms": round(median_ms(tagger.warm_up), 1),
        "graphs_mb": {name: _graph_mb(bundle, name) for name in bundle.precisions},
        "bandwidth_hz": manifest.bandwidth_hz,
        "place": {"known_tags": len(bundle.pair_table().pairs), **manifest.square.model_dump(mode="json")},
        "provenance": manifest.provenance,
        "metrics": manifest.metrics,
        "thresholds": {label: manifest.thresholds[label] for label in manifest.labels},
    }


def _graph_mb(bundle: Bundle, precision: Precision) -> float:
    names = bundle.files.keys() & graph_files(precision)
    return round(sum((bundle.folder / name).stat().st_size for name in names) / 1e6, 1)


def as_text(facts: dict[str, Any]) -> str:
    return "\n".join(_lines(facts, ""))


def _lines(facts: dict[str, Any], indent: str) -> Iterator[str]:
    width = max(map(len, facts), default=0)
    for name, value in facts.items():
        if isinstance(value, dict):
            yield indent + name
            yield from _lines(value, indent + "  ")
        else:
            yield f"{indent}{name:{width}}  {_shown(value)}"


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    return f"{round(value, 4):g}" if isinstance(value, float) else str(value)
