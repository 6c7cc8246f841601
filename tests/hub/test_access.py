import ssl

import httpx
import pytest
from starlette.testclient import TestClient

from geoat_hub.access import sessions
from geoat_hub.web.app import make_app
from tests.hub.support import PASSWORD, Hub, feed, open_hub
from tests.support.broker import make_certificates
from tests.support.messages import record
from tests.support.processes import assert_one_line_error

OWN = "http://127.0.0.1:8080"
NAME = "/api/v1/nodes/pole-17/name"


def browser(app, address="127.0.0.1"):
    """Calls the app in this process; no socket is opened."""
    return TestClient(app, base_url=OWN, client=(address, 50000), follow_redirects=False)


def sign_in(client, name, password=PASSWORD):
    return client.post("/api/v1/session", json={"name": name, "password": password})


@pytest.fixture
def hub(tmp_path):
    feed(hub := open_hub(tmp_path), record(0))
    return hub


def test_a_hub_without_users_is_open_to_this_machine_but_not_through_a_proxy(hub):
    client = browser(make_app(hub))
    assert client.get("/api/v1/hub").json()["user"] == {"name": "local", "rights": ["view", "admin"]}
    assert client.put(NAME, json={"name": "Market"}, headers={"origin": OWN}).json()["name"] == "Market"
    refused = client.get("/api/v1/nodes", headers={"x-forwarded-for": "192.0.2.1"})
    assert refused.status_code == 403 and "user add" in refused.text


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example:8080"},
        {"host": "127.0.0.1.example:8080"},
        {"origin": "http://other.example"},
        {"origin": "http://127.0.0.1:9999"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site", "sec-fetch-mode": "no-cors"},
        {"sec-fetch-site": "same-site", "sec-fetch-mode": "navigate"},
    ],
)
def test_other_sites_can_neither_read_nor_act(hub, headers):
    client = browser(make_app(hub))
    assert client.get("/api/v1/nodes", headers=headers).status_code == 403
    assert client.put(NAME, json={"name": "x"}, headers=headers).status_code == 403
    assert client.delete("/api/v1/nodes/pole-17", headers=headers).status_code == 403
    [row] = (answer := client.get("/api/v1/nodes")).json()["nodes"]
    assert row["name"] is None
    assert "frame-ancestors 'none'" in answer.headers["content-security-policy"]
    assert "access-control-allow-origin" not in answer.headers


def test_a_form_cannot_post_even_from_a_browser_that_names_no_origin(hub):
    client = browser(make_app(hub))
    for headers in ({"content-type": "text/plain"}, {}):
        assert client.post("/api/v1/session", content=b"{}", headers=headers).status_code == 403


def test_viewers_and_administrators_are_apart(hub):
    hub.users.save("Vera", PASSWORD, ("view",))
    hub.users.save("adam", PASSWORD, ("view", "admin"))
    assert hub.database.value("SELECT password_hash FROM users").startswith("$argon2id$")
    client = browser(make_app(hub))
    endpoints = [endpoint for part in hub.parts for endpoint in part.endpoints if endpoint.right]

    def statuses(chosen):
        calls = [(each.method, f"/api/v1{each.path}".replace("{node}", "pole-17")) for each in chosen]
        return {client.request(*call, json={}).status_code for call in calls}

    assert statuses(endpoints) == {401}
    assert client.get("/node?node=a").headers["location"] == "/login?next=%2Fnode%3Fnode%3Da"
    cookie = sign_in(client, "vera ").headers["set-cookie"].lower()
    assert "httponly" in cookie and "samesite=lax" in cookie
    assert client.get("/api/v1/nodes").status_code == 200
    assert statuses(each for each in endpoints if each.right != "view") == {403}
    sign_in(client, "adam")
    assert client.put(NAME, json={"name": "Market"}).status_code == 200
    assert statuses(each for each in endpoints if each.right == "listen") <= {403}


def test_a_session_ends_with_signing_out_a_new_password_or_the_user(hub):
    hub.users.save("adam", PASSWORD, ("view", "admin"))
    client = browser(make_app(hub))
    for end in (
        lambda: client.delete("/api/v1/session"),
        lambda: hub.users.save("vera", PASSWORD, ("view",)),
        lambda: hub.users.remove("vera"),
    ):
        hub.users.save("vera", PASSWORD, ("view",))
        cookie = sign_in(client, "vera").headers["set-cookie"].partition(";")[0]
        assert client.get("/api/v1/hub", headers={"cookie": cookie}).status_code == 200
        end()
        assert client.get("/api/v1/hub", headers={"cookie": cookie}).status_code == 401


def test_a_reachable_hub_does_not_fall_open_with_its_last_user(tmp_path):
    hub = open_hub(tmp_path, public_url="https://Noise.example:443/")
    client = browser(make_app(hub))
    assert client.get("/api/v1/nodes").status_code == 403
    hub.users.save("vera", PASSWORD, ("view",))
    headers = {"host": "noise.example", "origin": "https://noise.example"}
    answer = client.post("/api/v1/session", json={"name": "vera", "password": PASSWORD}, headers=headers)
    assert "secure" in answer.headers["set-cookie"].lower()


@pytest.mark.slow
def test_guesses_are_limited_without_locking_the_owner_out(hub, monkeypatch):
    hub.users.save("vera", PASSWORD, ("view",))
    app = make_app(hub)
    stranger = browser(app, "192.0.2.1")
    assert [sign_in(stranger, "vera", "guess").status_code for _ in range(6)] == [401] * 5 + [429]
    assert sign_in(stranger, "vera").status_code == 429
    assert sign_in(browser(app), "vera").status_code == 200
    monkeypatch.setattr(sessions, "GUESS_PERIOD_S", 0)
    assert sign_in(stranger, "vera").status_code == 200


def test_requests_have_bounds_and_say_which(hub):
    client = browser(make_app(hub))
    assert client.put(NAME, json={"name": "x" * 100_000}).status_code == 413
    for name in ("x" * 101, "a\x1b[2Jb"):
        assert "display name" in client.put(NAME, json={"name": name}).json()["error"]
    assert client.get("/api/v1/nodes/nobody").status_code == 404
    for query, text in {
        "from=1990-01-01": "at most",
        "from=last+tuesday": "not a time",
        "from=2027-01-02&to=2027-01-01T00:00": "start before",
        "node=' OR 1=1 --": "no node matches",
        "limit=1e99": "limit",
    }.items():
        answer = client.get(f"/api/v1/alerts?{query}")
        assert answer.status_code == 400 and text in answer.json()["error"]
    assert client.get("/shared/..%2F..%2Fsettings.py").status_code == 404


@pytest.mark.slow
def test_another_address_is_refused_until_there_is_a_password(tmp_path):
    hub = Hub(tmp_path)
    for flag in ("--listen=0.0.0.0:0", "--public-url=https://noise.example"):
        assert_one_line_error(hub.run("serve", flag, check=False, timeout=120), "needs a password", 2)
    assert_one_line_error(hub.run("user", "add", "vera", input="short\n", check=False), "8 to", 2)


@pytest.mark.slow
def test_tls_by_its_own_flags(tmp_path):
    make_certificates(tmp_path)
    hub = Hub(tmp_path, "--tls-cert", tmp_path / "server.crt", "--tls-key", tmp_path / "server.key")
    hub.add_user("vera", "--clips")
    trust = ssl.create_default_context(cafile=tmp_path / "ca.crt")
    with hub, httpx.Client(base_url=f"https://127.0.0.1:{hub.port}", verify=trust, trust_env=False) as client:
        assert "secure" in sign_in(client, "vera").headers["set-cookie"].lower()
        assert client.get("/api/v1/hub").json()["user"]["rights"] == ["view", "listen"]
        assert_one_line_error(hub.run("serve", "--listen=0", check=False, timeout=120), "another `geoat-hub")
        hub.stop()
    wrong = hub.run("serve", "--listen=0", "--tls-cert", tmp_path / "server.crt", check=False, timeout=120)
    assert_one_line_error(wrong, "cannot serve TLS", 2)
