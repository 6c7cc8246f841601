"""Chromium, watched for errors and for any request that leaves the page's own origin."""

import contextlib
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
DESKTOP = {"viewport": {"width": 1300, "height": 900}}
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
MARKUP = '</script><img src=x onerror="document.title=1"><a href="x">&amp; <b>%{y}'


@contextlib.contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@contextlib.contextmanager
def watched_page(browser, origin="file:", device=DESKTOP):
    # The viewer's zone is far from the nodes', and must change nothing.
    page = browser.new_page(offline=origin == "file:", timezone_id="America/Los_Angeles", **device)
    page.set_default_timeout(120_000)
    complaints = []
    page.on("pageerror", lambda error: complaints.append(error.stack))
    page.on("console", lambda said: "status of 4" in said.text or complaints.append(said.text))
    page.on(
        "request", lambda sent: sent.url.startswith((origin, "data:", "blob:")) or complaints.append(sent.url)
    )
    yield page
    page.close()
    assert complaints == []


def shown(page, text=""):
    """Waits until the page has drawn an address that holds `text`."""
    drawn = "text => document.body.dataset.shown === (location.hash || location.search)"
    page.wait_for_function(f"{drawn} && location.href.includes(text)", arg=text)
    return page


def visit(page, url):
    page.goto(url)
    return shown(page)


def figures(page):
    """The tiles, as {name: value}."""
    pairs = "all => all.map(tile => [tile.firstChild.textContent, tile.children[1].firstChild.textContent])"
    return dict(page.eval_on_selector_all("#figures > div", pairs))


def plotted(page, card, what="data"):
    return page.evaluate(f"document.querySelector('#{card} .chart').{what}")


def drag(page, card, start, end):
    """Across a chart, between two shares of its width."""
    area = page.locator(f"#{card} .nsewdrag")
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    page.mouse.move(box["x"] + start * box["width"], box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + 20, steps=3)
    page.mouse.up()


def assert_fits_a_phone(page):
    """Nothing is wider than the screen or cut off, and no buttons lie on a chart."""
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert (
        page.evaluate("""() => [...document.querySelectorAll("td, .chart, input, select, button")]
        .filter(each => each.getBoundingClientRect().right > 390).map(each => each.outerHTML)""")
        == []
    )
    assert page.evaluate("""() => [...document.querySelectorAll(".card:has(.chart)")].every(card =>
        card.querySelector(".tools").getBoundingClientRect().bottom
            <= card.querySelector(".chart").getBoundingClientRect().top)""")


def printed(page):
    """The text of each sheet, which must be A4."""
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext (poppler-utils)")
    pdf = page.pdf(prefer_css_page_size=True)
    assert re.search(rb"MediaBox \[0 0 59[45][\d.]* 84[12]", pdf)
    text = subprocess.run(
        ["pdftotext", "-layout", "-", "-"], input=pdf, capture_output=True, check=True
    ).stdout
    return text.decode().split("\f")[:-1]
