"""Firefox as Debian ships it, which Playwright cannot drive, through its own Marionette port."""

import json
import shutil
import socket
import subprocess

import pytest

from tests.support.processes import free_port, wait_until

pytestmark = pytest.mark.slow
# Everything but loopback goes to a proxy that is not there, so that Firefox's own services reach nothing.
OFFLINE = {
    "network.proxy.type": 1,
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.dns.disabled": True,
    "network.proxy.http": "127.0.0.1",
    "network.proxy.ssl": "127.0.0.1",
}


@pytest.fixture
def firefox(tmp_path):
    """A function that sends a command and gives its value."""
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs Firefox")
    with socket.socket() as nowhere, socket.socket() as connection:
        nowhere.bind(("127.0.0.1", 0))
        proxies = {f"network.proxy.{kind}_port": nowhere.getsockname()[1] for kind in ("http", "ssl")}
        settings = OFFLINE | proxies | {"marionette.port": (port := free_port())}
        lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in settings.items())
        (tmp_path / "user.js").write_text("".join(lines))
        command = [program, "--headless", "--marionette", "--no-remote", "--profile", tmp_path]
        process = subprocess.Popen(command, env={"HOME": str(tmp_path)}, stderr=subprocess.DEVNULL)
        try:
            wait_until(lambda: connection.connect_ex(("127.0.0.1", port)) == 0, 180, "Firefox to start")
            answers = connection.makefile("rb")

            def receive():
                return json.loads(answers.read(int(b"".join(iter(lambda: answers.read(1) or b":", b":")))))

            def send(name, **parameters):
                text = json.dumps([0, 1, f"WebDriver:{name}", parameters]).encode()
                connection.sendall(b"%d:%s" % (len(text), text))
                _, _, error, result = receive()
                assert error is None, error
                return result.get("value")

            receive()
            send("NewSession")
            yield send
        finally:
            process.terminate()
            process.wait()


def test_firefox_draws_a_nodes_night(firefox, fleet_hub):
    def value(expression):
        return firefox("ExecuteScript", script=f"return {expression}", args=[])

    firefox("Navigate", url=f"{fleet_hub.url}/node?node=pole-02&from=2026-05-04T23:00&to=2026-05-05T07:00")
    wait_until(lambda: value("document.body.dataset.shown"), 120, "the page to be drawn")
    text = value("document.body.innerText")
    assert "Mon 4 May 2026 23:00 to Tue 5 May 2026 07:00" in text and "108.0" in text, text
    assert value("document.querySelectorAll('#levels .js-line').length") >= 3
