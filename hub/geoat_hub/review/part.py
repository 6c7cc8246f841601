"""Clips, their labels and the accuracy that they show, as a part of the hub."""

from geoat_edge.clips.sealing import TOPIC
from geoat_hub.parts import Chore, Page, Part
from geoat_hub.review import accuracy, labelling, store

PART = Part(
    "review",
    tables=store.STEPS,
    endpoints=[*labelling.ENDPOINTS, *accuracy.ENDPOINTS],
    pages=[
        Page("/review", "review.html", "Review", "listen"),
        Page("/accuracy", "accuracy.html", "Accuracy"),
    ],
    subscriptions={f"geoat/+/{TOPIC}": store.take},
    chores=[
        Chore("deleting old clips", store.expire, 60),
        Chore("tidying clips", store.remove_orphans, 3600),
    ],
    erase=store.erase,
)
