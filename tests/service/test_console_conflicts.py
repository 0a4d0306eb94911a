"""The console overwrites nothing that nobody saw, and says what happened."""

import pytest
from playwright.sync_api import expect

from shotpick import Selector
from shotpick.bundle import read_manifest
from support.browsing import press
from support.rows import topic_rows
from support.servers import ADMIN_KEY, client_of, wait_for


def add(page, text, output):
    press(page, "New example")
    page.locator("dialog").get_by_label("Input").fill(text)
    page.get_by_label("Output").fill(output)
    press(page, "Save")
    expect(page.locator("dialog")).to_be_hidden()


def inputs(client):
    return sorted(example.input for example in client.examples() if example.output == "music")


def test_a_derived_id_never_overwrites_an_edited_example(visit, operate, knn_bundle):
    client, first = client_of(http := operate()), {"input": "violin", "output": "music"}
    client.update(*client.add([first]), input="viola")
    page = visit(f"{http.base_url}/#pool", ADMIN_KEY)
    add(page, "violin", "music")
    expect(page.locator("#notice")).to_have_text("Added “violin” to the shared pool.")
    add(page, "violin", "music")
    expect(page.locator("#notice")).to_contain_text("The pool has “violin” already")
    assert inputs(client) == ["viola", "violin"]
    client.update(*client.add([first]), input="cello")
    client.accept(
        client.feedback(client.select("violin").selection_id, 0, correction="music")["proposal"]
    )
    assert inputs(client) == ["cello", "viola", "violin"]
    own = Selector.load(knn_bundle).edited(add=[first])
    own = own.edited(add=[{"id": [*own.pool][-1].id, "input": "viola", "output": "music"}])
    assert len(own.edited(add=[first]).pool) == 202


def test_a_new_example_goes_into_the_pool_that_its_dialog_names(visit, operate):
    http = operate([{"input": f"row {n}", "output": n + 0.5} for n in range(9)])
    page = visit(f"{http.base_url}/#pool", ADMIN_KEY)
    page.get_by_label("Namespace").fill("Acme Inc")
    press(page, "New example")
    expect(page.get_by_role("alert")).to_contain_text(
        "“Acme Inc” cannot name a namespace. Use letters"
    )
    expect(page.locator("dialog")).to_be_hidden()
    page.get_by_label("Namespace").fill("acme")
    page.get_by_role("button", name="New example").click()
    expect(page.locator("#editor-title")).to_have_text("A new example in the namespace acme")
    press(page, "Cancel")
    add(page, "first", "4.5")
    assert (
        [e.output for e in client_of(http, "acme").examples()],
        len(client_of(http).examples()),
    ) == ([4.5], 9)


def test_labels_are_listed_and_a_new_one_is_asked_about(visit, operate):
    page, asked = visit(f"{operate(topic_rows(40)).base_url}/#pool", ADMIN_KEY), []
    page.on("dialog", lambda dialog: asked.append(dialog.message))
    press(page, "New example")
    page.get_by_label("Or choose a label").select_option("fruit")
    expect(page.get_by_label("Output")).to_have_value("fruit")
    press(page, "Cancel")
    add(page, "kiwi", "Friut")
    assert asked == ["“Friut” is not one of the pool's labels. Add it as a new one?"]


def test_a_page_left_open_does_not_revive_what_the_guard_stopped(
    visit, operate, make_bundle, tmp_path
):
    old = read_manifest(make_bundle(topic_rows(52), tmp_path / "topics")).version
    client = client_of(http := operate(topic_rows(12)))
    client.set_traffic({old: 1, client.describe()["version"]: 1})
    page = visit(f"{http.base_url}/#versions", ADMIN_KEY)
    card = page.locator("#arms li", has_text=f"Percent for {old}")
    expect(card).to_contain_text(
        "built with 52 examples, and the default with 12. A split tries it on the default's"
    )
    for selection in client.select_many(["dog"] * 120):
        client.feedback(selection.selection_id, selection.version != old)
    before = wait_for(lambda: (found := client.traffic())["stopped"] and found)
    press(page, "Set traffic")
    expect(page.get_by_role("alert")).to_contain_text("has changed the traffic since you read it")
    expect(card).to_contain_text("Stopped by the guard")
    assert client.traffic()["stamp"] == before["stamp"]


@pytest.mark.parametrize("title", ["Accept", "Dismiss"])
def test_a_proposal_that_has_changed_is_not_decided(visit, operate, title):
    client = client_of(http := operate())
    client.feedback(selection := client.select("violin").selection_id, 0, correction="music")
    page = visit(f"{http.base_url}/#review", ADMIN_KEY)
    expect(page.locator("#proposals .output")).to_have_text("music")
    client.feedback(selection, 0, correction="noise")
    press(page, title)
    expect(page.get_by_role("alert")).to_contain_text("has changed since you read it")
    expect(page.locator("#proposals .output")).to_have_text("noise")
    assert (len(client.examples()), len(client.proposals())) == (12, 1)


def test_a_conflicting_edit_offers_the_current_version(visit, operate):
    client = client_of(http := operate([{"id": "a", "input": "dog", "output": "pet"}]))
    page = visit(f"{http.base_url}/#pool", ADMIN_KEY)
    press(page, "Edit")
    client.update("a", input="hound")
    for last in (False, True):
        page.get_by_label("Output").fill("animal")
        press(page, "Save")
        if not last:
            expect(page.locator("#edit-current")).to_contain_text("hound")
            press(page, "Edit this version")
    expect(page.locator("dialog")).to_be_hidden()
    assert (client.get("a").input, client.get("a").output) == ("hound", "animal")


def test_decisions_are_listed_and_can_be_undone_later(visit, operate):
    client = client_of(
        http := operate([*topic_rows(80), {"id": "odd", "input": "dog cat", "output": "city"}])
    )
    for query in ("violin", "trumpet"):
        client.feedback(client.select(query).selection_id, 0, correction="music")
    page = visit(f"{http.base_url}/#review", ADMIN_KEY)
    press(page, "Edit")
    page.get_by_label("Output").fill("tool")
    press(page, "Save and accept")
    expect(page.locator("#notice")).to_have_text("Added “violin” to the pool.")
    press(page, "Dismiss")
    expect(page.locator("#notice")).to_have_text("Dismissed “trumpet”.")
    press(page, "Run the audit")
    press(page.locator("#audit li", has_text="odd ·"), "This is fine")
    expect(page.locator("#notice")).to_contain_text("will leave out")
    page.reload()
    for summary, title in {
        "Dismissed earlier": "Propose again",
        "Marked as fine": "Audit again",
    }.items():
        page.get_by_text(summary).click()
        press(page, title)
        expect(page.locator("#notice")).to_contain_text("is up for review again")
    page.get_by_role("link", name="Changes").click()
    press(page.locator("#changes li", has_text="violin"), "Undo")
    expect(page.locator("#notice")).to_contain_text("Undone: Added")
    assert [(p["example"]["input"], p["example"]["output"]) for p in client.proposals()] == [
        ("violin", "music"),
        ("trumpet", "music"),
    ]
    assert (len(client.examples()), client.fine_examples()) == (81, [])


def test_show_more_skips_no_finding_after_fixes(visit, operate):
    wrong = [
        row.model_copy(update={"id": f"w{n}", "output": "tool" if row.output == "city" else "city"})
        for n, row in enumerate(topic_rows(45, 5))
    ]
    client = client_of(http := operate([*topic_rows(1200), *wrong]))
    page, cards = visit(f"{http.base_url}/#review", ADMIN_KEY), "#audit ol > li"
    press(page, "Run the audit")
    for left in range(20, 15, -1):
        expect(page.locator(cards)).to_have_count(left)
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        press(page.locator(cards).first, "Remove")
    expect(page.locator(cards)).to_have_count(15)
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    press(page, "Show more")
    expect(page.locator(cards)).to_contain_text(
        [f"{f['example']['id']} ·" for f in client.audit()[:35]]
    )


def test_following_up_needs_no_key_to_fail_and_turns_stay_with_their_selector(
    visit, serve_here, knn_bundle
):
    page = visit(
        str(serve_here(bundles={"a": knn_bundle, "b": knn_bundle}, api_key="read").base_url)
    )
    press(page, "Follow up")
    expect(page.get_by_role("alert")).to_have_text("This server needs an API key.")
    page.get_by_label("API key").fill("read")
    press(page, "Apply")
    page.get_by_label("Query").fill("dog")
    press(page, "Follow up")
    for name, turns in (("b", 0), ("a", 2)):
        page.get_by_label("Selector").select_option(name)
        expect(page.locator("#turns textarea")).to_have_count(turns)
