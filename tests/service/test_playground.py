"""The playground in Chromium, and the trace that it shows."""

import json
import os
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from shotpick import Example, Selector
from support.pictures import picture
from support.programs import program
from support.rows import ids, topic_rows
from support.servers import ADMIN, WRITABLE, Server

SCRIPT = "dog cat <script>window.ran = 1</script><img src=x onerror='window.ran = 1'>" + "w" * 90


@pytest.fixture(scope="module")
def server(trained_bundle, tmp_path_factory):
    state = ["--state-dir", tmp_path_factory.mktemp("state")]
    with Server(trained_bundle, *state, env={**WRITABLE, "SHOTPICK_API_KEY": "read"}) as server:
        example = {"input": SCRIPT, "output": "<b>animal</b>", "metadata": {"odd": True}}
        server.http.post("/selectors/learned/examples", json={"examples": [example]}, headers=ADMIN)
        yield server


@pytest.fixture
def page(server):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium", "chromium"))
        page, fetched, errors = browser.new_page(viewport={"width": 340, "height": 700}), [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(server.url)
        expect(page.get_by_label("API key")).to_be_focused()
        yield page
        assert all(url.startswith(server.url) for url in fetched)
        assert not errors


def ask(page, query):
    """By keyboard alone. The page is refused at first, and has moved the focus to the key."""
    expect(page.get_by_role("alert")).to_have_text("This server needs an API key.")
    page.keyboard.type("read\n")
    expect(page.get_by_label("Query")).to_be_focused()
    page.keyboard.insert_text(query)
    page.keyboard.press("Enter")
    expect(page.locator("#result")).to_be_visible()


def test_picks_prompt_and_a_curl_line_that_works(page):
    ask(page, "dog cat, isn't it $HOME")
    expect(page.locator("#policy li")).to_contain_text(["Step 1", "No further example"])
    expect(page.locator("#policy [role=status]")).to_contain_text("the policy stopped")
    expect(page.locator("#knn li")).to_have_count(8)
    environment = {"PATH": os.environ["PATH"], "SHOTPICK_API_KEY": "read"}
    curled = subprocess.check_output(page.text_content("#curl"), shell=True, env=environment)
    assert json.loads(curled)["prompt"] == page.text_content("#prompt")


def test_markup_stays_text_and_fits_a_narrow_screen(page):
    ask(page, SCRIPT)
    page.get_by_label("Filter").fill('{"odd": true}')
    page.keyboard.press("Enter")
    expect(page.locator("#knn li")).to_have_count(1)
    for place in ("#policy", "#knn", "#prompt"):
        expect(page.locator(place)).to_contain_text(SCRIPT)
    assert page.locator("main :is(script, li img, b)").count() == 0
    assert page.evaluate("window.ran") is None
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    page.get_by_label("Filter").fill('{"odd": {}}')
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Filter")


def test_an_image_query(image_bundle, tmp_path):
    picture("green", 99).save(tmp_path / "it's.jpg")
    with Server(image_bundle) as server, sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=program("chromium", "chromium")
        ).new_page()
        page.goto(server.url)
        page.get_by_label("Image").set_input_files(tmp_path / "it's.jpg")
        page.get_by_label("Query").fill("Which?")
        page.get_by_role("button", name="Select").click()
        expect(page.locator("#policy .output")).to_have_text(["green"])
        for image in (page.locator("#asked"), page.locator("#policy img").first):
            expect(image).to_have_js_property("naturalWidth", 48)
        curled = subprocess.check_output(page.text_content("#curl"), shell=True, cwd=tmp_path)
        assert json.loads(curled)["prompt"] == page.text_content("#prompt")


def test_explain_traces_the_picks_and_adds_what_knn_would_pick(trained_bundle, knn_bundle):
    edits = {"add": [Example(id="new", input="dog cat red", output="x")], "remove": ["s0-0003"]}
    selector, knn = (Selector.load(path).edited(**edits) for path in (trained_bundle, knn_bundle))
    for query in ["dog cat red", *(row.input for row in topic_rows(10))]:
        selection = selector.select(query, min_shots=2, explain=True)
        *picks, end = selection.explanation.steps
        assert [step.id for step in reversed(picks)] == ids(selection)
        assert (end.id, end.demo_tokens) == (None, selection.demo_tokens)
        assert picks[0].stop_probability < 0.5 < end.stop_probability
        assert selection.explanation.knn.prompt == knn.select(query, max_shots=8).prompt
        assert selection.prompt == selector.select(query, min_shots=2).prompt
