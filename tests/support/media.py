"""Files as phones, cameras and FFmpeg write them."""

from fractions import Fraction

import av
import numpy as np

CODECS = {".webm": "libopus", ".mkv": "libopus", ".opus": "libopus", ".mp3": "libmp3lame", ".flac": "flac"}


def write_media(path, samples, rate=16000, *, codec=None, fields=None, video=False, pause=None, **options):
    """`samples` has a column for each channel, if several. `pause` is (when, how long), in seconds."""
    frames = np.asarray(samples, np.float32).reshape(len(samples), -1)
    layout = {1: "mono", 2: "stereo", 8: "7.1"}[frames.shape[1]]
    if fields and path.suffix in (".mov", ".mp4"):
        options["movflags"] = "use_metadata_tags"
    with av.open(str(path), "w", options.pop("format", None), options) as container:
        container.metadata.update(fields or {})
        if video:
            pictures = container.add_stream("libvpx" if path.suffix == ".webm" else "mpeg4", 1)
            pictures.codec_context.width = pictures.codec_context.height = 32
        stream = container.add_stream(codec or CODECS.get(path.suffix, "aac"), rate, layout=layout)
        for at in range(0, len(frames), rate):
            if video:
                picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
                picture.pts = at // rate
                container.mux(pictures.encode(picture))
            frame = av.AudioFrame.from_ndarray(frames[at : at + rate].reshape(1, -1), "flt", layout)
            frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), at
            container.mux([_paused(packet, pause) for packet in stream.encode(frame)])
        container.mux([_paused(packet, pause) for packet in stream.encode()])
        if video:
            container.mux(pictures.encode())
    return path


def _paused(packet, pause):
    if pause and packet.pts * packet.time_base >= pause[0]:
        packet.pts = packet.dts = packet.pts + int(pause[1] / packet.time_base)
    return packet


def sweep(seconds, rate=16000):
    """A tone whose pitch tells the time: see `time_by_pitch`."""
    time = np.arange(round(seconds * rate)) / rate
    return 0.3 * np.sin(2 * np.pi * (300 * time + 20 * time**2))


def time_by_pitch(samples, rate):
    """When a piece of `sweep` began, from its last half second."""
    spectrum = np.abs(np.fft.rfft(samples[-(rate // 2) :] * np.hanning(rate // 2), 4 * rate))
    return (spectrum.argmax() / 4 - 300) / 40 + 0.25 - len(samples) / rate
