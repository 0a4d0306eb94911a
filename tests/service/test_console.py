"""Each job of the console, in Chromium, at a phone's width."""

import json
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from shotpick import Client, Example
from shotpick_training import evaluate
from shotpick_training.evaluation.page import write_report
from support.pictures import picture
from support.planted import PlantedLLM
from support.programs import program
from support.rows import topic_rows
from support.servers import ADMIN_KEY, Server

expect.set_options(timeout=30_000)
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
        page.goto(url)
        if key:
            page.get_by_label("API key").fill(key)
        return page

    yield visited
    assert not errors
    assert all(url.startswith(("http://127.0.0.1", "file:", "data:")) for url in fetched)
    assert page.evaluate("[window.ran, document.documentElement.scrollWidth]") == [None, 360]
    context.close()


@pytest.fixture
def served(make_bundle, serve_here, tmp_path):
    rows = [
        row.model_copy(update={"metadata": {"lang": "de" if n < 5 else "en"}})
        for n, row in enumerate(topic_rows(60))
    ]
    rows.append(Example(id="odd", input=f"dog cat {MARKUP}", output="city"))
    rows.append(Example(id="quiz", input="violin", output="yes", choices=["yes", "no"]))
    bundles = {"a": make_bundle(rows), "b": make_bundle(topic_rows(9))}
    http = serve_here(bundles=bundles, state_dir=tmp_path, record=True, admin_key=ADMIN_KEY)
    return str(http.base_url), Client(str(http.base_url), selector="a", api_key=ADMIN_KEY)


def press(place, name):
    """By keyboard."""
    place.get_by_role("button", name=name, exact=True).first.press("Enter")


def test_filters_are_offered_and_the_query_is_kept(visit, served):
    url, client = served
    page = visit(url)
    expect(page.get_by_label("Filter")).to_have_attribute("placeholder", '{"lang":"de"}')
    expect(page.locator("#filters option")).to_have_count(2)
    page.get_by_label("Query").fill("violin")
    press(page, "Select")
    expect(page.locator("#knn")).to_contain_text("Choices: yes | no")
    expect(page.locator("#knn")).to_contain_text("lang: en")
    page.get_by_label("Selector").select_option("b")
    expect(page.locator("#about")).to_contain_text("9 examples")
    page.get_by_role("link", name="API").click()
    expect(page.get_by_text("/feedback", exact=True)).to_be_visible()
    page.goto(url)
    expect(page.get_by_label("Query")).to_have_value("violin")
    expect(page.locator("#about")).to_contain_text("9 examples")
    assert client.outcomes() == {}


def test_a_conversation(visit, served):
    page = visit(served[0])
    page.get_by_label("Query").fill("paris rome")
    press(page, "Follow up")
    page.keyboard.type("and then?\n")
    expect(page.locator("#policy .output").first).to_have_text("city")
    expect(page.locator("#curl")).to_contain_text(
        '"messages":[{"role":"user","content":"paris rome"}'
    )


def test_search_filter_and_edit_the_pool(visit, served):
    url, client = served
    page = visit(f"{url}/#pool")
    press(page, "Next")
    expect(page.locator("#found")).to_have_text("62 examples; showing 25 to 48")
    page.get_by_label("With metadata").fill('{"lang": "de"}')
    press(page, "Find")
    expect(page.locator("#found")).to_have_text("5 examples")
    page.get_by_label("With metadata").fill("")
    page.get_by_label("Search").fill("ONERROR dog")
    press(page, "Find")
    expect(page.locator("#examples li")).to_have_count(1)
    press(page, "Edit")
    page.get_by_label("Output").fill("42")
    press(page, "Save")
    page.get_by_label("Write key").fill(ADMIN_KEY)
    press(page, "Save")
    expect(page.locator("#examples .output")).to_have_text("42")
    assert client.get("odd").output == "42"
    press(page.locator("#examples"), "Remove")
    expect(page.locator("#found")).to_have_text("0 examples")
    press(page, "New example")
    page.keyboard.type("dog onerror")
    page.keyboard.press("Tab")
    page.keyboard.type("animal")
    press(page, "Save")
    expect(page.locator("#examples .output")).to_have_text("animal")


def test_review_proposals_and_the_audit(visit, served):
    url, client = served
    for correction in ("music", MARKUP):
        client.feedback(client.select("trumpet").selection_id, 0, correction=correction)
    page = visit(f"{url}/#review", ADMIN_KEY)
    expect(page.locator("#proposals li").first).to_contain_text(
        "another proposal has another answer"
    )
    press(page, "Accept")
    expect(page.locator("#proposals li").first).to_contain_text("accepting it replaces")
    press(page, "Dismiss")
    expect(page.locator("#proposals li")).to_have_count(0)
    assert client.select("trumpet").demonstrations[-1].output == "music"
    press(page, "Run the audit")
    press(page.locator("#audit li", has_text="onerror"), "Change to animal")
    expect(page.locator("#notice")).to_have_text("Saved odd.")
    assert client.get("odd").output == "animal"


def test_scores_and_traffic(visit, served):
    url, client = served
    selection = client.select("dog cat")
    client.feedback(selection.selection_id, 0.75)
    page = visit(f"{url}/#versions", ADMIN_KEY)
    expect(page.locator("#arms li").first).to_contain_text("Score: 0.750")
    page.get_by_label("Percent for knn").fill("10")
    press(page, "Set traffic")
    expect(page.get_by_role("alert")).to_contain_text("add up to 110")
    page.get_by_label(f"Percent for {selection.version}").fill("90")
    press(page, "Set traffic")
    expect(page.locator("#split")).to_have_text("Traffic is split.")
    assert client.traffic()["weights"] == {selection.version: 0.9, "knn": 0.1}
    press(page, "End the split")
    expect(page.locator("#split")).to_contain_text("There is no split")
    page.get_by_role("link", name="Terms").press("Enter")
    expect(page.get_by_role("term").last).to_have_text("Guard")


def test_a_server_that_hangs_stops_and_restarts(visit, knn_bundle):
    with Server(knn_bundle) as server:
        page = visit(server.url)
        page.get_by_label("Query").fill("dog cat")
        press(page, "Select")
        expect(page.locator("#result")).to_be_visible()
        page.evaluate(
            "const t = AbortSignal.timeout.bind(AbortSignal); AbortSignal.timeout = () => t(3e3); 0"
        )
        server.process.send_signal(signal.SIGSTOP)
        press(page, "Select")
        expect(page.locator("main")).to_have_attribute("aria-busy", "true")
        expect(page.get_by_role("alert")).to_contain_text("did not answer")
        expect(page.locator("#result")).to_be_hidden()
    press(page, "Select")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    with Server(f"other={knn_bundle}", "--port", server.url.rpartition(":")[2]):
        press(page, "Select")
        expect(page.locator("#result")).to_be_visible()
        expect(page.locator("#about")).to_contain_text("other:")


def test_an_image_prompt_is_copied_whole(visit, image_bundle, serve_here, tmp_path):
    picture("green", 99).save(tmp_path / "a.png")
    page = visit(str(serve_here(bundles={"a": image_bundle}).base_url))
    page.get_by_label("Image").set_input_files(tmp_path / "a.png")
    page.get_by_label("Query").fill("Which?")
    page.get_by_label("Format").select_option("messages")
    press(page, "Select")
    press(page, "Copy the prompt")
    expect(page.locator("#copy-prompt")).to_have_text("Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert json.loads(copied)[-1]["role"] == "user"
    assert "…" in page.text_content("#prompt")
    assert "…" not in copied


def test_a_report_with_long_inputs(visit, knn_bundle, tmp_path):
    def never(shown, query):
        return False

    rows = [
        row.model_copy(update={"input": f"{row.input} {'long ' * 120}"}) for row in topic_rows(3, 4)
    ]
    write_report(report := evaluate(knn_bundle, rows, llm=PlantedLLM(never)), tmp_path / "report")
    page = visit((tmp_path / "report/report.html").as_uri())
    expect(page.get_by_role("heading", name="Both wrong: 3")).to_be_visible()
    assert len(report.both_wrong) == 3
    assert page.locator("td[data-name='right answer']").first.bounding_box()["width"] > 250
