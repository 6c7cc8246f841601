"""Apprise talks only to the servers that these tests run on loopback."""

import email
import email.policy
import json
import socketserver
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from geoat_edge.core.errors import UsageError
from geoat_edge.core.messages import Tag
from geoat_hub import nodes
from geoat_hub.notifications.notices import watch_silence
from geoat_hub.notifications.sending import enrol, send_due, targets
from tests.hub.support import Hub, alert, feed, open_hub, publish
from tests.support.broker import Mosquitto
from tests.support.messages import record
from tests.support.processes import wait_until


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.server.working:
            self.server.received.append(body)
        self.send_response(200 if self.server.working else 500)
        self.end_headers()

    def log_message(self, *_):
        pass


class Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                text = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.received.append(email.message_from_bytes(text, policy=email.policy.default))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


@contextmanager
def serving(handler):
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        server.received, server.working = [], True
        server.url = f"json://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(Webhook) as server:
        yield server


@pytest.fixture
def skip_ahead(monkeypatch):
    """Moves the clock on by so many seconds."""
    real, ahead = time.time, []
    monkeypatch.setattr(time, "time", lambda: real() + sum(ahead))
    return ahead.append


def notifying(folder, *urls):
    hub = open_hub(folder, notify=urls, timezone="Europe/Helsinki")
    hub.broker, hub.hearing_since = "connected", time.time()
    enrol(hub)
    return hub


def test_an_alert_is_sent_once_through_repeats_and_a_restart(tmp_path, hook, skip_ahead):
    hub = notifying(tmp_path, hook.url)
    feed(hub, alert(0), alert(0))
    send_due(hub)
    skip_ahead(999)
    hub = notifying(tmp_path, hook.url)
    feed(hub, alert(0), alert(0, "end"))
    send_due(hub)
    [sent] = hook.received
    assert sent["title"] == "geoat: 1 alert"
    assert sent["message"].startswith("pole-17: night music, from 2027-01-02 10:15:30 EET: LAeq 61.5")


def test_a_failing_target_catches_up_and_the_other_hears_nothing_twice(tmp_path, hook, skip_ahead):
    with serving(Webhook) as broken:
        broken.working = False
        hub = notifying(tmp_path, hook.url, f"{broken.url}/t0ken")
        feed(hub, alert(0))
        send_due(hub)
        [fault] = hub.faults.active()
        assert "target 2" in fault.text and "t0ken" not in fault.text
        broken.working = True
        feed(hub, alert(1))
        send_due(hub)
        assert (len(hook.received), len(broken.received)) == (1, 0)
        skip_ahead(61)
        send_due(hub)
    assert [sent["title"] for sent in hook.received] == ["geoat: 1 alert"] * 2
    assert [sent["title"] for sent in broken.received] == ["geoat: 2 alerts"]
    assert not hub.faults.active()


def test_a_whole_fleet_that_drops_and_returns_makes_two_messages(tmp_path, hook, skip_ahead):
    hub, fleet = notifying(tmp_path, hook.url), [f"pole-{number}" for number in range(200)]

    def pass_time(seconds):
        for _ in range(seconds // 10):
            skip_ahead(10)
            watch_silence(hub)
            send_due(hub)

    for number in range(2):
        for some in range(4):
            feed(hub, *(record(number, node) for node in fleet[some::4]), record(0, "replayed", file="a.wav"))
            pass_time(10)
        pass_time(100 if number else 900)
    assert [sent["title"] for sent in hook.received] == [
        "geoat: 200 nodes are silent",
        "geoat: 200 nodes are back",
    ]
    assert hook.received[0]["message"].endswith("and 150 more")


def test_no_node_is_blamed_while_the_hub_has_no_broker(tmp_path, hook, skip_ahead):
    hub = notifying(tmp_path, hook.url)
    feed(hub, record(0))
    hub.hearing_since = None
    hub.faults.set("broker.connection", "nothing listens there")
    for hearing in (False, False, True):
        skip_ahead(1000)
        hub.hearing_since = time.time() if hearing else None
        watch_silence(hub)
        send_due(hub)
    assert [sent["message"] for sent in hook.received] == [
        "The hub hears no node: nothing listens there",
        "The hub hears the broker again.",
    ]


def test_names_and_labels_stay_text_in_a_mail(tmp_path):
    with serving(Smtp) as smtp:
        addresses = "from=hub@example.org&to=officer@example.org"
        hub = notifying(tmp_path, f"mailto://127.0.0.1:{smtp.server_port}?smtp=127.0.0.1&{addresses}")
        feed(hub, alert(0, rule="loud\r\nBcc: x", tags=[Tag(label="<!channel> @everyone", score=1)]))
        nodes.rename(hub, "pole-17", "<b>Töölö</b> & co")
        send_due(hub)
    [mail] = smtp.received
    assert mail["subject"] == "geoat: 1 alert" and mail["bcc"] is None
    text = mail.get_body().get_content()
    assert "Töölö" in text and not any(bad in text for bad in ("<b>", "<!channel>", "@everyone", "\nBcc"))


def test_a_bad_url_is_refused_without_being_quoted():
    with pytest.raises(UsageError, match="URL 1") as refusal:
        targets(("nonsense://s3cret",))
    assert "s3cret" not in str(refusal.value)


@pytest.mark.slow
def test_a_running_hub_reports_an_alert_and_then_silence(tmp_path, hook):
    flags = "--notify", hook.url, "--notify-every=0.1", "--silent-after=1"
    with Mosquitto(tmp_path / "broker") as broker, Hub(tmp_path, *broker.flags, *flags) as hub:
        hub.wait_collecting()
        publish(broker, record(0), alert(0), alert(0))
        wait_until(lambda: "silent since" in str(hook.received), 60, "a notification")
    assert str(hook.received).count("night music") == 1
