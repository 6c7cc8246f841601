import os

import numpy as np
import pytest

from geoat_edge.audio.sound_files import read_clip
from geoat_edge.clips.sealing import ClipNote, compress
from geoat_edge.core.labels import BUILT_IN_LABELS
from geoat_hub.review import store
from tests.hub.support import Hub, feed, open_hub
from tests.review.labelling import press, sign_in, ticked
from tests.review.support import clip
from tests.support.browser import MARKUP, PHONE, assert_fits_a_phone, chromium, figures, visit, watched_page
from tests.support.shared import REPOSITORY

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    hub, server = open_hub(folder), Hub(folder, "--timezone=Europe/Helsinki")
    hub.users.save("ada", "correct horse", ("view", "admin", "listen"))
    street = compress(ClipNote(id="", why="random"), *read_clip(REPOSITORY / "examples/street.flac"))
    scores = dict.fromkeys(BUILT_IN_LABELS, 0.01) | {"Siren": 0.48}
    feed(hub, *(clip(hub, at, "alert", scores=scores, heard=street, about=MARKUP) for at in range(3)))
    feed(hub, clip(hub, 3, scores=scores, heard=street))
    chance = np.random.default_rng(0)
    for at in range(40):
        heard = {"Dog": at % 3 == 0, "Bus": at % 2 == 0, "Bell": at < 2}
        given = {
            "Dog": 0.3 * heard["Dog"] + 0.1 * chance.random(),
            "Bus": 0.6 * heard["Bus"] + 0.3 * chance.random(),
        }
        feed(hub, clip(hub, at, node=f"bus-{at % 4}", scores=scores | given))
        names = str([name for name in heard if heard[name]]).replace("'", '"')
        hub.database.write(
            "UPDATE clips SET labelled = 1, offered = 33, heard = ? WHERE number = ?", (names, at + 5)
        )
    with server, chromium() as browser:
        yield hub, server.url, browser


def look(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.wait_for_timeout(500)
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def test_clips_are_labelled_by_keyboard_and_each_step_can_be_undone(served):
    hub, url, browser = served

    def stored(number):
        (row,) = hub.database.rows("SELECT * FROM clips WHERE number = ?", (number,))
        return "deleted" if row["deleted"] else row["labelled"] and store.labels_of(row)

    with watched_page(browser, url) as page:
        sign_in(page, url, "/review?show=chosen")
        first = press(page)
        page.click("#spectrogram")
        page.wait_for_function("() => !byId('audio').paused")
        assert MARKUP in page.inner_text("#clip") and page.inner_text("[name=Siren] small") == "0.48"
        keys = page.locator("#ticks kbd").all_inner_texts()
        assert len(set(keys)) == 33 and all(keys)
        car, dog = (page.inner_text(f"[name={name}] kbd") for name in ("Car", "Dog"))
        press(page, car, dog, dog)
        look(page, "review")
        page.wait_for_function("() => review.ahead[0]")
        with page.expect_request("**/labels"):
            second = press(page, "Enter")
        assert second != first and stored(first) == (["Car", "Road traffic"], ["Dog"]) and ticked(page) == []

        assert press(page, "Backspace") == first and ticked(page) == ["Car", "Dog?"] and not stored(first)
        assert press(page, "/", *"Gulz", "Enter") == first and "Gulz" in ticked(page)
        press(page, "Backspace", "/", *"Gulls", "Enter", "/", *"sir", "Enter")
        assert ticked(page) == ["Car", "Dog?", "Gulls", "Siren"] and not page.locator("[name=Gulz]").count()
        page.click("[name=Dog]")
        assert press(page, "Enter") == second
        assert stored(first) == (["Car", "Siren", "Road traffic", "Gulls"], [])

        third = press(page, "Delete")
        assert stored(second) == "deleted"
        assert press(page, "Backspace") == second and not stored(second)
        assert press(page, "ArrowRight") == third
        assert press(page, dog, "?", "Enter") is None and len(stored(third)[1]) == 33
        assert "No clip is left" in page.inner_text("#clip") and page.is_hidden("#problem")


def test_a_random_clip_shows_no_guess_and_the_page_fits_a_phone(served):
    _, url, browser = served
    with watched_page(browser, url, PHONE) as page:
        sign_in(page, url, "/review?show=random")
        assert press(page) == 4 and not page.locator("#ticks small").count()
        page.wait_for_selector("#place .main-svg")
        look(page, "review-phone")
        assert_fits_a_phone(page)
        visit(page, f"{url}/accuracy")
        look(page, "accuracy-phone")
        assert_fits_a_phone(page)


def test_the_spectrogram_shows_a_tone_at_its_pitch(served):
    _, url, browser = served
    with watched_page(browser, url) as page:
        sign_in(page, url, "/review?show=labelled&node=bus-*")
        brightest = """() => {
            const { data } = document.querySelector("canvas").getContext("2d").getImageData(250, 0, 1, 200);
            const reds = [...data.filter((_, at) => at % 4 === 0)];
            return 1 - reds.indexOf(Math.max(...reds)) / 200 - heightOf(440);
        }"""
        assert abs(page.evaluate(brightest)) < 0.02


def test_accuracy_says_too_few_and_orders_the_suggested_threshold(served):
    hub, url, browser = served
    with watched_page(browser, url) as page:
        sign_in(page, url, "/accuracy?node=bus-*")
        look(page, "accuracy")
        assert figures(page)["Random clips labelled"] == "40"
        row = {name: page.inner_text(f"tr:has(td:text-is('{name}'))") for name in ("Bus", "Dog", "Bell")}
        assert row["Bus"].count("(20 of 20)") == 2 and row["Bell"].count("too few") == 2
        assert "0.20" in row["Dog"] and page.locator(".suggested").count() == 1
        page.click("#send")
        page.wait_for_selector("#sent:has-text('order 1')")
    (order,) = hub.database.rows("SELECT * FROM fleet_log")
    assert {"ada", "bus-*"} <= set(order) and "Dog" in order["text"] and "0.2" in order["text"]
