"""Reads a camera's or a streaming server's sound through PyAV, in the capture process."""

import hashlib
import itertools
import ssl
from collections.abc import Iterator
from urllib.parse import urlsplit

import av

from geoat_edge.core.errors import ServiceError
from geoat_edge.sources.capture import BLOCKS_PER_S, Blocks, Opened

CONNECT_PATIENCE_S = 8
# A jump in the stream's timestamps from this size on is lost audio; less is the camera setting its clock.
LOST_S = 0.06
MIN_RATE, MAX_RATE = 1000, 384_000
_PCM = ("alaw", "mulaw", "u8", "s16le", "s16be", "s24le", "s24be", "s32le", "s32be", "f32le", "f32be")
_CODECS = (
    "aac",
    "aac_latm",
    "opus",
    "libopus",
    "mp3float",
    "vorbis",
    "libvorbis",
    "flac",
    "g722",
    "g726",
    "g726le",
)
_OPTIONS = {
    # A playlist or a redirection must not lead to this machine's files.
    "protocol_whitelist": "rtsp,rtsps,rtp,udp,tcp,tls,http,https,httpproxy",
    # Video is neither asked for nor, where it comes all the same, decoded to probe it.
    "allowed_media_types": "audio",
    "codec_whitelist": ",".join([*_CODECS, *(f"pcm_{kind}" for kind in _PCM)]),
    "rtsp_flags": "prefer_tcp",
    # FLV names its sound only after a key frame, which can be megabytes. The duration bounds the wait.
    "probesize": "4000000",
    "analyzeduration": "500000",
    "max_probe_packets": "1",
    "max_size": "4096",  # of a WAV stream's packets
    "ignore_length": "1",  # a live WAV's header cannot know it
    "tls_verify": "1",
}


def open_url(url: str, _channel: int | None) -> tuple[Opened, Blocks]:
    parts = urlsplit(url)
    name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    authorities = ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt"
    options = _OPTIONS | {"ca_file": authorities}
    try:
        container = av.open(url, container_options=options, timeout=(CONNECT_PATIENCE_S, None))
        if not container.streams.audio:
            raise ServiceError(f"{name} sends no sound; turn audio on in the camera's settings")
        frames = _decoded(container)
        first = next(frames)
    except StopIteration:
        raise ServiceError(f"{name} ended before any sound that can be decoded") from None
    except av.FFmpegError as error:  # its full text holds the URL
        raise ServiceError(f"cannot read {name}: {_cause(error)}") from None
    if not MIN_RATE <= first.rate <= MAX_RATE:
        raise ServiceError(f"{name} has a rate of {first.rate} Hz, outside {MIN_RATE} to {MAX_RATE} Hz")
    # The path tells a recorder's cameras apart. It may hold a password, so only a short digest is kept.
    key = f"{name}#{hashlib.sha256(f'{parts.path}?{parts.query}'.encode()).hexdigest()[:4]}"
    opened = Opened(name, key, first.rate, first.layout.nb_channels)
    return opened, _blocks(itertools.chain([first], frames), opened)


def _cause(error: av.FFmpegError) -> str:
    if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
        return "it refuses the user name or password"
    if isinstance(error, av.ExitError):
        return f"no answer in {CONNECT_PATIENCE_S} s"
    return f"{error.strerror}; check the URL, and that the camera is on and sends sound"


def _decoded(container: av.container.InputContainer) -> Iterator[av.AudioFrame]:
    audio = container.streams.audio[0]
    for packet in container.demux(audio):
        try:
            yield from audio.decode(packet)
        except av.InvalidDataError:  # the next timestamp shows the loss
            continue


def _blocks(frames: Iterator[av.AudioFrame], opened: Opened) -> Blocks:
    """Ends with an error if the format changes, so that the stream is opened afresh."""
    as_float, frame_bytes = av.AudioResampler(format="flt"), 4 * opened.channels
    block, after_loss, expected_s = bytearray(), False, None
    for frame in frames:
        if frame.time is not None and expected_s is not None and abs(frame.time - expected_s) >= LOST_S:
            # What is left of the block arrived too long ago to be timed by now.
            block, after_loss = bytearray(), True
        expected_s = None if frame.time is None else frame.time + frame.samples / opened.rate
        frame.pts = None
        for converted in as_float.resample(frame):
            block += memoryview(converted.planes[0])[: converted.samples * frame_bytes]
        if len(block) >= opened.rate // BLOCKS_PER_S * frame_bytes:
            yield bytes(block), after_loss
            block, after_loss = bytearray(), False
