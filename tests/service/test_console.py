"""Each job of the console, in Chromium, at a phone's width."""

import json
import re
import signal

import pytest
from playwright.sync_api import expect

from shotpick import Client, Example, Template
from shotpick.bundle import read_manifest
from shotpick_service.web.keys import make_key
from shotpick_training import evaluate
from shotpick_training.evaluation.page import write_report
from support.browsing import MARKUP, press
from support.pictures import picture
from support.planted import PlantedLLM
from support.rows import topic_rows
from support.servers import ADMIN_KEY, Server, client_of, wait_for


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
    expect(page.locator("#found")).to_have_text("62 examples; showing 1 to 24")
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
    page.get_by_label("Output").fill(" \n")
    press(page, "Save")
    expect(page.locator("#edit-error")).to_contain_text("The output is empty")
    page.get_by_label("Output").fill("42")
    press(page, "Save")
    page.get_by_label("Write key").fill(ADMIN_KEY)
    press(page, "Save")
    expect(page.locator("#examples .output")).to_have_text("42")
    assert client.get("odd").output == "42"
    press(page.locator("#examples"), "Remove")
    expect(page.locator("#found")).to_have_text("0 examples")
    press(page, "New example")
    expect(page.locator("dialog")).to_be_visible()
    page.keyboard.type("dog onerror")
    page.keyboard.press("Tab")
    page.keyboard.type("animal\n")
    press(page, "Save")
    expect(page.locator("#examples .output")).to_have_text("animal")
    assert client.select("dog onerror").demonstrations[-1].output == "animal"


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
    client.update("odd", input="dog cat")
    press(page, "Run the audit")
    press(page.locator("#audit li", has_text="odd ·"), "Change to animal")
    expect(page.locator("#notice")).to_have_text("Saved “dog cat”.")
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


def test_what_was_not_touched_stays_exactly(visit, operate):
    fields = {"text": "a\r\nb", "order": 1234567890123456818, "2": 1, "extra": [20.0]}
    odd = {"id": "odd", "input": fields, "output": {"sum": 20.0}, "metadata": {"n": 2**63 + 1}}
    client = client_of(http := operate([{"input": {"text": "first", "order": 1}, "output": 1}]))
    client.add([odd])
    page = visit(f"{http.base_url}/#pool", ADMIN_KEY)
    expect(page.locator("#examples")).to_contain_text("order: 1234567890123456818")
    for label, typed in [("Metadata", '{"n": 9223372036854775809, "m": 1.0}'), ("text", "a\nc")]:
        press(page.locator("#examples li", has_text="odd"), "Edit")
        page.locator("dialog").get_by_label(label).first.fill(typed)
        press(page, "Save")
        expect(page.locator("dialog")).to_be_hidden()
        expect(page.locator("#notice")).to_contain_text("Saved “2: 1, text: a")
    odd |= {"input": fields | {"text": "a\r\nc"}, "metadata": {"n": 2**63 + 1, "m": 1.0}}
    assert client.get("odd").model_dump_json() == Example(**odd).model_dump_json()
    page.get_by_role("link", name="Try").click()
    page.locator("#query").get_by_label("text").fill("a")
    page.locator("#query").get_by_label("order").fill("1")
    press(page, "Select")
    expect(page.locator("#knn")).to_contain_text('{"sum":20.0}')


def test_a_card_saves_where_it_came_from_and_the_namespace_is_named(visit, operate):
    http = operate()
    client_of(http, "acme").add([{"id": "own", "input": "violin", "output": "music"}])
    page = visit(f"{http.base_url}/#pool", make_key(ADMIN_KEY, "acme"))
    page.reload()
    expect(page.locator("#who")).to_have_text("A key that reads, in the namespace acme.")
    expect(page.locator("#found")).to_have_text("1 example of acme's own")
    page.get_by_label("API key").fill(ADMIN_KEY)
    press(page, "Edit")
    page.get_by_label("Output").fill("noise")
    press(page, "Save")
    expect(page.locator("#notice")).to_have_text("Saved “violin”.")
    assert (client_of(http, "acme").get("own").output, len(client_of(http).examples())) == (
        "noise",
        12,
    )
    press(page, "Apply")
    expect(page.locator("#known")).to_have_text("Namespaces: acme.")


@pytest.mark.parametrize("title", ["Accept", "Dismiss"])
def test_a_double_click_is_one_decision_and_can_be_undone(visit, operate, title):
    client = client_of(http := operate([{"id": "a", "input": "dog", "output": "wrong"}]))
    for query in ("dog", "cat"):
        client.feedback(client.select(query).selection_id, 0, correction="pet")
    page = visit(f"{http.base_url}/#review", ADMIN_KEY)
    expect(page.locator("#proposals li").first).to_contain_text("the answer wrong")
    page.get_by_role("button", name=title).first.dblclick(delay=150)
    expect(page.locator("#undo")).to_have_text("Undo")
    assert (len(client.proposals()), client.get("a").output) == (
        1,
        "pet" if title == "Accept" else "wrong",
    )
    press(page, "Undo")
    expect(page.locator("#proposals li")).to_have_count(2)
    assert client.get("a").output == "wrong"
    press(page, "Edit")
    page.get_by_label("Output").fill("animal")
    press(page, "Save and accept")
    expect(page.locator("#proposals li")).to_have_count(1)
    assert client.get("a").output == "animal"


def test_the_audit_notices_a_change_pages_and_remembers_what_is_fine(visit, operate):
    twins = [
        {"id": f"t{n:02}", "input": "violin", "output": row.output}
        for n, row in enumerate(topic_rows(24))
    ]
    client = client_of(
        http := operate(
            [*topic_rows(80), {"id": "odd", "input": "dog cat", "output": "city"}, *twins]
        )
    )
    page = visit(f"{http.base_url}/#review", ADMIN_KEY)
    press(page, "Run the audit")
    expect(page.locator("#audit li")).to_have_count(20)
    press(page, "Show more")
    expect(page.locator("#audit li")).to_have_count(25)
    client.update("odd", input="redacted")
    press(page.locator("#audit li", has_text="odd ·"), "Change to animal")
    expect(page.get_by_role("alert")).to_contain_text("“dog cat” has changed or gone")
    assert (client.get("odd").input, client.get("odd").output) == ("redacted", "city")
    press(page.locator("#audit li", has_text="t03 ·"), "This is fine")
    expect(page.locator("#notice")).to_contain_text("will leave out “violin”")
    listed = {found["example"]["id"] for found in client_of(operate()).audit()}
    assert {"t03", "t04"} & listed == {"t04"}


def test_a_call_s_type_is_chosen_and_checked_and_earlier_calls_show(
    visit, operate, make_bundle, tmp_path
):
    made = {"id": "1", "type": "function", "function": {"name": "find", "arguments": '{"n": 7}'}}
    steps = [
        {"role": "assistant", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "1", "content": "ok"},
    ]
    row = {"id": "a", "input": "dog", "steps": steps, "output": {"name": "find", "arguments": {}}}
    make_bundle([row], tmp_path / "topics", template=Template(tools=({"name": "find"},)))
    page = visit(f"{(http := operate()).base_url}/#pool", ADMIN_KEY)
    expect(page.locator("#examples")).to_contain_text('assistant: find({"n": 7})')
    press(page, "Edit")
    for typed, problem in [('{"name": "find"', "not valid JSON"), ("[1]", "must look like")]:
        page.get_by_label("Output").fill(typed)
        press(page, "Save")
        expect(page.locator("#edit-error")).to_contain_text(problem)
    page.get_by_label("Output").fill("Which dog?")
    page.get_by_label("Its type").select_option("text")
    press(page, "Save")
    expect(page.locator("#examples .output")).to_have_text("Which dog?")
    assert client_of(http).get("a").steps == steps


def test_versions_have_dates_a_verdict_and_a_way_back(visit, operate, make_bundle, tmp_path):
    old = read_manifest(make_bundle(topic_rows(11), tmp_path / "topics")).version
    client = client_of(http := operate(topic_rows(12)))
    new = client.describe()["version"]
    client.set_traffic({old: 1, new: 1}, guard=False)
    page = visit(f"{http.base_url}/#versions", ADMIN_KEY)
    card = page.locator("#arms li", has_text=f"Percent for {old}")
    expect(card).to_contain_text(re.compile(rf"Built .*\d{{4}}.*Too early to tell it from {new}"))
    for selection in client.select_many(["dog"] * 110):
        client.feedback(selection.selection_id, selection.version == old)
    press(page, "Set traffic")
    expect(card).to_contain_text(f"Better than {new}.")
    press(card, "Make default")
    expect(card).to_contain_text("the default, until you choose another")
    assert client.select("dog").version == old


def test_a_wrong_key_and_a_gateway_s_error_are_told(visit, operate):
    page = visit(f"{operate().base_url}/#pool")
    page.get_by_label("API key").fill("wrong")
    press(page, "Apply")
    expect(page.get_by_role("alert")).to_have_text("That API key is wrong.")
    page.route(
        "**/access", lambda route: route.fulfill(status=503, json={"message": "no upstream"})
    )
    press(page, "Apply")
    expect(page.get_by_role("alert")).to_have_text("The server answered with status 503.")


def test_every_screen_works_from_the_demo_s_link(visit, make_bundle):
    with Server("--out", make_bundle(topic_rows(12)), subcommand="demo") as server:
        page = visit(wait_for(lambda: re.search(r"http\S+#key=\S+", server.log))[0])
        expect(page.locator("#who")).to_contain_text("The admin key")
        assert "key=" not in page.url
        page.get_by_role("link", name="Pool").click()
        press(page, "Remove")
        expect(page.locator("#found")).to_have_text("11 examples")
        page.get_by_role("link", name="Review").click()
        expect(page.locator("#proposals")).to_contain_text("0 examples that feedback suggests")
        page.get_by_role("link", name="Versions").click()
        expect(page.locator("#arms")).to_contain_text("Score: no feedback")
        press(page, "Set traffic")
        expect(page.locator("#split")).to_have_text("Traffic is split.")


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
        expect(page.get_by_role("alert")).to_contain_text("topics is no longer served")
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
