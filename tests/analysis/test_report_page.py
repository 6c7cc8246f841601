"""The page in a real browser, with no network."""

import json
import shutil

import pytest
from playwright.sync_api import sync_playwright

from benchmarks.report import simulate
from geoat_edge.core.messages import Position
from tests.support.processes import edge
from tests.support.sample_records import sample_record

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MARKUP = '</script><img src=x onerror="document.title=1"><a href="x">&amp; <b>%{y}'


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def open_report(browser, tmp_path):
    # The viewer's zone is far from the nodes', and must change nothing.
    page = browser.new_page(
        offline=True, timezone_id="America/Los_Angeles", viewport={"width": 1300, "height": 900}
    )
    page.set_default_timeout(120_000)
    complaints = []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: complaints.append(message.text))
    page.on(
        "request",
        lambda sent: sent.url.startswith(("file:", "data:", "blob:")) or complaints.append(sent.url),
    )

    def open_with(lines, *flags):
        edge("report", "-", *flags, input="\n".join(lines), cwd=tmp_path, check=True)
        page.goto((tmp_path / "report.html").as_uri())
        page.wait_for_selector("body[data-shown='0']")
        return page

    yield open_with
    page.close()
    assert complaints == []


@pytest.fixture
def fleet(open_report):
    records = (json.dumps(record) for node in (0, 1, 5) for record in simulate(node, 2))
    return open_report(records, "--timezone", "Europe/Helsinki")


def charts(page):
    return page.eval_on_selector_all("section:has(.main-svg)", "all => all.map(section => section.id)")


def test_a_fleet_gets_every_chart_in_the_nodes_local_time(fleet):
    assert charts(fleet) == ["levels", "tags", "map", "sources", "hours", "profile", "daily", "coverage"]
    assert fleet.inner_text("#period") == "2026-05-04 00:00 to 2026-05-06 00:00 · Europe/Helsinki"
    assert "Lden, median site" in fleet.inner_text("#figures")
    assert "Bird sounds" in fleet.locator("#hours .ytick").all_text_contents()
    assert fleet.locator("#map .point").count() > 100


def test_a_node_opens_from_the_table_the_list_and_the_map(fleet):
    fleet.click("#nodes th:first-child button")
    assert fleet.locator("#nodes a").all_inner_texts() == ["bus-06", "pole-01", "pole-02"]
    fleet.click("#nodes a")
    fleet.wait_for_selector("body[data-shown='1']")
    assert "along the route" in fleet.inner_text("#figures") and fleet.is_hidden("#nodes")
    fleet.select_option("#view", "0")
    fleet.wait_for_selector("body[data-shown='0']")
    # Plotly clicks what it has last hovered over, and looks only every 50 ms.
    fleet.locator("#map .point").last.hover(force=True)
    fleet.wait_for_selector("#map .hovertext:has-text('pole-02')")
    fleet.mouse.down()
    fleet.mouse.up()
    fleet.wait_for_selector("body[data-shown='3']")


def test_the_charts_over_time_zoom_together(fleet):
    span = "id => String(document.querySelector(`#${id} .content`).layout.xaxis.range)"
    whole, box = fleet.evaluate(span, "tags"), fleet.locator("#levels .nsewdrag").bounding_box()
    fleet.mouse.move(box["x"] + 200, box["y"] + 50)
    fleet.mouse.down()
    fleet.mouse.move(box["x"] + 500, box["y"] + 50, steps=3)
    fleet.mouse.up()
    assert fleet.evaluate(span, "coverage") == fleet.evaluate(span, "levels") != whole
    fleet.locator("#tags .modebar-btn[data-title='Reset axes']").click(force=True)
    assert fleet.evaluate(span, "levels") == whole


def test_names_and_labels_stay_text(open_report):
    place = Position(lat=60, lon=25, source="fixed")
    records = [
        sample_record(at, {MARKUP: 0.9}, 50 + at, node=node, model=MARKUP, position=place).model_dump_json()
        for node in (MARKUP, "other")
        for at in range(12)
    ]
    page = open_report(records, "--title", MARKUP)
    assert page.title() == page.inner_text("h1") == MARKUP
    for where in (
        "#tags .ytick",
        "#sources .ytick",
        "#coverage .ytick",
        "#map .textpoint",
        "#nodes a",
        "option",
    ):
        assert MARKUP in page.locator(where).all_text_contents(), where
    assert page.locator("img, b, a[href=x]").count() == 0


def test_one_uncalibrated_window_without_a_time_still_makes_a_page(open_report):
    page = open_report([sample_record(level=-41.2, unit="dBFS", first=None).model_dump_json()])
    assert charts(page) == ["levels"]
    assert "-41.2" in page.inner_text("#figures") and "dB SPL" not in page.inner_text("body")
    assert "Not calibrated" in page.inner_text("#warnings")
