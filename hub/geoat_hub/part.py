"""The hub's core, as the first of its parts."""

from geoat_hub import upkeep
from geoat_hub.parts import Chore, Page, Part
from geoat_hub.store import schema
from geoat_hub.web import api, signing_in

PART = Part(
    "hub",
    tables=schema.STEPS,
    endpoints=[*api.ENDPOINTS, *signing_in.ENDPOINTS],
    pages=[
        Page("/", "fleet.html", "Fleet"),
        Page("/node", "node.html", "History"),
        Page("/routes", "routes.html", "Routes"),
        Page("/alerts", "alerts.html", "Alerts"),
    ],
    chores=[
        Chore("writing Parquet", upkeep.move_inbox, 0.5),
        Chore("rolling up", upkeep.mend_roll_ups, 60),
        Chore("retention", upkeep.apply_retention, 3600),
    ],
)
