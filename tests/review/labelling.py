"""The review page, used as a labeller uses it."""

from tests.hub.support import PASSWORD
from tests.support.browser import shown


def sign_in(page, url, path, name="ada"):
    page.goto(url + path)
    page.fill("[name=name]", name)
    page.fill("[name=password]", PASSWORD)
    page.keyboard.press("Enter")
    page.wait_for_url(lambda now: "/login" not in now)
    shown(page)


def press(page, *keys):
    """Gives the number of the clip that is shown afterwards."""
    for key in keys:
        page.keyboard.press(key)
    page.wait_for_selector("body[data-pending='0']")
    return int(page.get_attribute("body", "data-clip") or 0) or None


def ticked(page):
    return page.locator("#ticks button:not([aria-pressed=false]) span").all_inner_texts()
