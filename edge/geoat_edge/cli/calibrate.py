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

    Stop the node, seat the calibrator on the microphone and switch it on first.
    """
    from geoat_edge.audio import calibration
    from geoat_edge.sources.devices import choose_device, input_devices
    from geoat_edge.sources.microphone import record

    if forget:
        name = choose_device(input_devices(), settings.device).name
        calibration.forget_offset(settings, name)
        print(f"{name}: levels are in dBFS from the node's next start.")
        return
    samples, rate, name = record(settings.device, _WARM_UP_S + _LISTEN_S)
    heard = calibration.calibrator_level(samples[_WARM_UP_S * rate :], rate)
    offset, before = round(reference - heard, 2), calibration.stored_offset(settings, name)
    calibration.store_offset(settings, name, offset, reference)
    change = "" if before is None else f" ({offset - before:+.2f} dB since the last calibration)"
    print(f"{name}: {reference:g} dB SPL reads {heard:.2f} dBFS, so the offset is {offset:.2f} dB{change}.")
    print(f"Stored in {settings.state_path(calibration.FILE_NAME)}. Start the node again to use it.")
