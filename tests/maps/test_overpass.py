"""One request for one tile, against a server on loopback."""

import json
import socket
import ssl

import pytest

from geoat_edge.core.errors import ServiceError
from geoat_edge.maps import overpass
from geoat_edge.maps.grid import Box, Cell
from geoat_edge.maps.overpass import download_tile, tile_query
from geoat_edge.maps.overpass_client import Declined, OverpassClient, Unreachable
from tests.maps.drawing import CENTRE, ring
from tests.support.broker import make_certificates
from tests.support.overpass import Overpass, Reply, elements_reply, recorded_reply, recorded_tiles

CELL = Cell.at(*CENTRE)
MIDDLE = Box(0.4, 0.4, 0.6, 0.6)
CAFE = {"type": "node", "id": 1, "lat": CENTRE[0], "lon": CENTRE[1], "tags": {"amenity": "cafe"}}


@pytest.fixture
def server():
    with Overpass(anywhere={"railway": "tram"}) as server:
        yield server


@pytest.fixture
def client(server):
    client = OverpassClient(server.url)
    yield client
    client.worker.close()


def download(server, reply):
    server.always = reply
    return download_tile(server.url, CELL)


def test_the_query_is_one_that_a_real_server_took():
    assert tile_query(Cell.at(43.7384, 7.4246)) in recorded_tiles()


def test_a_query_names_only_the_tile_in_the_order_south_west_north_east():
    assert "[bbox:-33.46,-70.68,-33.44,-70.66]" in tile_query(Cell.at(-33.4489, -70.6693))


def test_the_request_names_the_program_and_asks_for_compression(server):
    assert download_tile(server.url, CELL).pairs == ["railway=tram"]
    (request,) = server.requests
    assert request.headers["User-Agent"].startswith("geoat/")
    assert request.headers["Accept-Encoding"] == "gzip"


@pytest.mark.parametrize("compresses", [True, False])
def test_a_charset_in_the_content_type_is_accepted_with_or_without_gzip(server, compresses):
    server.compresses = compresses
    reply = Reply(elements_reply([CAFE]).body, content_type="application/json; charset=utf-8")
    assert download(server, reply).pairs == ["amenity=cafe"]


def test_an_empty_reply_is_an_empty_tile(server):
    assert download(server, recorded_reply("empty.json")).pairs_in(MIDDLE, enclosing=True) == []


def test_a_reply_without_geometry_is_refused_rather_than_read_as_areas(server):
    with pytest.raises(Declined, match="not Overpass JSON"):
        download(server, recorded_reply("monaco_tags.json.gz"))


def test_a_reply_with_geometry_and_no_areas_is_read(server):
    server.always = recorded_reply("monaco_tags_geom.json.gz")
    assert "natural=coastline" in download_tile(server.url, Cell.at(43.7384, 7.4246)).pairs


def test_areas_without_geometry_enclose_the_tile_and_the_others_keep_their_outline(server):
    small = [{"lat": lat, "lon": lon} for lat, lon in ring(0.004)]
    park, lake = {"leisure": "park"}, {"type": "multipolygon", "natural": "water"}
    member = {"type": "way", "ref": 9, "role": "outer", "geometry": small}
    elements = [
        {"type": "way", "id": 1, "geometry": small, "tags": park},
        {"type": "relation", "id": 2, "members": [member], "tags": lake},
        {"type": "way", "id": 1, "tags": park},
        {"type": "way", "id": 3, "tags": {"landuse": "forest"}},
        {"type": "way", "id": 4},
        {"type": "way", "id": 5, "tags": {"highway": "motorway"}},
        {"type": "area", "id": 3_600_000_002, "tags": lake},
        {"type": "area", "id": 3_600_000_006, "tags": {"type": "boundary", "leisure": "nature_reserve"}},
    ]
    tile = download(server, elements_reply(elements))
    everywhere = {"landuse=forest", "leisure=nature_reserve"}
    assert set(tile.pairs_in(Box(0, 0, 0.1, 0.1), enclosing=True)) == everywhere
    assert set(tile.pairs_in(MIDDLE, enclosing=True)) == everywhere | {"leisure=park", "natural=water"}
    assert tile.pairs_in(Box(0, 0, 0.1, 0.1), enclosing=False) == []


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"<html>Top up your SIM card</html>",
        b"[]",
        b"{}",
        b'{"elements": [1]}',
        elements_reply([CAFE]).body[:-9],
        elements_reply([CAFE | {"lat": "north"}]).body,
        json.dumps({"elements": [CAFE], "remark": "runtime error: Query timed out"}).encode(),
    ],
)
def test_status_200_is_not_yet_a_tile(server, body):
    with pytest.raises(Declined):
        download(server, Reply(body))


def test_a_reply_that_unpacks_past_the_limit_is_refused(server, monkeypatch):
    monkeypatch.setattr(overpass, "MAX_REPLY_BYTES", 10**6)
    with pytest.raises(Declined, match="over 1 MB"):
        download(server, Reply(b" " * 10**7))


def test_a_tile_by_a_great_lake_is_asked_for_again_with_its_shore_cropped(server, monkeypatch):
    monkeypatch.setattr(overpass, "MAX_REPLY_BYTES", 10**6)
    shore = [None, *({"lat": CENTRE[0], "lon": CENTRE[1] + east} for east in (-0.1, 0.1)), None]
    members = [{"type": "way", "ref": 1, "role": "outer", "geometry": shore}, {"type": "way", "ref": 2}]
    lake = {"type": "relation", "id": 1, "members": members, "tags": {"natural": "water"}}
    server.queued = [Reply(b" " * 10**7), elements_reply([lake, CAFE])]
    assert download_tile(server.url, CELL).pairs_in(MIDDLE, True) == ["amenity=cafe", "natural=water"]
    assert "out geom(10.00,20.00,10.02,20.02);" in server.requests[1].query


@pytest.mark.parametrize("compresses", [True, False])
@pytest.mark.parametrize("sent_bytes", [0, 40], ids=["dropped", "cut"])
def test_a_broken_connection_is_not_blamed_on_the_server(server, sent_bytes, compresses):
    server.compresses = compresses
    with pytest.raises(Unreachable):
        download(server, Reply(elements_reply([CAFE]).body, sent_bytes=sent_bytes))


def test_a_link_that_swallows_packets_is_given_up_early_but_a_slow_server_is_not(server, monkeypatch):
    monkeypatch.setattr(overpass, "CONNECT_TIMEOUT_S", 0.5)
    # The kernel ignores further connections while one waits in the backlog.
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
        pytest.raises(Unreachable, match="timed out"),
    ):
        download_tile(f"http://127.0.0.1:{full.getsockname()[1]}/", CELL)
    server.delay_s = 1
    assert download_tile(server.url, CELL).pairs == ["railway=tram"]


def test_https_works_and_checks_the_certificate(tmp_path, monkeypatch):
    make_certificates(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    with Overpass(anywhere={"railway": "tram"}, tls=tls) as server:
        with pytest.raises(Unreachable, match="certificate verify failed"):
            download_tile(server.url, CELL)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.crt"))
        assert download_tile(server.url, CELL).pairs == ["railway=tram"]
    assert len(server.requests) == 1


def test_a_redirect_is_named_and_not_followed(server):
    with pytest.raises(Declined, match="301 Moved"):
        download(server, Reply(b"", 301, headers={"Location": server.url}))


def test_a_silent_server_is_given_up_and_asked_again(server, client):
    server.hang()
    with pytest.raises(Unreachable, match="no answer in 1 s"):
        client.fetch(CELL, timeout_s=1)
    server.resume()
    assert client.fetch(CELL, timeout_s=60).pairs == ["railway=tram"]
    assert client.fault is None


def pause_after_failure(client):
    with pytest.raises(ServiceError):
        client.fetch(CELL, timeout_s=60)
    return client.pause_s()


def test_refusals_bring_pauses_of_30_s_that_grow_and_success_ends_them(server, client):
    server.queued = [Reply(b"", 429)] * 7
    pauses = [pause_after_failure(client) for _ in range(7)]
    for pause, least in zip(pauses, [30, 60, 120, 240, 480, 600, 600], strict=True):
        assert least - 1 < pause <= least * 1.25
    client.fetch(CELL, timeout_s=60)
    assert client.pause_s() == 0


def test_retry_after_is_obeyed(server, client):
    server.always = Reply(b"", 503, headers={"Retry-After": "3600"})
    assert pause_after_failure(client) > 3590


def test_an_unreachable_server_is_always_tried_again_within_30_s(server, client):
    server.stop()
    assert max(pause_after_failure(client) for _ in range(20)) <= 25


def test_a_fault_shows_neither_the_tile_nor_a_key_in_the_url(server):
    server.always = Reply(json.dumps({"remark": f"runtime error: in {tile_query(CELL)}"}).encode())
    client = OverpassClient(server.url + "?key=hunter2")
    pause_after_failure(client)
    client.worker.close()
    assert "runtime error" in client.fault
    assert not any(secret in client.fault for secret in ("hunter2", "10.0", "20.0"))
