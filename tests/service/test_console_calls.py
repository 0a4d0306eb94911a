"""The console's Calls screen, and agents on Try, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from shotpick import build_index
from shotpick_service.web.keys import make_key
from support.browsing import MARKUP, press
from support.servers import ADMIN, ADMIN_KEY, client_of
from support.shop import conversation, shop_log
from support.upstream import Upstream, saying

CHAT = "/v1/chat/completions"


@pytest.fixture
def upstream():
    with Upstream() as mock:
        yield mock


def send(http, text, **options):
    headers = {f"X-Shotpick-{name}": value for name, value in options.items()}
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    return http.post(CHAT, json=body, headers={"X-Shotpick-Key": ADMIN_KEY} | headers)


def test_each_call_is_shown_with_what_was_added_and_totals_cover_all(
    visit, operate, upstream, store
):
    http = operate(upstream=upstream.url, price="2,10", select_timeout=30, **store)
    send(http, "dog cat", selector="topics", namespace="acme")
    send(http, "pear plum", selector="nope")
    upstream.answer = saying(MARKUP)
    send(http, "dog cat, says Hannah Weiss", selector="topics")
    upstream.answer = lambda heard: (500, {}, [b"{}"])
    send(http, "saw drill", select="false")
    page = visit(f"{http.base_url}/#calls", ADMIN_KEY)
    expect(page.locator("#totals")).to_contain_text(
        "In all namespaces, 4 calls: 0 skipped, 2 with examples, 2 with a failure"
    )
    expect(page.locator("#totals")).to_contain_text("read 300 tokens and wrote 21, for $0.0008")
    cards = page.locator("#calls > li")
    expect(cards).to_contain_text(
        ["status 500", "says <name_1> <name_2>", "There is no selector", "acme"]
    )
    expect(cards.nth(1)).to_contain_text(" src=x <word_2>='window.ran = 1'>")
    press(cards.nth(1), "Details")
    expect(cards.nth(1).locator("li")).to_have_count(4)
    expect(page.locator("#kinds figure rect").first).to_be_visible()
    page.get_by_label("API key").fill(key := make_key(ADMIN_KEY, "acme"))
    press(page, "Apply")
    expect(page.locator("#totals")).to_contain_text("In acme, 1 call:")
    expect(cards).to_have_count(1)
    other = http.get("/calls", headers=ADMIN).json()["calls"][0]["id"]
    assert (
        http.get(f"/calls/{other}", headers={"Authorization": f"Bearer {key}"}).status_code == 404
    )
    assert http.get("/calls", headers={"Authorization": ""}).status_code == 401
    http.stop()


def test_a_call_is_corrected_unless_someone_else_was_first(visit, operate, upstream, store):
    http = operate(upstream=upstream.url, select_timeout=30, **store)
    send(http, "violin", selector="topics")
    page, client = visit(f"{http.base_url}/#calls", ADMIN_KEY), client_of(http)
    (call,) = http.get("/calls").json()["calls"]
    for theirs in ("noise", None):
        press(page, "Correct")
        if theirs:
            http.put(f"/calls/{call['id']}/correction", json={"correction": theirs})
        page.get_by_label("The right answer").fill("music")
        press(page, "Save the correction")
        expect(page.locator("#calls > li")).to_contain_text(f"Corrected to: {theirs or 'music'}")
        expect(page.locator(".messages")).to_contain_text("Someone has" if theirs else "proposed")
    assert [one["example"]["output"] for one in client.proposals()] == ["music"]
    press(page, "Undo")
    expect(page.locator("#calls > li")).to_contain_text("Corrected to: noise")
    http.stop()


def test_a_gateway_without_a_bundle_opens_on_its_calls(visit, serve_here, upstream, tmp_path):
    http = serve_here(
        bundles={}, upstream=upstream.url, record=True, admin_key=ADMIN_KEY, state_dir=tmp_path
    )
    for number in range(31):
        send(http, f"Sort this: dog {number}")
    page = visit(f"{http.base_url}/#key={ADMIN_KEY}")
    expect(page.locator("#calls > li")).to_have_count(30)
    press(page, "Show older calls")
    expect(page.locator("#calls > li").last).to_contain_text("dog 0")


def test_an_agent_s_step_is_built_pasted_or_opened_from_a_call(
    visit, operate, upstream, encoder, tmp_path
):
    build_index(
        [row | {"system": "Long policy"} for row in shop_log()],
        tmp_path / "topics",
        encoder=str(encoder),
    )
    http, talk = operate(upstream=upstream.url, select_timeout=30), conversation(100)[:3]
    page = visit(f"{http.base_url}/#try", ADMIN_KEY)
    page.get_by_label("Query").fill(talk[0]["content"])
    press(page, "Add a call")
    press(page, "Add a result")
    page.keyboard.type("it was found")
    press(page, "Select")
    prompt = page.locator("#prompt")
    expect(prompt).to_contain_text('calls: find_order {"ref": "<ref_1>"}')
    expect(prompt).to_contain_text("[assistant] calls find_order({}) [tool] it was found")
    expect(page.locator("#tools")).to_contain_text("2 tools offered: find_order, refund")
    expect(page.locator("#masked")).to_be_visible()
    page.get_by_text("Paste a conversation").click()
    page.locator("#pasted").fill(json.dumps({"messages": talk}))
    press(page, "Use it")
    page.get_by_label("Placement").select_option("note")
    press(page, "Select")
    expect(page.locator("#policy .output")).to_contain_text(['"name":"refund"'])
    expect(page.locator("#policy").get_by_text("Long policy")).to_be_hidden()
    http.post(CHAT, json={"messages": conversation(101)[:3], "tools": [{"name": "refund"}]})
    page.get_by_role("link", name="Calls").click()
    press(page, "Try it")
    expect(page.get_by_label("Earlier turn: user")).to_have_value(
        "I want my 121 euros back for <ref_2>. Call me on <line_1>."
    )
    expect(page.get_by_label("The tool returns")).to_have_count(1)
