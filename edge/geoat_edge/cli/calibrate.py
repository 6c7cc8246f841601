"""`geoat-edge calibrate`"""

from typing import Annotated

import typer

from geoat_edge.core.flags import with_settings
from geoat_edge.core.settings import StateSettings
from geoat_edge.sources.settings import MicrophoneSettings

_LISTEN_S = 5
_WARM_UP_S = 1


class CalibrateSettings(MicrophoneSettings, StateSettings):
    pass


@with_settings
def calibrate(
    settings: CalibrateSettings,
    reference: Annotated[
        float, typer.Option(metavar="DB", min=60, max=140, help="The calibrator's level in dB SPL.")
    ] = 94,
    forget: Annotated[bool, typer.Option("--forget", help="Drop the offset, and go back to dBFS.")] = False,
) -> None:
    """Listen to a calibrator, so that levels are in dB SPL.

    Seat the calibrator on the microphone and switch it on first. Stop the node if it holds the microphone.
    """
    from geoat_edge.audio import calibration
    from geoat_edge.audio.channels import channel_levels
    from geoat_edge.audio.hearing import forget_hearing
    from geoat_edge.sources.devices import choose_device, list_devices, stable_name
    from geoat_edge.sources.stream import record

    if forget:
        if isinstance(settings.device, str | None):
            name = key = stable_name(choose_device(list_devices(), settings.device).name)
        else:
            name, key = record(settings, _WARM_UP_S)[1][:2]
        calibration.forget_offsets(settings, key, settings.channel)
        forget_hearing(settings)
        print(f"{name}: levels are in dBFS from the node's next window.")
        return
    frames, opened = record(settings, _WARM_UP_S + _LISTEN_S)
    frames = frames[_WARM_UP_S * opened.rate :]
    levels = channel_levels(frames)
    channel = settings.channel or int(levels.argmax()) + 1  # the one that the calibrator sits on
    heard = calibration.calibrator_level(frames[:, channel - 1].copy(), opened.rate)
    offset = round(reference - heard, 2)
    before = calibration.load_calibrations(settings).find(
        opened.key, channel, levels if opened.mixes else None
    )
    calibration.store_offset(settings, opened.key, channel, offset, reference)
    forget_hearing(settings)
    change = f" ({offset - before.offset_db:+.2f} dB since the last calibration)" if before else ""
    print(
        f"{opened.name}, channel {channel}: {reference:g} dB SPL reads {heard:.2f} dBFS, "
        f"so the offset is {offset:.2f} dB{change}."
    )
    print(f"Stored in {settings.state_path(calibration.FILE_NAME)}. The node uses it from its next window.")
