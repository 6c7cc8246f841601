"""The first use, against a hub on loopback that serves the real weights."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from geoat_edge.model.bundle import open_bundle
from geoat_edge.model.starter import cache
from geoat_edge.model.starter.weights import FILE, REPOSITORY, REVISION, SIZE, fetch_weights
from tests.support.processes import assert_one_line_error, edge, json_lines
from tests.support.shared import REPOSITORY as CHECKOUT

EXAMPLE = CHECKOUT / "examples/street.flac"

pytestmark = pytest.mark.slow


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        if self.path == f"/{REPOSITORY}/resolve/{REVISION}/{FILE}" and hub.up:
            self.send_response(302)
            self.send_header("Location", "/storage")
            self.end_headers()
            return
        if self.path != "/storage":
            self.send_error(503)
            return
        first, last = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"]).groups())
        hub.asked_from.append(first)
        body = hub.content[first : last + 1] if hub.has_ranges else hub.content
        self.send_response(206 if hub.has_ranges else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: hub.drop_after])

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def content():
    with cache._download_place() as download, fetch_weights(download).open("rb") as file:
        return memoryview(file.read(SIZE) + b"the text encoder")


@pytest.fixture
def hub(content, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        vars(server).update(content=content, up=True, has_ranges=True, drop_after=None, asked_from=[])
        server.cache = tmp_path / "cache/geoat"
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "XDG_CACHE_HOME": str(server.cache.parent),
            "NO_PROXY": "127.0.0.1",
        }
        server.environment = environment
        server.replay = lambda **options: edge("replay", EXAMPLE, "--jobs", 1, env=environment, **options)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_two_first_uses_share_one_download_and_then_need_no_hub(hub):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: json_lines(hub.replay()), range(2))
    assert first == second and hub.asked_from == [0]
    (bundle,) = hub.cache.glob("starter-*")
    assert {path.name for path in hub.cache.iterdir()} <= {bundle.name, "starter.lock"}

    hub.up = False
    assert json_lines(hub.replay()) == first

    bundle.rename(bundle.with_name("starter-earlier-int8"))  # as after an upgrade
    result = hub.replay()
    assert json_lines(result) == first and "a newer starter cannot be downloaded" in result.stderr


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_broken_download_is_taken_up_again(hub, has_ranges):
    hub.drop_after = 5_000_000
    assert_one_line_error(hub.replay(), "try again")
    hub.drop_after, hub.has_ranges = None, has_ranges
    (hub.cache / "bundle.partial").mkdir()  # as a power cut leaves it
    (hub.cache / "bundle.partial/int8.onnx").write_text("half")
    assert len(json_lines(hub.replay())) == 3
    assert hub.asked_from[1] > 4_000_000


def test_a_damaged_starter_is_built_again(hub, starter):
    folder = hub.cache / starter.folder.name
    folder.mkdir(parents=True)
    (folder / "bundle.json").write_bytes((starter.folder / "bundle.json").read_bytes())
    result = hub.replay()
    rebuilt = open_bundle(folder)
    assert json_lines(result)[0]["model"] == rebuilt.id and "is damaged" in result.stderr
    assert rebuilt.files["encoder-int8.bin"] == starter.files["encoder-int8.bin"]


def test_the_users_own_scripts_do_not_break_the_build(hub, tmp_path):
    (tmp_path / "random.py").write_text("raise SystemExit('my own script')")
    assert len(json_lines(hub.replay(cwd=tmp_path))) == 3


def test_a_terminal_shows_the_downloads_progress(hub):
    hub.drop_after = 5_000_000
    hub.environment |= {"FORCE_COLOR": "1", "TERM": "xterm"}
    assert re.search(r"Downloading.* [1-4]%", hub.replay().stderr)


def test_the_hub_clients_copy_is_used_and_left_alone(hub, content, tmp_path):
    copy = tmp_path / "hub" / f"models--{REPOSITORY.replace('/', '--')}" / "snapshots" / REVISION / FILE
    copy.parent.mkdir(parents=True)
    copy.write_bytes(content)
    hub.up = False
    assert len(json_lines(hub.replay())) == 3 and copy.exists()


def test_wrong_weights_are_refused_and_not_kept(hub):
    hub.content = memoryview(bytes(SIZE))
    assert_one_line_error(hub.replay(), "does not match its checksum")
    assert not list(hub.cache.glob("*.download"))


def test_without_the_hub_the_message_says_how_to_copy_a_bundle(hub):
    hub.up = False
    result = hub.replay()
    assert_one_line_error(result, "geoat-export starter --out DIR")
    assert "503" in result.stderr


def test_the_light_model_needs_no_hub(hub, tmp_path):
    hub.up = False
    state = ["--state-dir", tmp_path / "state"]
    assert edge("model", "install", "light", *state, env=hub.environment).returncode == 0
    records = json_lines(edge("replay", EXAMPLE, *state, env=hub.environment))
    assert [record["model"].partition("-")[0] for record in records] == ["light"] * 3
    assert not list(hub.cache.glob("starter-*"))


def test_a_misspelt_name_gets_the_right_ones():
    assert_one_line_error(
        edge("replay", EXAMPLE, "--model", "lite"), "the built-in models are starter and light"
    )
