"""The hub's pages in real browsers, as an officer uses them."""

import csv
import json
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest

from geoat_edge.core.messages import Calibration
from tests.hub.support import PASSWORD, Hub, alert, publish
from tests.support.browser import (
    MARKUP,
    PHONE,
    assert_fits_a_phone,
    drag,
    figures,
    plotted,
    printed,
    shown,
    visit,
    watched_page,
)
from tests.support.messages import health, record
from tests.support.processes import wait_until
from tests.support.reports import embedded

pytestmark = pytest.mark.slow
NIGHT = "node=pole-02&from=2026-05-04T23:00&to=2026-05-05T07:00"
DAYS = "from=2026-05-04&to=2026-05-05"


def exported(page, text):
    page.click("summary:text('Export')")
    with page.expect_download() as saving:
        page.click(f".menu a:text('{text}')")
    return saving.value.path()


def test_a_complaint_is_followed_from_the_fleet_down_to_the_second(page, fleet_hub):
    visit(page, f"{fleet_hub.url}/node?node=pole-0*&{DAYS}")
    assert "Lden, median site" in figures(page)
    page.click("#nodes a:text('pole-02')")
    shown(page, "node=pole-02&")
    page.fill("[name=from]", "2026-05-04T23:00")
    page.fill("[name=to]", "2026-05-05T07:00")
    page.click("button:text('Show')")
    night = figures(shown(page, NIGHT))
    assert (night["Highest, LAFmax"], night["Lden"], night["Coverage"]) == ("108.0", "\N{EN DASH}", "73.6")
    assert plotted(page, "energy")[0]["y"][0] == "Explosion"
    page.click("#loudest a:text('Tue 5 May 03:14:20')")
    seconds = plotted(shown(page, "from=2026-05-05T03:13:20"), "levels")[-1]
    assert "03:14:23 to 03:14:24" in seconds["hovertext"][seconds["y"].index(102)]
    page.go_back()
    assert figures(shown(page, NIGHT)) == night
    drag(page, "levels", 0.625, 0.875)
    assert figures(shown(page, "from=2026-05-05T04:00"))["Highest, LAFmax"] != "108.0"


def test_the_sheet_for_a_resident_is_one_a4_page(page, fleet_hub, fleet_broker):
    made = datetime(2026, 4, 20, 9, tzinfo=timezone.utc)
    calibration = Calibration(offset_db=118.2, origin="calibrator", time=made)
    publish(
        fleet_broker, health("pole-02", time=made + timedelta(days=14, hours=12), calibration=calibration)
    )
    query = {"node": "pole-02", "from": "2026-05-04", "to": "2026-05-05"}
    wait_until(lambda: fleet_hub.get("/period", **query)["calibrations"], 60, "the health message")
    (sheet,) = printed(visit(page, f"{fleet_hub.url}/node?node=pole-02&{DAYS}&limit=60"))
    words = " ".join(sheet.split())
    for text in (
        "pole-02",
        "Europe/Helsinki",
        "Above 60 dB",
        "Explosion",
        "no records",
        "on Mon 20 Apr 2026",
    ):
        assert text in words
    assert "Wed 6 May" in words.partition("Sound level")[2].partition("Loudest")[0] and "Export" not in words


def test_the_fleet_is_live_puts_trouble_first_and_takes_display_names(page, fleet_hub, fleet_broker):
    visit(page, fleet_hub.url + "/")
    now = datetime.now(timezone.utc)
    publish(
        fleet_broker,
        *(record(1, node, start=now) for node in ("live-10", "live-2", "live-9")),
        record(1, "live-99", start=now - timedelta(hours=1)),
        health("live-9", time=now, faults=[MARKUP]),
        alert(1, node="live-10", time=now, start=now, rule=MARKUP),
    )
    page.wait_for_selector("#list .chip.alert")
    assert page.locator("#list tbody a").all_inner_texts()[:2] == ["live-9", "live-10"]
    stale = page.inner_text("#list tr:has(a:text-is('live-99'))")
    assert "no current window" in stale and "Tram" not in stale and "dBFS" not in stale
    assert page.inner_text("#list .fault") == MARKUP and "Tram" in page.inner_text("#list tbody tr")
    page.click("[aria-label='Rename live-9']")
    page.fill("dialog input", MARKUP)
    page.keyboard.press("Enter")
    page.wait_for_selector("#list tbody tr:first-child .quiet")
    assert page.inner_text("#list tbody a") == MARKUP and page.locator("main img, a[href=x]").count() == 0
    places = json.loads(exported(page, "Nodes (GeoJSON)").read_text())["features"]
    assert places[0]["properties"]["name"] == MARKUP
    page.click("#list tbody a")
    assert shown(page, "node=live-9").inner_text("#subject") == MARKUP

    visit(page, fleet_hub.url + "/alerts")
    assert page.inner_text("#alerts h2") == "1 alert, 1 open" and MARKUP in page.inner_text("#alerts")
    assert "live-10" in exported(page, "Alerts (CSV)").read_text()
    page.click("#alerts tbody a")
    assert shown(page, "/node?node=live-10&from=").inner_text("#subject") == "live-10"


def test_routes_follow_the_time_of_day_and_the_speed(page, fleet_hub):
    def spots():
        return list(csv.DictReader(exported(page, "Spots (CSV)").read_text().splitlines()))

    visit(page, f"{fleet_hub.url}/routes?{DAYS}")
    everything = spots()
    assert page.locator("#map .point").count() >= len(everything) > 100
    page.select_option("#min_speed", "30")
    shown(page, "min_speed=30")
    assert min(float(spot["lat"]) for spot in spots()) >= 60.1716 > min(float(s["lat"]) for s in everything)
    page.select_option("#part", "night")
    shown(page, "part=night")
    night, whole = ([float(spot["LAeq"]) for spot in some] for some in (spots(), everything))
    assert np.median(night) < np.median(whole) - 3


def test_a_view_exports_as_csv_and_as_a_report_with_the_same_figures(page, fleet_hub):
    tiles = figures(visit(page, f"{fleet_hub.url}/node?{NIGHT}"))
    steps = list(csv.DictReader(exported(page, "Levels over time (CSV)").read_text().splitlines()))
    assert len(steps) > 300 and max(float(step["LAFmax"]) for step in steps) == 108
    (view,) = embedded(exported(page, "Offline report (HTML)"))["views"]
    assert str(view["figures"]["Lnight"]) == tiles["Lnight"]


def test_a_wrong_address_gets_the_hubs_reason(page, fleet_hub):
    assert "No node matches 'nobody'" in visit(page, f"{fleet_hub.url}/node?node=nobody").inner_text(
        "#problem"
    )


def test_every_page_fits_a_phone(browser, fleet_hub):
    with watched_page(browser, fleet_hub.url, PHONE) as page:
        for path in ("/", f"/node?{DAYS}", f"/node?{NIGHT}", f"/routes?{DAYS}", "/alerts"):
            assert_fits_a_phone(visit(page, fleet_hub.url + path))
            assert page.is_hidden("#problem")


def test_signing_in_leads_to_the_page_that_was_asked_for_and_never_elsewhere(browser, tmp_path):
    hub = Hub(tmp_path)
    hub.add_user("maija")
    with hub, watched_page(browser, hub.url) as page:

        def sign_in(password):
            page.fill("[name=name]", "maija")
            page.fill("[name=password]", password)
            page.click("button:text('Sign in')")

        page.goto(f"{hub.url}/alerts?open=1")
        sign_in("wrong password")
        page.wait_for_selector("#problem:has-text('password is wrong')")
        sign_in(PASSWORD)
        assert shown(page, "/alerts?open=1").inner_text("#alerts h2") == "No alerts"
        page.click("#sign-out")
        page.wait_for_url("**/login")
        # The same server under another name is another origin.
        page.goto(f"{hub.url}/login?next=//localhost:{hub.port}/alerts")
        sign_in(PASSWORD)
        page.wait_for_selector("text=No node has been heard from yet")
        assert page.url == f"{hub.url}/"
