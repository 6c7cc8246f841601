"""Keeps FFmpeg out of the capture process.

PortAudio opens every device that ALSA's config names, to list them. Two that come with ALSA's plug-ins then
load a hundred libraries, of which some never unload.
"""

import contextlib
import ctypes
from collections.abc import Iterator

# The resampler still lists the same. The AC-3 encoder is an output.
_WHILE_LISTING = {b"pcm.lavrate.converter": b"linear", b"pcm.a52.type": b"unused"}


@contextlib.contextmanager
def listing_cheaply() -> Iterator[None]:
    """Changes this process's copy of the config. A device that is opened afterwards has the true one."""
    try:
        alsa = ctypes.CDLL("libasound.so.2")
    except OSError:  # not Linux
        yield
        return
    if alsa.snd_config_update() >= 0:
        config, node = ctypes.c_void_p.in_dll(alsa, "snd_config"), ctypes.c_void_p()
        for key, value in _WHILE_LISTING.items():
            if alsa.snd_config_search(config, key, ctypes.byref(node)) == 0:
                alsa.snd_config_set_string(node, value)
    try:
        yield
    finally:
        alsa.snd_config_update_free_global()  # which also unloads the plug-ins that were only listed
