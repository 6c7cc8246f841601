"""PortAudio's input devices, and choosing one by name."""

import contextlib
import re
from types import ModuleType
from typing import NamedTuple

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.processes import Worker

LIST_PATIENCE_S = 8


class Device(NamedTuple):  # not a dataclass, whose imports would cost the capture process 1 MB
    number: int
    name: str
    rate: int
    channels: int
    is_default: bool

    @property
    def converts(self) -> bool:
        """ALSA's `plug` and the sound servers offer 32 channels or more, whatever is behind them."""
        return self.channels >= 32 and "(hw:" not in self.name


def portaudio() -> ModuleType:
    try:
        import sounddevice
    except OSError:
        raise ServiceError("PortAudio is missing; install it with `sudo apt install libportaudio2`") from None
    except Exception as error:  # PortAudioError, which cannot be named while the import fails
        raise ServiceError(f"{error}; check ~/.asoundrc and /etc/asound.conf") from None
    return sounddevice


def input_devices() -> list[Device]:
    sounddevice = portaudio()
    default = sounddevice.default.device[0]
    return [
        Device(index, found["name"], round(found["default_samplerate"]), channels, index == default)
        for index, found in enumerate(sounddevice.query_devices())
        if (channels := found["max_input_channels"])
    ]


def list_devices() -> list[Device]:
    """Asks in a child process, since PortAudio waits for ever for a frozen sound server."""
    with contextlib.closing(Worker()) as worker:
        try:
            return worker.call(f"{__name__}:input_devices", timeout_s=LIST_PATIENCE_S)
        except TimeoutError:
            raise ServiceError(
                f"the sound system gave no answer in {LIST_PATIENCE_S} s; restart PulseAudio or PipeWire"
            ) from None


def stable_name(name: str) -> str:
    """A name without its card number, which can change when the device is plugged in again."""
    return re.sub(r"\s*\(hw:\d+,\d+\)$", "", " ".join(name.split()))


def choose_device(devices: list[Device], name: str | None) -> Device:
    if name is None:
        matches = [device for device in devices if device.is_default]
    else:
        wanted = stable_name(name).casefold()
        matches = (
            [device for device in devices if device.name == name]
            or [device for device in devices if stable_name(device.name).casefold() == wanted]
            or [device for device in devices if wanted in device.name.casefold()]
        )
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ServiceError(f"{name!r} matches several microphones: {_names(matches)}; give one name in full")
    missing = "no default microphone" if name is None else f"no free microphone named {name!r}"
    raise ServiceError(f"{missing}; " + (f"--device can be {_names(devices)}" if devices else "plug one in"))


def _names(devices: list[Device]) -> str:
    return ", ".join(repr(device.name) for device in devices)
