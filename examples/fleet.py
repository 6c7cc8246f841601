"""A small fleet on this machine: mosquitto, the hub, three nodes that hear street.flac, and a bus's trip.

Everything listens on loopback, and its data goes when it ends. Further arguments go to the nodes.
"""

import contextlib
import getpass
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import numpy as np
import soundfile

HERE, BIN = Path(__file__).parent, Path(sys.executable).parent
# Each node's place, and a made-up calibration, which makes one street louder than another.
NODES = {
    "pole-1": ("45.0004,-29.9990", 95),
    "pole-2": ("44.9990,-30.0015", 88),
    "pole-3": ("45.0010,-29.9975", 80),
}
RULES = '[[rule]]\nname = "siren"\nlabels = ["Siren"]\n'
BROKER = "listener {port} 127.0.0.1\nallow_anonymous true\nuser {user}\nlog_type error\n"
TRIP_START = datetime(2027, 1, 2, 8, 15, 30, tzinfo=timezone.utc)


class Street(BaseHTTPRequestHandler):
    """Plays the example for ever, in real time, as a camera would. /N begins N seconds in."""

    def do_GET(self) -> None:
        sound, rate = soundfile.read(HERE / "street.flac", dtype="int16")
        step, at, began = rate // 10, int(self.path[1:]) * rate, time.monotonic()
        self.send_response(200)
        self.send_header("Content-Type", "audio/wav")
        self.end_headers()
        endless, pcm = 2**32 - 1, (16, 1, 1, rate, 2 * rate, 2, 16)
        with contextlib.suppress(ConnectionError):
            self.wfile.write(
                struct.pack("<4sI8sIHHIIHH4sI", b"RIFF", endless, b"WAVEfmt ", *pcm, b"data", endless)
            )
            for sent in count(0, step):
                time.sleep(max(0, began + (sent + step) / rate - time.monotonic()))
                self.wfile.write(sound.take(np.arange(step) + at + sent, mode="wrap").tobytes())

    def log_message(self, *_: object) -> None:
        pass


def free_port(wanted: int = 0) -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted)) as probe:
            return probe.getsockname()[1]
    except OSError:
        return free_port()


def wait_for(port: int, process: subprocess.Popen) -> None:
    while process.poll() is None:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    sys.exit(f"{process.args[0]} did not start")


def recent_trip(folder: Path) -> list[str]:
    """Replay's flags for the example's trip, moved to two minutes ago."""
    start = datetime.now(timezone.utc).replace(microsecond=0) - timedelta(minutes=2)

    def moved(found: re.Match) -> str:
        return (start + (datetime.fromisoformat(f"{found[1]}+00:00") - TRIP_START)).isoformat()

    (folder / "trip.gpx").write_text(re.sub("(?<=<time>)(.*?)Z", moved, (HERE / "bus.gpx").read_text()))
    return [f"--track={folder / 'trip.gpx'}", f"--start={start.isoformat()}"]


def run_fleet(folder: Path, running: contextlib.ExitStack) -> None:
    def start(*command: object) -> subprocess.Popen:
        # In a session of its own, so that Ctrl-C ends them in order: the nodes, the hub, the broker.
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, start_new_session=True)
        running.callback(process.wait)
        running.callback(process.terminate)
        return process

    if not (mosquitto := shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")):
        sys.exit("install mosquitto first")
    broker_port, web_port = free_port(), free_port(8080)
    (folder / "broker.conf").write_text(BROKER.format(port=broker_port, user=getpass.getuser()))
    (folder / "rules.toml").write_text(RULES)
    wait_for(broker_port, start(mosquitto, "-c", folder / "broker.conf"))
    shared = [f"--mqtt=127.0.0.1:{broker_port}", f"--map={HERE / 'town.osm'}", "--timezone=UTC"]
    hub = start(BIN / "geoat-hub", "serve", *shared, f"--data={folder / 'hub'}", f"--listen={web_port}")
    wait_for(web_port, hub)

    def flags(node: str, calibration_db: int) -> list[str]:
        own = [f"--node={node}", f"--state-dir={folder / node}", f"--calibration-db={calibration_db}"]
        return [*own, *shared, "--overpass=off", f"--rules={folder / 'rules.toml'}", *sys.argv[1:]]

    # Alone, since the first run on a machine downloads the model.
    if start(
        BIN / "geoat-edge", "replay", HERE / "street.flac", *recent_trip(folder), *flags("bus-1", 92)
    ).wait():
        sys.exit("the bus's trip could not be replayed")
    street = ThreadingHTTPServer(("127.0.0.1", 0), Street)
    threading.Thread(target=street.serve_forever, daemon=True).start()
    for number, (node, (position, calibration_db)) in enumerate(NODES.items()):
        device = f"--device=http://127.0.0.1:{street.server_port}/{10 * number}"
        start(BIN / "geoat-edge", "run", device, f"--position={position}", *flags(node, calibration_db))
    print(f"\nOpen http://127.0.0.1:{web_port}/ in a browser. Ctrl-C ends the fleet.\n", flush=True)
    hub.wait()


if __name__ == "__main__":
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        run_fleet(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="geoat-fleet-"))), stack)
