"""`geoat-edge devices`"""


def devices() -> None:
    """List the microphones, by the names that --device takes."""
    from geoat_edge.core.errors import ServiceError
    from geoat_edge.sources.devices import list_devices

    found = list_devices()
    if not found:
        raise ServiceError(
            "no free microphone; plug one in, join the `audio` group, or stop what is using it"
        )
    for device in found:
        default = "\tdefault" if device.is_default else ""
        print(f"{device.name}\t{device.rate} Hz\t{device.channels} channels{default}")
