"""How right a model's tags are, by the labels of the clips that were drawn at random."""

import json
from collections import defaultdict
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from geoat_edge.clips.choosing import voices_among
from geoat_hub import nodes
from geoat_hub.fleet.wishes import order_settings
from geoat_hub.hub import Hub
from geoat_hub.review import classes, store
from geoat_hub.review.figures import share, suggestion
from geoat_hub.web.calls import Call, Endpoint

_CHOSEN_NODES = "node IN (SELECT value FROM json_each(:nodes)) AND deleted ISNULL"
_MEASURED = f"origin = 'random' AND labelled NOTNULL AND {_CHOSEN_NODES}"


class _Query(BaseModel):
    node: str = "*"
    model: str | None = None


class _Order(BaseModel):
    node: str = "*"
    thresholds: dict[str, Annotated[float, Field(gt=0, le=1)]] = Field(min_length=1)


def accuracy(hub: Hub, pattern: str = "*", model: str | None = None) -> dict[str, Any]:
    """Of the tags as they were published. A clip counts only for the model that heard it."""
    values = {"nodes": json.dumps(nodes.matching(hub, *pattern.split(",")))}
    query = f"SELECT model, count(*) AS clips FROM clips WHERE {_MEASURED} GROUP BY 1 ORDER BY -max(number)"
    models = [dict(row) for row in hub.database.rows(query, values)]
    model = model or (models[0]["model"] if models else None)
    values["model"] = model or ""
    rows = hub.database.rows(f"SELECT * FROM clips WHERE {_MEASURED} AND model = :model", values)
    newest = f"SELECT * FROM clips WHERE model = :model AND {_CHOSEN_NODES} ORDER BY number DESC LIMIT 1"
    present = next((store.note_of(row).thresholds for row in hub.database.rows(newest, values)), {})
    last_clips = f"SELECT model, max(number) FROM clips WHERE model NOTNULL AND {_CHOSEN_NODES} GROUP BY node"
    replaced = bool(rows) and all(row["model"] != model for row in hub.database.rows(last_clips, values))

    listed = {classes.fold(name): (name, number) for name, number in classes.numbered(hub).items()}
    known = {label: listed[classes.fold(label)] for label in present if classes.fold(label) in listed}
    cases: dict[str, list[tuple[float, float, bool, str]]] = defaultdict(list)
    screened: set[str] = set()
    voices = []
    for row in rows:
        note, (heard, unsure) = store.note_of(row), store.labels_of(row)
        screened.update(note.screened)
        if note.screened:
            voices.append(bool(voices_among(heard)))
        for label, (name, number) in known.items():
            # Of a screened class, only the model's misses are ever drawn.
            counts = number <= row["offered"] and name not in unsure and label not in note.screened
            if counts and label in note.scores:
                cases[label].append((note.scores[label], note.thresholds[label], name in heard, row["node"]))
    return {
        "model": model,
        "models": models,
        "replaced": replaced,
        "clips": len(rows),
        "nodes": len({row["node"] for row in rows}),
        "voices": share(sum(voices), len(voices)),
        "classes": [
            _of_class(label, cases[label], present[label], label in screened) for label in known if rows
        ],
    }


def _of_class(
    label: str, cases: list[tuple[float, float, bool, str]], present: float, screened: bool
) -> dict[str, Any]:
    scores, thresholds, heard = np.reshape([case[:3] for case in cases], (-1, 3)).T
    truth, sites = heard > 0, np.array([case[3] for case in cases])
    tagged = scores >= thresholds
    hits = int((tagged & truth).sum())
    return {
        "label": label,
        "clips": len(cases),
        "screened": screened and not cases,
        "precision": share(hits, int(tagged.sum())),
        "recall": share(hits, int(truth.sum())),
        "threshold": present,
        "suggestion": suggestion(scores, truth, sites, present),
    }


def _figures(call: Call) -> Any:
    query = call.query(_Query)
    return accuracy(call.hub, query.node, query.model)


def _order(call: Call) -> Any:
    order = call.json(_Order)
    changes = {"threshold": order.thresholds}
    return {"order": order_settings(call.hub, who=call.user.name, pattern=order.node, changes=changes)}


ENDPOINTS = [Endpoint("GET", "/accuracy", _figures), Endpoint("POST", "/accuracy/order", _order, "admin")]
