"""The page in a real browser, with no network."""

import pytest

from benchmarks.report import simulate
from tests.support.browser import (
    MARKUP,
    PHONE,
    assert_fits_a_phone,
    chromium,
    drag,
    figures,
    plotted,
    printed,
    shown,
    visit,
    watched_page,
)
from tests.support.processes import edge
from tests.support.reports import at, embedded, json_lines
from tests.support.sample_records import sample_record

pytestmark = pytest.mark.slow
NIGHT = ["2026-05-04T23:00", "2026-05-05T07:00"]


def report(folder, records, *flags, name="report.html"):
    edge("report", "-", *flags, "-o", name, input=json_lines(records), cwd=folder, check=True)
    return folder / name


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def tab(browser):
    """One for all tests, since a new window takes four times the processor time of a visit."""
    with watched_page(browser) as opened:
        yield opened


@pytest.fixture
def page(tab):
    tab.goto("about:blank")
    return tab


@pytest.fixture(scope="module")
def records():
    return [record for node in (0, 1, 5) for record in simulate(node, 2)]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, records):
    return report(tmp_path_factory.mktemp("fleet"), records, "--timezone", "Europe/Helsinki").as_uri()


def charts(page):
    return page.eval_on_selector_all("section:has(.main-svg)", "all => all.map(section => section.id)")


def test_a_fleet_gets_every_chart_in_local_time_and_a_node_opens_from_table_list_and_map(page, fleet):
    visit(page, fleet)
    assert charts(page) == [
        "levels",
        "tags",
        "energy",
        "map",
        "sources",
        "profile",
        "hours",
        "daily",
        "coverage",
    ]
    assert page.inner_text("#when") == "Mon 4 May 2026 00:00 to Wed 6 May 2026 00:00 · Europe/Helsinki"
    assert "Lden, median site" in figures(page)
    assert "Bird sounds" in page.locator("#hours .ytick").all_text_contents()
    assert page.locator("#map .point").count() > 100
    assert page.locator("#nodes a").all_inner_texts() == ["bus-06", "pole-01", "pole-02"]
    page.click("#nodes a")
    assert "along the route" in shown(page, "node=bus-06").inner_text("#figures") and page.is_hidden("#nodes")
    page.select_option("#view", "0")
    page.wait_for_selector("body[data-shown] #nodes")
    # Plotly clicks what it has last hovered over, and looks only every 50 ms.
    page.locator("#map .point").last.hover(force=True)
    page.wait_for_selector("#map .hovertext:has-text('pole-0')")
    page.mouse.down()
    page.mouse.up()
    shown(page, "node=pole-0")


def test_a_zoom_to_one_night_gives_what_the_sql_gives_for_that_night(page, fleet, records, tmp_path):
    flags = ["--timezone", "Europe/Helsinki", "--from", NIGHT[0], "--to", NIGHT[1]]
    night = report(tmp_path, records, *flags)
    for node in ("", "node=pole-02&"):
        visit(page, f"{night.as_uri()}#{node}")
        right = figures(page), page.locator("#loudest tr").all_inner_texts()[:3], plotted(page, "energy")[0]
        visit(page, f"{fleet}#{node}from={NIGHT[0]}&to={NIGHT[1]}")
        assert (figures(page), page.locator("#loudest tr").all_inner_texts()[:3]) == right[:2]
        assert plotted(page, "energy")[0]["x"][:5] == pytest.approx(right[2]["x"][:5], abs=0.5)
    assert figures(page)["Lnight"] == str(embedded(night)["views"][-1]["figures"]["Lnight"])
    assert "Steps of 1 min" in page.inner_text("#levels")


def test_dragging_zooms_every_chart_and_a_saved_one_names_its_node_period_and_zone(page, fleet):
    visit(page, f"{fleet}#node=pole-01")
    whole = plotted(page, "tags", "layout.xaxis.range")
    drag(page, "levels", 0.2, 0.4)
    shown(page, "from=")
    assert (
        plotted(page, "tags", "layout.xaxis.range") == plotted(page, "levels", "layout.xaxis.range") != whole
    )
    with page.expect_download() as saving:
        page.click("#levels button:text('Save')")
    assert saving.value.path().read_bytes().startswith(b"\x89PNG")
    assert (
        plotted(page, "levels", "saved.layout.title.subtitle.text") == f"pole-01 · {page.inner_text('#when')}"
    )
    page.click("text=Whole period")
    page.wait_for_selector("body[data-shown='#node=pole-01']")
    assert plotted(page, "levels", "layout.xaxis.range") == whole


def test_a_link_keeps_its_node_and_period_when_a_node_is_added(page, tmp_path):
    records = [sample_record(n, node=node) for node in ("pole-1", "pole-10", "pole-2") for n in range(30)]
    visit(page, report(tmp_path, records[30:]).as_uri())
    page.click("#nodes a:text('pole-10')")
    drag(shown(page, "node="), "levels", 0.2, 0.6)
    link, heading = shown(page, "from=").url.partition("#")[2], page.inner_text(".heading")
    visit(page, f"{report(tmp_path, records, name='more.html').as_uri()}#{link}")
    assert page.inner_text(".heading") == heading and "pole-10" in heading
    assert page.locator("#view option").all_inner_texts()[1:] == ["pole-1", "pole-2", "pole-10"]


def test_a_short_last_window_is_drawn_where_it_begins_and_its_tooltip_gives_its_span(page, tmp_path):
    records = [
        sample_record(n, level=50 + n, first=None, duration_s=min(10, 24.7 - 10 * n)) for n in range(3)
    ]
    lines = plotted(visit(page, report(tmp_path, records).as_uri()), "levels")
    assert lines[2]["x"] == [0, 10, 10, 20, 20, 24.7] and "20 s to 24.7 s" in lines[-1]["hovertext"][2]


def test_a_levels_colour_is_that_of_its_5_db_band_on_every_map(page, tmp_path):
    levels = [60.1, 61.5, 64.9, 65.0]
    records = [sample_record(n, level=levels[n % 4], position=at(200 * n)) for n in range(8)]
    *_, route, _ = plotted(visit(page, report(tmp_path, records).as_uri()), "map")
    assert route["marker"]["color"] == ["#ec8b45"] * 6 + ["#d6503c"] * 2


def test_print_on_a4_has_the_whole_time_axis(page, fleet):
    first, *_ = printed(visit(page, fleet))
    assert "Wed 6 May" in first.partition("Sound level")[2].partition("What was heard")[0]


def test_the_fullest_sheet_is_still_one_page(page, tmp_path):
    labels = ["Shout or scream", "Road traffic", "Bird sounds", "Construction", "Ventilation", "Motorcycle"]
    records = [
        sample_record(
            n,
            dict.fromkeys(labels[n % 3 :][:4], 0.9),
            -50 + n % 17,
            unit="dBFS",
            position=at(500 * (n // 500)),
            flags={1: ["dead"], 2: ["clipped"]}.get(n, []),
            clock="unsynced" if n == 3 else "ntp",
        )
        for n in range(1000)
        if n % 100 < 90
    ]
    visit(page, report(tmp_path, [*records, records[0]]).as_uri())
    (sheet,) = printed(page)
    for text in ("Not calibrated", "Loudest moments", "Motorcycle", "was moved", "Outages", "approved meter"):
        assert text in sheet


def test_on_a_phone_it_fits_and_a_swipe_on_a_chart_scrolls(browser, fleet):
    with watched_page(browser, device=PHONE) as page:
        assert_fits_a_phone(visit(page, fleet))
        touch = page.context.new_cdp_session(page)
        for card in ("levels", "map"):
            page.evaluate(f"document.querySelector('#{card} .chart').scrollIntoView({{block: 'center'}})")
            before = page.evaluate("scrollY")
            for kind, y in [("Start", 450), ("Move", 420), ("Move", 360), ("Move", 300), ("End", None)]:
                points = [{"x": 200, "y": y}] if y else []
                touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
            page.wait_for_function("before => scrollY > before + 50", arg=before)


def test_names_and_labels_stay_text(page, tmp_path):
    records = [
        sample_record(n, {MARKUP: 0.9}, 50 + n, node=node, model=MARKUP, position=at(0))
        for node in (MARKUP, "other")
        for n in (*range(12), 30)
    ]
    visit(page, report(tmp_path, records, "--title", MARKUP).as_uri())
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


def test_one_uncalibrated_window_without_a_time_still_makes_a_page(page, tmp_path):
    visit(page, report(tmp_path, [sample_record(level=-41.2, unit="dBFS", first=None)]).as_uri())
    assert charts(page) == ["levels"]
    assert "-41.2" in page.inner_text("#figures") and "dB SPL" not in page.inner_text("body")
    assert "Not calibrated" in page.inner_text("#warnings")


def test_a_dead_node_is_named_on_the_page_and_has_a_page_of_its_own(page, tmp_path):
    records = [
        sample_record(n, node=node, flags=["dead"] * (node == "c")) for node in "abc" for n in range(9)
    ]
    visit(page, report(tmp_path, records).as_uri())
    assert page.inner_text("#subject") == "All 3 nodes" and "from c." in page.inner_text("#warnings")
    assert "12:00:00\tMon 4 May 12:01:30\t1 min 30 s\tc\tdead microphone" in page.inner_text(
        "#coverage tbody"
    )
    page.click("#nodes a:text('c')")
    assert "Nothing was measured" in shown(page, "node=c").inner_text("#warnings")
