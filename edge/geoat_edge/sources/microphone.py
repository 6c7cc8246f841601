"""Reads a sound card through PortAudio, in the capture process."""

from geoat_edge.core.errors import ServiceError
from geoat_edge.sources.alsa import listing_cheaply
from geoat_edge.sources.capture import BLOCKS_PER_S, Blocks, Opened
from geoat_edge.sources.devices import choose_device, input_devices, portaudio, stable_name

DRIVER_BUFFER_S = 1.0


def open_microphone(name: str | None, channel: int | None) -> tuple[Opened, Blocks]:
    """Opens every channel: asked for one, ALSA and PulseAudio give their mean, and PortAudio the first."""
    with listing_cheaply():
        sounddevice = portaudio()
    device = choose_device(input_devices(), name)
    channels = min(device.channels, max(2, channel or 0)) if device.converts else device.channels
    try:
        stream = sounddevice.RawInputStream(
            device.rate, device=device.number, channels=channels, dtype="float32", latency=DRIVER_BUFFER_S
        )
        stream.start()
    except sounddevice.PortAudioError as error:
        raise ServiceError(f"cannot open the microphone {device.name!r}: {error}") from None

    def blocks() -> Blocks:
        while True:
            frames, overflowed = stream.read(device.rate // BLOCKS_PER_S)
            yield bytes(frames), overflowed

    return Opened(device.name, stable_name(device.name), device.rate, channels, device.converts), blocks()
