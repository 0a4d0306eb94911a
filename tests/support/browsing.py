"""Chromium, at a phone's width."""

import pytest
from playwright.sync_api import expect, sync_playwright

from support.programs import program

expect.set_options(timeout=10_000)
MARKUP = "<img src=x onerror='window.ran = 1'>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium", "chromium"))


@pytest.fixture
def visit(browser):
    """Opens a page. It must raise no error, fetch nothing from outside, and not scroll sideways."""
    context = browser.new_context(
        viewport={"width": 360, "height": 700}, permissions=["clipboard-read", "clipboard-write"]
    )
    page, fetched, errors = context.new_page(), [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: dialog.accept())

    def visited(url, key=None):
        if key:
            start, _, screen = url.partition("#")
            page.goto(f"{start}#key={key}")
            expect(page.locator("#who")).not_to_be_empty()
            url = f"{start}#{screen}"
        page.goto(url)
        return page

    yield visited
    assert not errors
    assert all(url.startswith(("http://127.0.0.1", "file:", "data:")) for url in fetched)
    assert page.evaluate("[window.ran, document.documentElement.scrollWidth]") == [None, 360]
    context.close()


def press(place, name):
    """By keyboard."""
    place.get_by_role("button", name=name, exact=True).first.press("Enter")
