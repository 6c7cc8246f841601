"""Cameras on loopback: a real RTSP server with a password and video, and an HTTP server."""

import contextlib
import io
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

import av
import numpy as np

from tests.support.processes import free_port

PASSWORD = "hunter2@p/le"
_TONE = "audiotestsrc is-live=true freq=997.3 volume=0.1 ! audio/x-raw,channels=1,rate="
_VIDEO = "videotestsrc is-live=true ! video/x-raw,format=I420,framerate=2/1 ! jpegenc ! rtpjpegpay"
SOUNDS = {
    "pcma": f"{_TONE}8000 ! alawenc ! rtppcmapay",
    "pcmu": f"{_TONE}8000 ! mulawenc ! rtppcmupay",
    "pcm": f"{_TONE}16000 ! audioconvert ! rtpL16pay",
    "opus": f"{_TONE}48000 ! opusenc ! rtpopuspay",
}


def encoded_tone(path, codec, rate, seconds):
    """997.3 Hz at -23 dBFS, as `SOUNDS` play."""
    samples = 0.1 * np.sin(2 * np.pi * 997.3 * np.arange(seconds * rate) / rate)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), format="flt", layout="mono")
        frame.rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def film(container, codec, rate=8000):
    """3 s of that tone, muxed with video that starts first and has frames of over 100 kB."""
    content, chance = io.BytesIO(), np.random.default_rng(0)
    tone = 0.1 * np.sin(2 * np.pi * 997.3 * np.arange(3 * rate) / rate).astype(np.float32)
    with av.open(content, "w", format=container) as muxer:
        video = muxer.add_stream("libx264", rate=1, width=640, height=480, options={"preset": "ultrafast"})
        audio = muxer.add_stream(codec, rate=rate, layout="mono")
        for second, samples in enumerate(tone.reshape(3, 1, rate)):
            picture = av.VideoFrame.from_ndarray(chance.integers(0, 256, (480, 640, 3), np.uint8))
            sound = av.AudioFrame.from_ndarray(samples, format="flt", layout="mono")
            picture.pts, sound.rate, sound.pts = second, rate, second * rate + rate // 10
            muxer.mux([*video.encode(picture), *audio.encode(sound)])
        muxer.mux([*video.encode(None), *audio.encode(None)])
    return content.getvalue()


def aac_sound(path):
    return f"filesrc location={path} ! aacparse ! rtpmp4gpay"


class Camera:
    def __init__(self, sound=SOUNDS["pcma"]):
        self._port = free_port()
        self._pipeline = f"{_VIDEO} name=pay0" + (f" {sound} name=pay1" if sound else "")
        self.url = f"rtsp://viewer:{quote(PASSWORD, safe='')}@127.0.0.1:{self._port}/cam"

    def __enter__(self):
        script = Path(__file__).with_name("rtsp_server.py")
        command = ["/usr/bin/python3", "-I", script, str(self._port), "viewer", PASSWORD, self._pipeline]
        self._server = subprocess.Popen(command, stdout=subprocess.PIPE)
        assert self._server.stdout.readline() == b"ready\n"
        return self

    def __exit__(self, *_):
        with self._server:
            self._server.kill()

    def hang(self):
        self._server.send_signal(signal.SIGSTOP)


@contextlib.contextmanager
def serving(content, tls=None):
    """The URL of a server that sends these bytes, with no length, as a camera does."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
