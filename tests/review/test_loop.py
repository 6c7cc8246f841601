"""docs/tutorial-model.md, command for command, with a broker, a daemon, a hub and a browser."""

import contextlib
import http.server
import io
import itertools
import json
import os
import re
import struct
import subprocess
import threading
import time

import numpy as np
import pytest
import soundfile

from tests.fleet.support import documented_broker
from tests.hub.support import PASSWORD, Hub
from tests.review.labelling import press, sign_in
from tests.support.browser import chromium, figures, visit, watched_page
from tests.support.daemon import Daemon
from tests.support.processes import BIN, wait_until
from tests.support.shared import REPOSITORY

TUTORIAL = (REPOSITORY / "docs/tutorial-model.md").read_text()
RATE, BEEP_HZ = 16000, 2200
SAMPLED, IMPORTED, BUFFERED = 4, 20, 3


def street(number):
    """A rumble, and in two windows of four the beeps of a pedestrian crossing."""
    chance, seconds = np.random.default_rng(number), np.arange(10 * RATE) / RATE
    spectrum = np.fft.rfft(chance.normal(size=len(seconds)))
    rumble = np.fft.irfft(spectrum / (1 + np.fft.rfftfreq(len(seconds), 1 / RATE) / 80))
    beeps = np.sin(2 * np.pi * BEEP_HZ * seconds) * (seconds % 0.5 < 0.1) * (seconds > 1) * (seconds < 9)
    return 0.02 * rumble / rumble.std() + 0.04 * beeps * (number % 4 < 2)


def has_beeps(opus):
    samples, rate = soundfile.read(io.BytesIO(opus))
    spectrum, hz = np.abs(np.fft.rfft(samples)), np.fft.rfftfreq(len(samples), 1 / rate)
    return spectrum[abs(hz - BEEP_HZ) < 5].max() > 20 * np.median(spectrum[abs(hz - BEEP_HZ) < 500])


@contextlib.contextmanager
def network_microphone():
    """An endless WAV over HTTP: a few windows at once, as from a buffer, and then in real time."""
    stop = threading.Event()

    class Stream(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.write(b"RIFF\xff\xff\xff\xffWAVEfmt ")
                self.wfile.write(
                    struct.pack("<IHHIIHH", 16, 1, 1, RATE, 2 * RATE, 2, 16) + b"data\xff\xff\xff\xff"
                )
                due = time.monotonic() - 10 * BUFFERED
                for number in itertools.count():
                    for piece in np.split((street(number) * 32767).astype("<i2"), 100):
                        if stop.wait((due := due + 0.1) - time.monotonic()):
                            return
                        self.wfile.write(piece.tobytes())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Stream) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/street.wav"
        finally:
            stop.set()
            server.shutdown()


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_fleet_learns_a_sound_of_its_own_streets(tmp_path):
    blocks, (config,) = (re.findall(rf"```{kind}\n(.*?)```", TUTORIAL, re.S) for kind in ("sh", "toml"))
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}", "GEOAT_DATA": str(tmp_path / "hub-data")}

    def next_commands():
        command = ["bash", "-e", "-c", blocks.pop(0)]
        done = subprocess.run(
            command, cwd=tmp_path, env=env, input=f"{PASSWORD}\n", text=True, capture_output=True
        )
        print(done.stdout, done.stderr)
        assert done.returncode == 0
        return done.stdout

    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        browser, broker = enter(chromium()), enter(documented_broker(tmp_path / "broker"))
        records, wire = broker.subscribe("geoat/+/windows"), broker.subscribe("geoat/+/clips")
        next_commands()
        hub = enter(Hub(tmp_path, "--mqtt", broker.url, "--mqtt-user=hub"))
        hub.sign_in("ada")
        hub.wait_collecting()

        (tmp_path / "geoat.toml").write_text(config)
        device = enter(network_microphone())
        flags = f"--config={tmp_path}/geoat.toml", f"--device={device}", "--position=60.17,24.94"
        # A clip a window, since the test cannot wait for one an hour.
        enter(Daemon(tmp_path, *flags, *broker.flags, "--mqtt-user=pole-17", "--clips-a-day=8640"))

        (tmp_path / "recordings").mkdir()
        market = np.concatenate([street(1000 + number) for number in range(IMPORTED)])
        soundfile.write(tmp_path / "recordings/market.wav", market, RATE)
        next_commands()

        def waiting():
            return sum(origin["waiting"] for origin in hub.get("/clips")["counts"].values())

        wait_until(lambda: len(wire.messages) >= SAMPLED and waiting() >= SAMPLED + IMPORTED, 300, "clips")
        assert not any(b"OpusHead" in sent.payload or b"Speech" in sent.payload for sent in wire.messages)

        with watched_page(browser, hub.url) as page:
            sign_in(page, hub.url, "/")
            assert "Sends 8,640 sound clips a day" in page.inner_text("#list")
            visit(page, f"{hub.url}/review")
            press(page, "/", *"Crossing", "Enter")
            key = page.inner_text("[name=Crossing] kbd")
            number, labelled = press(page, key, key), 0
            while number and labelled < 3 * IMPORTED:  # the node goes on sending
                heard = has_beeps(hub.api.get(f"/clips/{number}/sound").content)
                number, labelled = press(page, *([key] if heard else []), "Enter"), labelled + 1
            visit(page, f"{hub.url}/accuracy")
            drawn = int(figures(page)["Random clips labelled"])
            assert labelled >= SAMPLED + IMPORTED and drawn >= 2
            assert "Not measured" in page.inner_text("#classes")

        assert "Crossing" in next_commands()
        entries = json.loads((tmp_path / "streets/metadata.json").read_text())
        origins = {(entry["site"], entry["origin"]) for entry in entries}
        assert origins - {("pole-17", "chosen")} == {("pole-17", "random"), ("market", "imported")}
        next_commands()

        def heard_by_the_new_model():
            """Windows with beeps are 5 dB louder."""
            first, *later = records.json()
            new = [each for each in later if each["model"] != first["model"] and each["duration_s"] == 10]
            loud = [each["level"]["LAeq"] > -39 for each in new]
            tagged = [any(tag["label"] == "Crossing" for tag in each["tags"]) for each in new]
            return len(set(loud)) == 2 and (loud, tagged)

        beeping, tagged = wait_until(heard_by_the_new_model, 300, "the new model")
        assert tagged == beeping

        log = next_commands()
        assert log.count("labelled ") == log.count("exported ") == labelled and "listened" in log
        assert blocks == []
