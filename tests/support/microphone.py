"""Microphones without a sound card, which the real PortAudio opens."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.support.processes import wait_until

RATE = 44100  # what PortAudio picks for ALSA's plug-ins, so nothing is resampled
SINK = f"module-null-sink sink_name=mic rate={RATE} channels={{}} format=s16le norewinds=1"


class VirtualMicrophone:
    """A PulseAudio sink whose monitor is the device `testmic`, for programs run with `env`."""

    name = "testmic"

    def __init__(self, channels=1):
        self._sink = SINK.format(channels)

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()  # a socket's path must be short
        home = Path(self._folder.name)
        (home / ".asoundrc").write_text("pcm.testmic { type pulse; device mic.monitor }\n")
        self.env = alsa_home(home) | {"XDG_RUNTIME_DIR": str(home), "PULSE_SERVER": f"unix:{home}/pa.sock"}
        self._players = []
        self._server = subprocess.Popen(
            [
                *["pulseaudio", "-n", "--daemonize=no", "--exit-idle-time=-1", "--use-pid-file=no"],
                *["--disable-shm=yes", "--realtime=no", "--high-priority=no"],
                *(
                    "-L",
                    f"module-native-protocol-unix socket={home}/pa.sock auth-anonymous=1",
                    "-L",
                    self._sink,
                ),
            ],
            env=os.environ | self.env | {"DBUS_SESSION_BUS_ADDRESS": "disabled:"},
            stderr=subprocess.DEVNULL,
        )
        wait_until(lambda: b"mic" in self._pactl("list", "short", "sinks"), what="PulseAudio")
        return self

    def __exit__(self, *_):
        for process in [*self._players, self._server]:
            process.kill()
            process.wait()
        self._folder.cleanup()

    def play(self, path):
        """Starts playing a sound file, and returns the player's process."""
        self._players.append(
            subprocess.Popen(
                ["paplay", "-d", "mic", path], env=os.environ | self.env, stderr=subprocess.DEVNULL
            )
        )
        return self._players[-1]

    def unplug(self):
        self._pactl("unload-module", "module-null-sink")

    def plug(self):
        self._pactl("load-module", *self._sink.split())

    def hang(self):
        self._server.send_signal(signal.SIGSTOP)

    def resume(self):
        self._server.send_signal(signal.SIGCONT)

    def _pactl(self, *arguments):
        return subprocess.run(["pactl", *arguments], env=os.environ | self.env, capture_output=True).stdout


def file_microphone(folder, samples):
    """The environment in which the device `filemic` gives exactly these samples, as fast as they are read.

    They have a column for each channel that is opened; one row of samples goes to both channels.
    """
    frames = np.asarray(samples, np.float32)
    (np.repeat(frames, 2) if frames.ndim == 1 else frames).tofile(folder / "microphone.raw")
    (folder / ".asoundrc").write_text(
        f"pcm.filemic {{ type file; slave.pcm null; file /dev/null; "
        f'infile "{folder}/microphone.raw"; format raw }}\n'
    )
    return alsa_home(folder)


def fixed_microphone(folder, frames):
    """As `file_microphone`, but `fixedmic` takes no other number of channels, as I2S microphones."""
    environment, channels = file_microphone(folder, frames), frames.shape[1]
    bindings = " ".join(f"bindings.{number} {{ slave a; channel {number} }}" for number in range(channels))
    with (folder / ".asoundrc").open("a") as config:
        config.write(
            f"pcm.all {{ type multi; slaves.a {{ pcm null; channels {channels} }} {bindings} }}\n"
            "pcm.floats { type lfloat; slave { pcm all; format S32_LE } }\n"
            f'pcm.fixedmic {{ type file; slave.pcm floats; file /dev/null; infile "{folder}/microphone.raw"; '
            "format raw }\n"
        )
    return environment


def alsa_home(folder):
    """ALSA reads `.asoundrc` from HOME; the model cache stays where it is."""
    return {
        "HOME": str(folder),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
    }
