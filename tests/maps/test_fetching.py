"""The tile cache, as the daemon fills it in the background and other commands by waiting."""

import errno
import os
import shutil
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from geoat_edge.core.errors import ServiceError
from geoat_edge.core.faults import FaultRegister
from geoat_edge.maps import fetching, overpass_client, tile_cache
from geoat_edge.maps.background import BackgroundSurroundings
from geoat_edge.maps.grid import Cell
from geoat_edge.maps.settings import NO_MAP, MapSettings
from geoat_edge.maps.surroundings import Place
from geoat_edge.maps.tile import Tile
from geoat_edge.maps.tile_cache import TileCache
from tests.maps.drawing import CENTRE, look, one_node
from tests.support.overpass import Overpass, Reply, elements_reply, recorded_reply
from tests.support.processes import wait_until

TRAM = frozenset({"railway=tram"})
FRESH, STALE = Place(TRAM, "fresh"), Place(TRAM, "stale")
NEXT_TILE = CENTRE[0], CENTRE[1] + 0.02
ERROR_REPLIES = {
    "400_longitude.html": "400 Bad Request",
    "400_syntax.html": "400 Bad Request",
    "429_rate_limited.html": "429 Too Many Requests",
    "504_dispatcher_down.html": "504 Gateway Timeout",
    "200_remark_memory.json": "out of memory",
    "200_remark_timeout.json": "timed out",
    "200_html_runtime_error.html": "not Overpass JSON",
}


@pytest.fixture
def server():
    with Overpass(anywhere={"railway": "tram"}) as server:
        yield server


@pytest.fixture
def brisk(monkeypatch):
    monkeypatch.setattr(overpass_client, "UNREACHABLE_PAUSE_S", (0.05, 0.1))
    monkeypatch.setattr(overpass_client, "DECLINED_PAUSE_S", (0.05, 0.1))
    monkeypatch.setattr(fetching, "SAVE_RETRY_S", 0.2)


def tile_files(state):
    return sorted(state.glob("*/*.tile"))


def expire(state):
    for path in tile_files(state):
        os.utime(path, (0, time.time() - 31 * 86400))


def wait_for_fault(store, text):
    wait_until(lambda: look(store) and text in " ".join(store.faults()), what=text)


def wait_until_well(store, at=CENTRE):
    wait_until(lambda: look(store, at) == FRESH and not store.faults())


def test_a_tile_is_fetched_once_and_kept_privately_for_later_runs(surroundings, server, state):
    assert look(surroundings(overpass=server.url)) == FRESH
    assert look(surroundings(overpass=server.url), (10.012, 20.008)) == FRESH
    assert look(surroundings(overpass=server.url, live=True)) == FRESH
    assert look(surroundings(overpass="off")) == FRESH
    assert len(server.requests) == 1
    assert [stat.S_IMODE(path.stat().st_mode) for path in (state, *tile_files(state))] == [0o700, 0o600]


def test_an_expired_tile_is_fetched_again(surroundings, server, state):
    look(surroundings(overpass=server.url))
    expire(state)
    assert look(surroundings()) == STALE
    server.anywhere = {"railway": "rail"}
    assert look(surroundings(overpass=server.url)) == Place(frozenset({"railway=rail"}), "fresh")


@pytest.mark.slow
@pytest.mark.parametrize("name", ERROR_REPLIES)
def test_a_recorded_error_leaves_the_cache_unharmed(surroundings, server, state, name, monkeypatch, caplog):
    def contents():
        return {path: (path.read_bytes(), path.stat().st_mtime) for path in tile_files(state)}

    monkeypatch.setattr(fetching, "WAIT_S", 29)  # no time for a second attempt
    store = surroundings(overpass=server.url)
    error = recorded_reply(name)
    look(store)
    monkeypatch.setattr(TileCache, "is_stale", lambda *_: True)
    before, server.always = contents(), error
    assert look(store) == STALE
    assert ERROR_REPLIES[name] in caplog.text
    with pytest.raises(ServiceError, match=ERROR_REPLIES[name]):
        look(surroundings(overpass=server.url), NEXT_TILE)
    assert contents() == before
    assert len(server.requests) == 3


def test_waiting_outlasts_a_busy_server_but_does_not_repeat_a_bad_request(brisk, surroundings, server):
    store = surroundings(overpass=server.url)
    server.queued = [Reply(b"", 429), Reply(b"", 504)]
    assert look(store) == FRESH
    server.queued = [Reply(b"", 400)]
    with pytest.raises(ServiceError, match="400"):
        look(store, NEXT_TILE)
    assert len(server.requests) == 4


@pytest.mark.parametrize(("fail", "reason"), [("stop", "refused"), ("hang", "no answer")])
def test_waiting_ends_in_an_error_rather_than_without_tags(
    brisk, surroundings, server, monkeypatch, fail, reason
):
    monkeypatch.setattr(fetching, "WAIT_S", 1 if fail == "hang" else 60)
    getattr(server, fail)()
    with pytest.raises(ServiceError, match=reason):
        look(surroundings(overpass=server.url))


def test_jobs_that_share_a_state_folder_take_turns_and_share_their_tiles(surroundings, server):
    server.delay_s = 0.1
    stores = [surroundings(overpass=server.url) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda store: look(store, (10.02, 20.02)), stores)) == [FRESH, FRESH]
    assert (len(server.requests), server.most_at_once) == (4, 1)


def test_across_the_antimeridian_no_query_runs_past_180(surroundings, server):
    assert look(surroundings(overpass=server.url), (-16.81, 179.999)) == FRESH
    boxes = {request.query.split("bbox:")[1].split("]")[0] for request in server.requests}
    assert boxes == {"-16.82,179.98,-16.80,180.00", "-16.82,-180.00,-16.80,-179.98"}


def test_an_unmapped_place_is_unknown_and_not_asked_for_again(surroundings, server):
    server.always = elements_reply([])
    assert [look(surroundings(overpass=server.url)).state for _ in range(2)] == ["none", "none"]
    assert len(server.requests) == 1


def test_overpass_serves_only_what_the_map_lacks(surroundings, server, tmp_path):
    store = surroundings(map=one_node(tmp_path / "a.osm", amenity="cafe"), overpass=server.url)
    assert (look(store).pairs, server.requests) == ({"amenity=cafe"}, [])
    assert look(store, NEXT_TILE) == FRESH


@pytest.mark.slow
@pytest.mark.parametrize("at_boot", [True, False])
@pytest.mark.parametrize(("fail", "mend"), [("stop", "start"), ("hang", "resume")])
def test_the_daemon_goes_on_without_overpass_and_recovers(
    brisk, surroundings, server, monkeypatch, caplog, fail, mend, at_boot
):
    store = surroundings(overpass=server.url, live=True)
    if not at_boot:
        wait_until_well(store)
    getattr(server, fail)()
    with monkeypatch.context() as patch:
        patch.setattr(fetching, "REQUEST_TIMEOUT_S", 1 if fail == "hang" else 60)
        wait_until(lambda: look(store, NEXT_TILE).state == "none" and store.faults())
    (fault,) = store.faults()
    getattr(server, mend)()
    wait_until_well(store, NEXT_TILE)
    assert fault.startswith("Overpass at 127.0.0.1")
    assert caplog.text.count("trying again") == 1
    assert "10.0" not in caplog.text


def test_the_daemon_keeps_an_expired_tile_until_a_refresh_succeeds(brisk, surroundings, server, state):
    look(surroundings(overpass=server.url))
    expire(state)
    server.always = Reply(b"", 504)
    store = surroundings(overpass=server.url, live=True)
    wait_for_fault(store, "504")
    assert look(store) == STALE
    server.always = None
    wait_until_well(store)


def test_a_refused_daemon_keeps_its_pause_however_often_it_looks(surroundings, server):
    server.always = Reply(b"", 429)
    store = surroundings(overpass=server.url, live=True)
    wait_for_fault(store, "429")
    for step in range(20):
        look(store, (10, 20 + step / 100))
        time.sleep(0.02)
    assert len(server.requests) == 1


def test_a_moving_node_has_the_next_tile_before_it_needs_it(surroundings, server, state):
    store = surroundings(overpass=server.url, live=True)
    wait_until_well(store)
    look(store, (10.01, 20.013))
    wait_until(lambda: len(tile_files(state)) == 2)
    server.stop()
    assert look(store, (10.01, 20.019)) == FRESH
    assert server.most_at_once == 1


def test_without_a_map_the_daemon_says_once_how_to_give_one(surroundings, server, state, caplog):
    caplog.set_level("INFO")
    store = surroundings(overpass=None, live=True)
    assert (look(store).state, store.faults()) == ("none", [NO_MAP])
    assert caplog.text.count("--map") == 1
    assert surroundings(overpass="off", live=True).faults() == []
    look(surroundings(overpass=server.url))
    assert (look(store), store.faults()) == (FRESH, [])


def test_closing_ends_a_request_that_hangs(server, state):
    before = set(psutil.Process().children())
    server.hang()
    with BackgroundSurroundings(MapSettings(state_dir=state, overpass=server.url), FaultRegister()) as store:
        wait_until(lambda: look(store) and server.requests)
    assert set(psutil.Process().children()) <= before


def test_a_damaged_tile_is_set_aside_and_fetched_again(surroundings, server, state):
    look(surroundings(overpass=server.url))
    (path,) = tile_files(state)
    path.write_bytes(path.read_bytes().replace(b"tram", b"trap"))
    assert look(surroundings(overpass=server.url)) == FRESH
    assert b"trap" in path.with_suffix(".corrupt").read_bytes()


def test_with_no_disk_at_boot_tiles_live_in_memory_and_are_saved_later(brisk, surroundings, server, state):
    state.write_text("not a folder")
    store = surroundings(overpass=server.url, live=True)
    wait_for_fault(store, "cannot be written")
    assert look(store) == FRESH
    state.unlink()
    wait_until_well(store)
    assert len(tile_files(state)) == len(server.requests) == 1


def test_a_full_disk_is_reported_without_the_tile_and_its_return_is_noticed(
    brisk, surroundings, server, state, monkeypatch, caplog
):
    def no_space(path, _):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    store = surroundings(overpass=server.url, live=True)
    with monkeypatch.context() as patch:
        patch.setattr(tile_cache, "write_atomically", no_space)
        wait_for_fault(store, "No space left")
        assert look(store) == FRESH
        assert "10.00" not in caplog.text + store.faults()[0]
    wait_until_well(store)
    assert len(tile_files(state)) == 1


def test_a_cache_folder_that_vanishes_is_made_again(surroundings, server, state):
    store = surroundings(overpass=server.url, live=True)
    wait_until(
        lambda: look(store) and [path for path in tile_files(state) if path.stat().st_mode & 0o77 == 0]
    )
    shutil.rmtree(state)
    assert look(store) == FRESH
    wait_until(lambda: look(store, NEXT_TILE) == FRESH and tile_files(state))


def test_a_read_that_hangs_holds_up_no_window(surroundings, server, state, monkeypatch):
    waiting = surroundings(overpass=server.url)
    look(waiting), look(waiting, NEXT_TILE)
    path = tile_files(state)[1]
    content = path.read_bytes()
    path.unlink()
    os.mkfifo(path)  # reading it blocks until someone writes
    store = surroundings(live=True)
    assert look(store) == FRESH
    with monkeypatch.context() as patch:
        patch.setattr("geoat_edge.maps.background.PATIENCE_S", 0.1)
        assert look(store, NEXT_TILE).state == "none"
    assert look(store) == STALE
    assert store.faults() == ["the disk that holds the map does not answer"]
    path.write_bytes(content)
    wait_until_well(store, NEXT_TILE)


def test_a_long_journey_stays_within_the_caps_on_disk_and_in_memory(state, monkeypatch):
    monkeypatch.setattr(tile_cache, "MEMORY_BYTES", 100_000)
    cache = TileCache(MapSettings(state_dir=state, map_cache_mb=0.1), FaultRegister())
    tile = Tile.of(["railway=tram"], np.zeros((3, 1000)), np.zeros((3, 0)))
    for column in range(60):
        cache.put(Cell(0, column), tile)
    assert 80_000 < sum(path.stat().st_blocks * 512 for path in tile_files(state)) <= 100_000
    assert [column for column in range(60) if cache.get(Cell(0, column))] == list(range(44, 60))
