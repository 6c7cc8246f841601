"""Notifications, as a part of the hub."""

from geoat_hub.notifications.notices import watch_silence
from geoat_hub.notifications.sending import send_due
from geoat_hub.parts import Chore, Part

PART = Part(
    "notifications",
    chores=[Chore("watching for silent nodes", watch_silence, 1), Chore("notifying", send_due, 1)],
)
