from datetime import timedelta

from geoat_edge.core.messages import Alert, Tag
from tests.support.messages import POSITION, START


def alert(number, state="start", rule="siren"):
    began = START + timedelta(minutes=number)
    return Alert(
        id=f"pole-17/3f9c2a/{number}/{rule}/{state}", node="pole-17", rule=rule, state=state,
        time=began + timedelta(seconds=10), start=began, duration_s=10, clock="ntp", position=POSITION,
        tags=[Tag(label="Siren", score=0.9)], unit="dB SPL", LAeq=81.5, LAFmax=92.0,
    )  # fmt: skip
