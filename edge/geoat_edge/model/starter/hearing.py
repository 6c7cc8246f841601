"""What the starter's encoder is fed: CLAP's own log-mel, cut to the lower bands and brought to one level."""

import numpy as np

from geoat_edge.model.logmel import FrontEnd
from geoat_edge.model.starter.encoder import FRAMES
from geoat_edge.model.starter.graph import Graph

FRONT_END = FrontEnd(
    sample_rate=48000,
    frame_length=1024,
    fft_size=1024,
    hop=480,
    mels=64,
    mel_scale="htk",
    low_hz=50,
    high_hz=14000,
    shortest_repeated_s=2,  # a chirp or a click that is repeated is an alarm or a jackhammer
)
# Bands up to 6.4 kHz. The clips that the head was fitted on hold little more, and each band costs time.
HEARD_MELS = 48
BANDWIDTH_HZ = 7500
_FLOOR_DB = -60.0  # below the window's mean power
_NEPERS_A_DB = np.log(10) / 10


def level_out(
    graph: Graph, logmel: str, mels: int = HEARD_MELS, padding: tuple[int, int] = (FRONT_END.frames, FRAMES)
) -> tuple[str, str]:
    """The encoder's input, which is the same at any gain, and the window's level in decibels.

    `padding` has the number of frames that come in, and that go out.
    """
    given, wanted = padding
    with graph.full_precision():
        x = graph.op("Slice", graph.op("Squeeze", logmel, [0]), [0], [mels], [1])
        power = graph.op("ReduceMean", graph.op("Exp", graph.op("Mul", x, _NEPERS_A_DB)))
        level = graph.op("Div", graph.op("Log", power), _NEPERS_A_DB)
        x = graph.op("Max", graph.op("Sub", x, level), _FLOOR_DB)
        frames = np.pad(np.arange(given), (0, wanted - given), "reflect")
        return graph.op("Gather", x, frames), level
