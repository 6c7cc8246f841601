import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.maps.settings import PUBLIC_OVERPASS, MapSettings
from geoat_edge.position.coordinates import parse_position
from geoat_edge.position.settings import GpsSettings


@pytest.mark.parametrize(
    "written",
    [
        "-33.45,70.675",
        " (-33.45, 70.675) ",
        "-33.45 70.675",
        "-33,45; 70,675",
        "\u221233.45,+70.675",
        "geo:-33.45,70.675",
        "33.45° S, 70.675° E",
        "E70.675 S33.45",
        "33°27'00.0\"S 70°40'30\"E",
        "33°27\u2032S 70°40.5\u2032E",
        [-33.45, 70.675],
        {"lat": -33.45, "lon": "70.675"},
    ],
)
def test_a_position_as_people_write_it(written):
    assert parse_position(written) == pytest.approx((-33.45, 70.675))


@given(st.floats(-90, 90), st.floats(-180, 180))
def test_any_position_is_read_back(lat, lon):
    assert parse_position((lat, lon)) == pytest.approx((lat, lon), abs=1e-9)
    assert parse_position(f"{lat:.7f},{lon:.7f}") == pytest.approx((lat, lon), abs=1e-7)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("Helsinki", "not a position"),
        ("60.17", "not a position"),
        ("60,17,24", "not a position"),
        ("nan,nan", "not a position"),
        ("151.2,-33.9", "the order is LAT,LON"),
        ("60,181", "longitude 181"),
        ("60N 24S", "one latitude"),
        ("-60S 24E", "minus sign"),
        ("60°61'N 24°E", "under 60"),
    ],
)
def test_a_bad_position_names_the_cause(written, cause):
    with pytest.raises(ValueError, match=cause):
        parse_position(written)


def test_no_server_is_asked_unless_it_is_named_and_the_public_one_over_https():
    assert MapSettings().overpass_url is None
    assert MapSettings(overpass=" OFF").overpass_url is None
    assert MapSettings(overpass="public").overpass_url == PUBLIC_OVERPASS
    assert PUBLIC_OVERPASS.startswith("https://")


def test_a_bare_server_gets_the_usual_path():
    assert MapSettings(overpass="http://127.0.0.1:81/").overpass == "http://127.0.0.1:81/api/interpreter"


@pytest.mark.parametrize("url", ["", "host", "ftp://host", "http://", "http://host:x", "http://a:b@host"])
def test_a_bad_overpass_url_is_refused(url):
    with pytest.raises(ValueError, match="overpass"):
        MapSettings(overpass=url)


def test_gpsd_addresses():
    assert GpsSettings(gpsd="box").gpsd_address == ("box", 2947)
    assert GpsSettings(gpsd="[::1]:99").gpsd_address == ("::1", 99)


@pytest.mark.parametrize("address", ["", "2947", "box:x", "box:0", "/dev/ttyUSB0", "tcp://box:1", "a..b"])
def test_a_bad_gpsd_address_is_refused(address):
    with pytest.raises(ValueError, match="HOST:PORT"):
        GpsSettings(gpsd=address)
