"""TLS, passwords, URLs and node ids."""

import contextlib
import logging
import socket
import ssl
import subprocess
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from geoat_edge.core.errors import ServiceError, UsageError
from geoat_edge.mqtt.check import check_broker
from geoat_edge.mqtt.credentials import login
from geoat_edge.mqtt.settings import PublishSettings, parse_broker
from tests.support.broker import PASSWORD, USER, make_certificates
from tests.support.messages import ids, record, wait_fault
from tests.support.processes import assert_one_line_error, edge


@pytest.mark.parametrize(
    "options",
    [
        {"tls": True, "password": True},
        {"client_certificates": True},
        {"websockets": True},
        {"websockets": True, "tls": True, "password": True},
    ],
    ids=" ".join,
)
def test_a_backlog_crosses_each_transport(start_broker, publisher_for, options):
    broker = start_broker(**options)
    inbox = broker.subscribe()
    with publisher_for(broker) as publisher:
        publisher.send(*map(record, range(300)))
        assert publisher.drain(30) == 0
    inbox.wait_for(300)
    assert inbox.ids() == ids(range(300))


def test_an_untrusted_certificate_is_named_and_a_new_ca_is_taken_up(start_broker, publisher_for, tmp_path):
    broker = start_broker(tls=True)
    make_certificates(tmp_path)
    with publisher_for(broker, mqtt_ca=tmp_path / "ca.crt") as publisher:
        publisher.send(record(0))
        wait_fault(publisher, "certificate is not trusted")
        assert " as geoat-" not in broker.log
        (broker.folder / "ca.crt").replace(tmp_path / "ca.crt")
        assert publisher.drain(30) == 0


def test_a_ca_made_as_mosquittos_manual_says_is_trusted_and_still_verified(
    start_broker, settings_for, monkeypatch
):
    def strict_as_in_python_3_13(**options):
        context = default_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    default_context = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", strict_as_in_python_3_13)
    broker, other = start_broker(tls=True), start_broker("other", tls=True)
    broker.stop()
    for command in (
        "req -new -x509 -days 2 -nodes -extensions v3_ca -keyout ca.key -out ca.crt -subj /CN=ca",
        "req -new -key server.key -out server.csr -subj /CN=localhost",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt -days 2",
    ):
        subprocess.run(["openssl", *command.split()], cwd=broker.folder, check=True, capture_output=True)
    broker.start()
    by_name = {"mqtt": f"mqtts://localhost:{broker.port}"}
    strict = strict_as_in_python_3_13(cafile=broker.folder / "ca.crt")
    with socket.create_connection(("127.0.0.1", broker.port)) as link, pytest.raises(ssl.SSLError):
        strict.wrap_socket(link, server_hostname="localhost")
    assert "accepts this node" in check_broker(settings_for(broker, **by_name))
    for wrong in ({}, by_name | {"mqtt_ca": other.folder / "ca.crt"}):
        with pytest.raises(ServiceError, match="certificate is not trusted"):
            check_broker(settings_for(broker, **wrong))


def test_each_failed_handshake_names_its_cause(start_broker, settings_for):
    broker = start_broker(client_certificates=True)
    plain = {"mqtt_ca": None, "mqtt_cert": None, "mqtt_key": None}
    for changes, cause in [
        ({"mqtt_ca": None}, "certificate is not trusted"),
        ({"mqtt": f"mqtts://localhost:{broker.port}"}, "Hostname mismatch"),
        ({"mqtt_cert": None, "mqtt_key": None}, "whether it wants --mqtt-cert"),
        ({"mqtt": f"127.0.0.1:{broker.port}", **plain}, "whether it wants TLS"),
        ({"mqtt": f"mqtts://127.0.0.1:{broker.subscriber_port}"}, "speaks mqtts://"),
    ]:
        with pytest.raises(ServiceError, match=cause):
            check_broker(settings_for(broker, **changes))


def test_a_broker_without_mqtt_5_is_never_spoken_to_in_3_1_1(publisher_for, broker):
    unacceptable_version, levels = bytes([0x20, 2, 0, 1]), []
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        with publisher_for(broker, mqtt=f"127.0.0.1:{server.getsockname()[1]}") as publisher:
            for _ in range(3):
                with server.accept()[0] as client:
                    levels.append(client.recv(1000).partition(b"MQTT")[2][0])
                    client.sendall(unacceptable_version)
                    wait_fault(publisher, "give --mqtt-version 3.1.1")
    assert levels == [5, 5, 5]


def test_a_wrong_password_is_named_but_never_shown_and_can_be_rotated(
    start_broker, publisher_for, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("geoat_edge"), "propagate", True)
    caplog.set_level(logging.DEBUG, "geoat_edge")
    broker, file = start_broker(password=True), tmp_path / "password"
    file.write_text("wr0ng-one")
    with publisher_for(broker, mqtt_password_file=file) as publisher:
        publisher.send(record(0))
        wait_fault(publisher, "check --mqtt-user, the password")
        said = publisher.delivery().model_dump_json()
        file.write_text(PASSWORD)
        assert publisher.drain(30) == 0
    assert "refused the connection" in caplog.text
    assert not any(secret in said + caplog.text for secret in ("wr0ng-one", PASSWORD))


@pytest.mark.parametrize("source", ["variable", "credential", "url"])
def test_each_source_of_a_password_signs_in(start_broker, settings_for, monkeypatch, tmp_path, source):
    broker, changes = start_broker(password=True), {"mqtt_password_file": None}
    if source == "variable":
        monkeypatch.setenv("GEOAT_MQTT_PASSWORD", PASSWORD)
    elif source == "credential":
        (tmp_path / "mqtt-password").write_text(PASSWORD)
        monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    else:
        url = f"mqtt://{USER}:{quote(PASSWORD, safe='')}@127.0.0.1:{broker.port}"
        changes |= {"mqtt": url, "mqtt_user": None}
    settings = settings_for(broker, **changes)
    check_broker(settings)
    assert f"u'{USER}'" in broker.log
    assert "s3cret" not in f"{settings!r} {settings.mqtt}"


@pytest.mark.parametrize("content", [b"p w", b"p w\n", b"p w\r\n", b"\xef\xbb\xbfp w\r\n\r\n"])
def test_a_password_file_as_editors_save_it(tmp_path, content):
    (tmp_path / "password").write_bytes(content)
    settings = PublishSettings(mqtt="127.0.0.1", mqtt_user="u", mqtt_password_file=tmp_path / "password")
    assert login(settings) == ("u", "p w")


@pytest.mark.parametrize(
    ("setting", "content", "cause"),
    [
        ("mqtt_password_file", None, "cannot read the password file"),
        ("mqtt_password_file", "user\nsecret", "password alone"),
        ("mqtt_ca", None, "No such file"),
        ("mqtt_ca", "text", "no PEM certificate"),
        ("mqtt_cert", "text", "expected a PEM certificate"),
    ],
)
def test_a_bad_file_stops_the_start(start_broker, publisher_for, tmp_path, setting, content, cause):
    if content:
        (tmp_path / "file").write_text(content)
    with pytest.raises(UsageError, match=cause):
        publisher_for(start_broker(tls=True, password=True), **{setting: tmp_path / "file"})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("broker", "mqtt://broker:1883"),
        (" Broker.lan:1884 ", "mqtt://broker.lan:1884"),
        ("MQTTS://broker/", "mqtts://broker:8883"),
        ("[::1]:1884", "mqtt://[::1]:1884"),
        ("tcp://broker", "mqtt://broker:1883"),
        ("ssl://broker:443", "mqtts://broker:443"),
        ("ws://broker", "ws://broker:80/mqtt"),
        ("wss://u:p@broker/in?token=secret", "wss://broker:443/in"),
    ],
)
def test_urls_as_people_type_them(typed, meant):
    assert str(parse_broker(typed)) == meant
    assert "secret" not in repr(parse_broker(typed))


@pytest.mark.parametrize(
    "url", ["http://u:s3cret@127.0.0.1", "mqtt://u:s3cret/x@127.0.0.1", "mqtt://u:s3cret", "u:s3cret@[::1"]
)
def test_a_bad_url_gets_one_line_that_does_not_quote_it(url):
    result = edge("watch", "--mqtt", url)
    assert_one_line_error(result, "--mqtt: ", exit_code=2)
    assert "s3cret" not in result.stderr


@pytest.mark.parametrize("node", ["", "a/b", "+", "#", "$SYS", "a b", "a\n", "a\0", "x" * 65])
def test_a_node_id_that_would_leave_its_topic_is_refused(node):
    with pytest.raises(ValidationError, match="1 to 64 letters"):
        PublishSettings(node=node)


@given(st.text(st.sampled_from("/+#\0a.ä") | st.characters(), max_size=3))
def test_any_accepted_node_id_is_one_topic_level(node):
    with contextlib.suppress(ValidationError):
        topic = PublishSettings(node=node).topic("windows")
        assert topic.split("/") == ["geoat", node, "windows"]
        assert topic.isprintable() and not set("+#") & set(topic)
