import ssl
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest

from geoat_edge.audio.channels import channel_levels
from geoat_edge.core.errors import ServiceError
from geoat_edge.settings import RunSettings
from geoat_edge.sources.capture import Opened
from geoat_edge.sources.network import _blocks
from geoat_edge.sources.stream import record
from tests.support.camera import SOUNDS, Camera, aac_sound, encoded_tone, film, serving
from tests.support.daemon import Daemon
from tests.support.processes import assert_one_line_error, edge, wait_until

pytestmark = pytest.mark.slow


def level(url):
    frames, opened = record(RunSettings(device=url), 1)
    assert "hunter2" not in str(opened)
    return channel_levels(frames[opened.rate // 2 :])[0]


@pytest.mark.parametrize("codec", [*SOUNDS, "aac"])
def test_a_cameras_sound_comes_at_its_true_level(tmp_path, codec):
    with Camera(SOUNDS.get(codec) or aac_sound(encoded_tone(tmp_path / "a.aac", "aac", 16000, 9))) as camera:
        assert level(camera.url) == pytest.approx(-23, abs=0.5)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.wav", "pcm_mulaw"), ("a.wav", "pcm_s16le"), ("a.ts", "aac"), ("a.ogg", "libopus")]
)
def test_sound_comes_over_http(tmp_path, name, codec):
    with serving(encoded_tone(tmp_path / name, codec, 16000, 3).read_bytes()) as url:
        assert level(f"{url}/audio.cgi?pwd=hunter2") == pytest.approx(-23, abs=0.5)


@pytest.mark.parametrize(("container", "codec"), [("flv", "pcm_alaw"), ("mpegts", "aac")])
def test_sound_is_found_behind_large_video_frames(container, codec):
    with serving(film(container, codec)) as url:
        assert level(url) == pytest.approx(-23, abs=0.5)


@pytest.mark.parametrize("name", ["USB PnP: Audio (hw:1,0)", "sysdefault:CARD=Device", "Mic/Line @ desk"])
def test_a_devices_name_is_not_taken_for_a_url(name):
    assert RunSettings(device=name).device == name


def test_https_needs_a_certificate_that_is_trusted(tmp_path, monkeypatch):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout key -out crt -addext"
    subprocess.run(
        [*make.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    with serving(encoded_tone(tmp_path / "a.wav", "pcm_s16le", 16000, 3).read_bytes(), tls) as url:
        with pytest.raises(ServiceError, match="cannot read https"):
            level(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "crt"))
        assert level(url) == pytest.approx(-23, abs=0.5)


def test_a_playlist_cannot_name_a_local_file(tmp_path):
    local = encoded_tone(tmp_path / "a.ts", "aac", 16000, 3)
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nfile:{local}\n#EXT-X-ENDLIST\n"
    with serving(playlist.encode()) as url, pytest.raises(ServiceError, match="cannot read"):
        level(f"{url}/list.m3u8")


def test_a_wrong_password_and_a_camera_without_sound_are_named():
    with Camera(sound=None) as camera:
        with pytest.raises(ServiceError, match="refuses the user name or password") as refusal:
            level(camera.url.replace("hunter2", "hunter22"))
        assert "hunter2" not in str(refusal.value)
        with pytest.raises(ServiceError, match="sound"):
            level(camera.url)


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("rtsp://127.0.0.1:9/hunter2@127.0.0.1/cam", "%2F"),
        ("file:///hunter2", "rtsp://"),
        ("viewer:hunter2@127.0.0.1:9/cam", "rtsp://"),
        ("rtsp:/127.0.0.1:9/hunter2", "rtsp://"),
        ("127.0.0.1:9/audio.cgi?pwd=hunter2", "rtsp://"),
    ],
)
def test_an_unusable_url_is_refused_without_being_quoted(url, problem):
    result = edge("doctor", "--device", url)
    assert_one_line_error(result, problem, exit_code=2)
    assert "hunter2" not in result.stderr


def test_a_jump_in_the_timestamps_is_lost_audio():
    def frame(number):
        made = av.AudioFrame.from_ndarray(np.full((1, 2000), number, np.float32), format="flt", layout="mono")
        made.rate, made.pts, made.time_base = 8000, 2000 * number, Fraction(1, 8000)
        return made

    blocks = _blocks(map(frame, [0, 1, 3, 4]), Opened("", "", 8000, 1))
    assert [after_loss for _, after_loss in blocks] == [False, False, True, False]


def test_the_node_outlives_an_absent_and_a_hung_camera_and_shows_its_password_nowhere(tmp_path, tiny_model):
    camera = Camera()
    with Daemon(tmp_path, "--device", camera.url, "--position=45,-30", f"--model={tiny_model}") as daemon:
        wait_until(lambda: "cannot read rtsp://127.0.0.1" in daemon.log)
        with camera:
            first = wait_until(lambda: daemon.records, 60)[0]
            shown = [process.cmdline() for process in [daemon.process, *daemon.process.children()]]
            camera.hang()
            wait_until(lambda: "sent nothing" in daemon.log)
        with camera:
            wait_until(lambda: any("gap" in record["flags"] for record in daemon.records), 60)
        assert daemon.metrics()["audio_gaps_total"] >= 1
    assert (first["duration_s"], first["level"]["LAeq"]) == (10, pytest.approx(-23, abs=0.5))
    stored = [path.read_bytes() for path in daemon.state_dir.rglob("*") if path.is_file()]
    assert len(shown) == 2 and "hunter2" not in str([shown, daemon.log, daemon.records, stored])
