import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.daemon import Daemon
from tests.support.microphone import RATE, alsa_home, file_microphone
from tests.support.processes import wait_until
from tests.support.tiny_bundle import LOW_HZ, make_tiny_bundle, tone

NOT_NEEDED = {
    *("av", "charset_normalizer", "cryptography", "duckdb", "httpx", "huggingface_hub", "jinja2", "lxml"),
    *("numpy.ma", "numpy.random", "onnx", "osmium", "paho", "rich", "scipy", "shapely"),
    *("sounddevice", "soundfile"),
}


@pytest.mark.slow
def test_a_default_node_loads_nothing_that_it_has_no_need_of(tmp_path):
    model = make_tiny_bundle(tmp_path / "model").folder
    env = file_microphone(tmp_path, tone(LOW_HZ, 20, RATE)) | {"PYTHONPROFILEIMPORTTIME": "1"}
    with Daemon(tmp_path, "--device=filemic", f"--model={model}", env=env) as daemon:
        wait_until(lambda: daemon.records)
        (capture,) = daemon.process.children()
        mapped = Path(f"/proc/{capture.pid}/maps").read_text()
        imported = set(re.findall(r"^import time:.* (\S+)$", daemon.log, re.MULTILINE))
    assert "onnxruntime" in imported and not imported & NOT_NEEDED
    assert "libportaudio" in mapped and not re.findall("numpy|pydantic|libavcodec|libglib", mapped)


@pytest.mark.skipif(not Path("/etc/alsa/conf.d/10-rate-lav.conf").exists(), reason="needs ALSA's plug-ins")
def test_a_device_that_asks_for_ffmpegs_resampler_still_gets_it(tmp_path):
    (tmp_path / ".asoundrc").write_text("pcm.!hw { type null }\n")
    script = (
        "from geoat_edge.sources.microphone import open_microphone;"
        "opened = open_microphone('lavrate', None); print(open('/proc/self/maps').read())"
    )
    result = subprocess.run([sys.executable, "-c", script], env=alsa_home(tmp_path), capture_output=True)
    assert b"rate_lavrate" in result.stdout, result.stderr
