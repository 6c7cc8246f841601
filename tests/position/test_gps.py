import csv
import itertools
import json
import socketserver
import threading
import time
from datetime import datetime, timezone

import pytest

from geoat_edge.core.faults import FaultRegister
from geoat_edge.maps.grid import distance_m
from geoat_edge.position import fixes, gps
from geoat_edge.position.fixes import FixHistory
from geoat_edge.position.gps import Gps
from geoat_edge.position.settings import GpsSettings
from tests.support.gpsd import Gpsd, sentence
from tests.support.processes import wait_until
from tests.support.shared import shared

HELSINKI, SANTIAGO = (60.1699, 24.9384), (-33.4489, -70.6693)
UTC_2026 = datetime(2026, 6, 1, tzinfo=timezone.utc)


def connect(address):
    faults = FaultRegister()
    client = Gps(GpsSettings(gpsd=address), faults)
    client.faults = lambda: [fault.text for fault in faults.active()]
    return client


@pytest.fixture
def gpsd():
    with Gpsd() as server:
        yield server


@pytest.fixture
def receiver(gpsd):
    with connect(gpsd.address) as client:
        yield client


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(fixes, "MAX_AGE_S", 1.5)
    monkeypatch.setattr(gps, "SILENCE_S", 1.5)


def is_at(receiver, place, metres=1):
    position = receiver.position()
    return position and distance_m((position.lat, position.lon), place) < metres


def wait_for_fault(receiver, text):
    wait_until(lambda: any(text in fault for fault in receiver.faults()), what=text)


def test_a_southern_and_western_fix_keeps_its_signs(gpsd, receiver):
    gpsd.emit(*SANTIAGO)
    wait_until(lambda: is_at(receiver, SANTIAGO))
    assert receiver.position().source == "gps"
    assert receiver.fix_age_s() < 5
    assert receiver.faults() == []


def test_an_earlier_instant_gets_the_fix_of_that_instant(gpsd, receiver):
    gpsd.emit(*HELSINKI)
    wait_until(lambda: is_at(receiver, HELSINKI))
    earlier = time.monotonic() - receiver.fix_age_s()
    gpsd.emit(60.18, 24.95)
    wait_until(lambda: is_at(receiver, (60.18, 24.95)))
    assert receiver.position(earlier).lat == pytest.approx(HELSINKI[0])
    assert receiver.position(earlier - 60) is None


def test_no_fix_is_no_position_although_the_receiver_sends_coordinates(gpsd, receiver):
    gpsd.emit(*HELSINKI, valid=False)
    wait_until(lambda: receiver.faults() == ["the GPS receiver has no fix"])
    assert (receiver.position(), receiver.fix_age_s(), receiver.utc_offset()) == (None, None, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fail", "mend", "fault"),
    [
        ("stop", "start", "cannot reach gpsd"),
        ("hang", "resume", "does not answer"),
        ("silence", None, "sends nothing"),
        ("unplug", "plug", "has no receiver"),
    ],
)
def test_a_failure_ends_the_position_and_its_return_restores_it(impatient, gpsd, receiver, fail, mend, fault):
    gpsd.emit(*HELSINKI)
    wait_until(lambda: is_at(receiver, HELSINKI))
    getattr(gpsd, fail)()
    wait_for_fault(receiver, fault)
    assert receiver.position() is None
    gpsd.emit(60.18, 24.95)
    if mend:
        getattr(gpsd, mend)()
    wait_until(lambda: is_at(receiver, (60.18, 24.95)), timeout=30)
    wait_until(lambda: not receiver.faults())


def test_gpsd_absent_at_the_start_is_logged_once_and_found_later(gpsd, caplog, monkeypatch):
    monkeypatch.setattr(gps, "RECONNECT_S", 0.05)
    gpsd.stop()
    with connect(gpsd.address) as receiver:
        wait_for_fault(receiver, "cannot reach gpsd")
        time.sleep(0.5)
        gpsd.emit(*HELSINKI)
        gpsd.start()
        wait_until(lambda: is_at(receiver, HELSINKI))
    assert caplog.text.count("cannot reach") == 1


def test_closing_does_not_wait_for_a_hung_gpsd(gpsd, monkeypatch):
    monkeypatch.setattr(gps, "SILENCE_S", 600)
    gpsd.emit(*HELSINKI)
    with connect(gpsd.address) as receiver:
        wait_until(receiver.position)
        gpsd.hang()
    wait_until(lambda: not any(thread.name == "gps" for thread in threading.enumerate()))


@pytest.mark.slow
def test_gps_time_is_the_receivers_and_not_the_systems(gpsd, receiver):
    began = time.monotonic()
    gpsd.emit(*HELSINKI, start=UTC_2026)
    assert began + wait_until(receiver.utc_offset) == pytest.approx(UTC_2026.timestamp(), abs=1.5)


def test_a_receiver_that_sends_only_gga_gives_a_position_but_no_time(gpsd, receiver):
    def send_and_look():
        clock = datetime.now(timezone.utc).strftime("%H%M%S.%f")[:9]
        gpsd.write(sentence(f"GPGGA,{clock},6010.1940,N,02456.3040,E,1,08,0.9,10.0,M,18.0,M,,"))
        return is_at(receiver, HELSINKI)

    wait_until(send_and_look)
    assert receiver.utc_offset() is None


@pytest.mark.parametrize(
    "greeting", [b"SSH-2.0-OpenSSH\n", b"[1]\n", b'{"class":"HELLO"}\n', b"\xff" * 70000]
)
def test_another_service_on_the_port_is_named_as_the_fault(greeting):
    class Greeter(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(greeting)

    with socketserver.TCPServer(("127.0.0.1", 0), Greeter) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        with connect(f"127.0.0.1:{server.server_address[1]}") as receiver:
            wait_for_fault(receiver, "does not speak gpsd's protocol")
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "april6_2019",
        "bt451",
        "garmin-10x",
        "haicom-305N",
        "motorola-t805",
        "quectel-eg25-g",
        "ublox-zed-f9p-nmea",
    ],
)
def test_a_real_receivers_log_ends_at_its_last_fix(gpsd, receiver, name):
    folder = shared("fixtures/nmea")
    with (folder / "EXPECTED.tsv").open() as file:
        (row,) = [row for row in csv.DictReader(file, delimiter="\t") if row["file"] == f"{name}.log"]
    gpsd.emit(*HELSINKI, valid=False)
    wait_until(lambda: receiver.faults() == ["the GPS receiver has no fix"])
    gpsd.silence()
    for line in (folder / row["file"]).read_text(errors="replace").splitlines():
        if line.startswith("$") and "GSV" not in line:
            gpsd.write(line + "\r\n")
            time.sleep(0.004)
    wait_until(lambda: is_at(receiver, (float(row["last_lat"]), float(row["last_lon"])), metres=15))


def steady_history(seconds=5, start=UTC_2026):
    history = FixHistory()
    for second in range(seconds):
        history.add(*HELSINKI, start.timestamp() + second, received=100.1 + second)
    return history


def test_a_receiver_that_repeats_one_fix_for_ever_counts_as_silent():
    history = FixHistory()
    for received in range(60):
        history.add(*HELSINKI, UTC_2026.timestamp(), received)
    assert history.nearest(59) is None
    assert history.age_s(59) == 59
    assert history.utc_offset(59) is None


def test_a_moving_receiver_gives_its_speed_accuracy_and_satellites(gpsd, receiver):
    def send_and_look():
        now = datetime.now(timezone.utc)
        clock, place = now.strftime("%H%M%S.%f")[:9], "6010.1940,N,02456.3040,E"
        gpsd.write(sentence(f"GPRMC,{clock},A,{place},20.0,90.0,{now:%d%m%y},,,A"))
        gpsd.write(sentence(f"GPGGA,{clock},{place},1,04,0.9,10.0,M,18.0,M,,"))
        gpsd.write(sentence("GPGSA,A,3,01,02,03,04,,,,,,,,,1.8,0.9,1.5"))
        gpsd.write(sentence("GPGSV,1,1,04,01,40,083,46,02,17,308,41,03,70,344,39,04,22,228,45"))
        position = receiver.position()
        return position and position.accuracy_m and position.speed_m_s and receiver.satellites() and position

    position = wait_until(send_and_look)
    assert (position.speed_m_s, receiver.satellites()) == (10.3, 4)
    assert 1 < position.accuracy_m < 50


def test_a_bus_at_a_stop_has_a_speed_and_a_pole_has_none():
    history = FixHistory()
    history.add(*HELSINKI, None, 1, speed_m_s=0.2, accuracy_m=5)
    assert (history.nearest(1).speed_m_s, history.nearest(1).accuracy_m, history.accuracy_m()) == (
        None,
        None,
        5,
    )
    history.add(*HELSINKI, None, 2, speed_m_s=8)
    history.add(*HELSINKI, None, 3, speed_m_s=0)
    assert history.nearest(3).speed_m_s == 0


def test_fixes_held_up_by_a_hang_keep_their_true_age():
    history = steady_history()
    for second in range(5, 20):
        history.add(61, 25, UTC_2026.timestamp() + second, received=400 + second / 1000)
    assert history.nearest(400) is None
    assert history.nearest(110.1).lat == 61
    assert history.utc_offset(400) == pytest.approx(UTC_2026.timestamp() - 100.1, abs=0.01)


def test_time_is_not_trusted_from_two_fixes_or_after_a_missed_week_rollover():
    assert steady_history(seconds=2).utc_offset(102) is None
    assert steady_history(start=datetime(2006, 10, 1, tzinfo=timezone.utc)).utc_offset(105) is None


def test_one_wild_time_is_ignored_and_a_lasting_correction_is_followed():
    history = steady_history()
    offset = history.utc_offset(105)
    history.add(*HELSINKI, UTC_2026.timestamp() + 9999, received=105.1)
    assert history.utc_offset(106) == offset
    for second in range(6, 10):
        history.add(*HELSINKI, UTC_2026.timestamp() + second - 18, received=100.1 + second)
    assert history.utc_offset(110) == pytest.approx(offset - 18, abs=0.01)
    assert history.nearest(110).age_s < 1


def test_time_is_held_through_a_tunnel_but_not_for_days():
    assert steady_history().utc_offset(105 + 1800) is not None
    assert steady_history().utc_offset(105 + 86400) is None


@pytest.mark.parametrize(
    "report",
    [
        {"mode": 3},
        {"mode": 3, "lat": 60.17},
        {"mode": 2, "lat": 0.0, "lon": 0.0},
        {"mode": 1, "lat": 60.17, "lon": 24.94},
        {"mode": 3, "lat": 160.17, "lon": 24.94},
    ],
)
def test_a_report_without_a_real_fix_is_no_position_and_a_bare_fix_is_one(report):
    checked = threading.Event()

    class Reporter(socketserver.StreamRequestHandler):
        def handle(self):
            self.send({"class": "VERSION"}, {"class": "SKY"}, {"class": "TPV"} | report)
            checked.wait(30)
            self.send({"class": "TPV", "mode": 2, "lat": SANTIAGO[0], "lon": SANTIAGO[1]})
            self.rfile.read()

        def send(self, *reports):
            self.wfile.write(b"".join(json.dumps(report).encode() + b"\n" for report in reports))

    with socketserver.TCPServer(("127.0.0.1", 0), Reporter) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with connect(f"127.0.0.1:{server.server_address[1]}") as receiver:
            wait_until(lambda: receiver.faults() == ["the GPS receiver has no fix"])
            assert receiver.fix_age_s() is None
            checked.set()
            wait_until(lambda: is_at(receiver, SANTIAGO))


def test_two_clients_share_no_connection(gpsd, receiver):
    with Gpsd() as other, connect(other.address) as second:
        gpsd.emit(*HELSINKI)
        other.emit(*SANTIAGO)
        wait_until(lambda: is_at(receiver, HELSINKI) and is_at(second, SANTIAGO))


def test_a_real_cold_start_gives_no_position(gpsd, receiver):
    log = shared("fixtures/nmea/skytraq.log").read_text(errors="replace")
    lines = itertools.cycle(line for line in log.splitlines(keepends=True) if line.startswith("$"))
    wait_until(lambda: gpsd.write(next(lines)) or receiver.faults() == ["the GPS receiver has no fix"])
    for line in itertools.islice(lines, log.count("$")):
        gpsd.write(line)
        time.sleep(0.004)
    assert receiver.fix_age_s() is None
