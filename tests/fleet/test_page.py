"""The Orders page in Chromium, on a hub with a node that obeys it."""

from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from geoat_edge.fleet.keys import read_key
from geoat_hub.fleet.wishes import write_entry
from tests.fleet.support import QuickNode, documented_broker, make_model
from tests.hub.support import PASSWORD, Hub, open_hub, publish
from tests.support.browser import DESKTOP, MARKUP, PHONE, assert_fits_a_phone, chromium, visit, watched_page
from tests.support.messages import health
from tests.support.processes import wait_until
from tests.support.tiny_map import write_places

pytestmark = pytest.mark.slow
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("page")
    with (
        documented_broker(folder / "broker") as broker,
        Hub(folder, "--mqtt", broker.url, "--mqtt-user=hub") as hub,
        chromium() as browser,
    ):
        hub.add_user("ann", "--admin")
        hub.sign_in("ann")
        (folder / "key").write_text(hub.api.get("/orders/key").text)
        publish(broker, health("bus-3"))
        with QuickNode(folder / "state", "pole-1", broker, folder / "key", tiny_model) as node:
            wait_until(lambda: node.orders.in_force, 60)
            yield SimpleNamespace(folder=folder, hub=hub, node=node, browser=browser)


@pytest.fixture
def page(fleet, request):
    device = PHONE if "phone" in request.node.name else DESKTOP
    with watched_page(fleet.browser, fleet.hub.url, device) as opened:
        opened.request.post(f"{fleet.hub.url}/api/v1/session", data={"name": "ann", "password": PASSWORD})
        opened.on("dialog", lambda dialog: dialog.accept())
        yield visit(opened, f"{fleet.hub.url}/orders")


def send(page, card, **fields):
    for name, value in fields.items():
        page.fill(f"#{card} [name={name}]", value)
    page.click(f"#{card} button.primary")
    return page.locator(f"#{card} output")


def test_an_administrator_sends_settings_a_model_and_a_map_and_rolls_back(fleet, page, tmp_path):
    node = fleet.node
    expect(send(page, "settings", nodes="*", threshold="Low 1")).to_contain_text("as LABEL=SCORE")
    (tmp_path / "rules.toml").write_text('\ufeff[[rule]]\r\nname = "hum"\r\nlabels = ["Low"]\r\n', "utf-8")
    page.set_input_files("[name=rules]", tmp_path / "rules.toml")
    page.select_option("[name=bands]", "true")
    expect(send(page, "settings", threshold="Low=0.4", coarsen="300")).to_have_text("Order 1 is sent.")
    wait_until(lambda: node.health.alerts == ["hum"] and node.health.privacy.coarsen == 300, 60)

    page.set_input_files("[name=files]", make_model(tmp_path / "streets", ballast=4_100_000))
    expect(send(page, "rollout", nodes="pole-*", watch="0.1")).to_have_text("Order 2 is sent.")
    expect(page.locator("#log")).to_contain_text("has passed every stage")
    assert node.health.model.startswith("streets")

    page.select_option("[name=kind]", "map")
    page.select_option("[name=pace]", "at once")
    page.set_input_files("[name=files]", write_places(tmp_path / "town.osm", {(45, -30): ["railway=tram"]}))
    expect(send(page, "rollout", nodes="*")).to_have_text("Order 5 is sent.")
    wait_until(lambda: node.health.context == "fresh", 60)

    page.locator("#log tr", has_text="Model streets").get_by_text("Roll back").click()
    wait_until(lambda: node.health.model.startswith("tiny"), 60)
    expect(page.locator("#log tr", has_text="Rolled back order 2")).to_contain_text("ann")


def test_a_refusal_is_shown_as_text_on_a_phone_and_everything_can_be_rolled_back(fleet, page):
    expect(send(page, "settings", nodes="*", withhold=MARKUP)).to_contain_text(MARKUP)
    # As if it had been ordered before the node was known.
    content = {"changes": {"withhold": [MARKUP]}, "reset": []}
    write_entry(open_hub(fleet.folder), "ann", "*", "settings", MARKUP, content, "standing")
    expect(page.locator("#followers .fault")).to_contain_text(MARKUP)
    expect(page.locator("#followers tr", has_text="bus-3")).to_contain_text("No key")
    assert_fits_a_phone(page)
    page.get_by_text("Rotate the key").click()
    expect(page.locator("#log")).to_contain_text("Rotated the key")
    page.get_by_text("Roll back everything").click()
    expect(page.locator("#followers tr", has_text="pole-1")).to_contain_text("Caught up")
    with page.expect_download() as download:
        page.get_by_text("Download the key").click()
    assert read_key(download.value.path()).id == fleet.node.orders.key
    assert fleet.node.health.privacy.coarsen is None


def test_only_an_administrator_sees_or_sends_orders_and_uploads_stay_in_their_folder(fleet):
    hub = fleet.hub
    assert hub.api.put("/orders/uploads/..%2E/x", content=b"x").status_code == 400
    assert hub.api.put("/orders/uploads/0123abcd/%2E%2E", content=b"x").status_code == 400
    hub.api.put("/orders/uploads/0123abcd/bundle.json", content=b"{}")
    answer = hub.api.post("/orders/rollouts", json={"nodes": "*", "kind": "model", "upload": "0123abcd"})
    assert answer.json()["error"].startswith("the model is damaged")
    hub.add_user("bo")
    hub.sign_in("bo")
    assert hub.api.get("/orders").status_code == hub.api.get(f"{hub.url}/orders").status_code == 403
    assert hub.api.post("/orders/settings", json={"nodes": "*", "reset": ["rules"]}).status_code == 403
    assert hub.api.delete("/orders/all").status_code == 403
