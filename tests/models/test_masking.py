"""Masking keeps only what is known to be harmless."""

import json
import re
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shotpick import Columns, DataError, Selector, read_examples
from shotpick.privacy.masking import Mask
from support.conversations import ROWS, openai
from support.rows import CASES, write_rows


def masked(text):
    return Mask([text]).text(text)


def stored(path, **options):
    examples = read_examples(path, columns=Columns(**options))
    return "\n".join(example.model_dump_json() for example in examples)


def log_of(tmp_path, *talks, **columns):
    return write_rows(tmp_path / "log.jsonl", [{"messages": openai(t), **columns} for t in talks])


@pytest.mark.parametrize(
    ("case", "values"),
    [
        ("secrets", "MadeUp madeUpToken violet kettle"),
        ("phones-and-cards", "07700 900123 7946 0958 2025550142 1111 5555 4444 8888 1881"),
        ("wrapped-results", "Zorvia Quillbrand Yelmar Thistlewock Ondrisa Fenwhistle"),
    ],
)
def test_no_value_of_a_hard_log_is_stored(case, values):
    text = re.sub(r'"id":"[^"]*"', "", stored(CASES / case / "pool.jsonl"))
    assert [value for value in values.split() if value in text] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("my password is blue horse battery, thanks", "my password is <password_1>, thanks"),
        ("I set my password to butterfly", "I set my password to <password_1>"),
        ("PGPASSWORD=marmalade", "<id_1>=<value_1>"),
        ("to FR14 2004 1010 0505 0001 3M02 606", "to <iban_1>"),
        ("my PIN is 482", "my PIN is <pin_1>"),
        ("use eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln", "use <id_1>.<id_2>.<id_3>"),
        ("open https://bob:letmein@localhost/x", "open https://<password_1>@localhost/x"),
        ("ring 4155550132", "ring <number_1>"),
        ("ring 06 12 34 56 78", "ring <number_1>"),
        ("card no.4012888888881881", "card no.<number_1>"),
        ("to de89 3704 0044 0532 0130 00", "to <iban_1>"),
        ("order ab-77812", "order <id_1>"),
        ("jo%40example.org or jo@example.org", "<email_1> or <email_1>"),
        ("My name is José García", "My name is <name_1> <name_2>"),
        ("Sean O'Brien", "<name_1> <name_2>"),
        ("Ronald McDonald", "<name_1> <word_1>"),
        ("priya raman, or Priya", "<word_1> <word_2>, or <word_1>"),
        ("this is Hannah Weiss", "this is <name_1> <name_2>"),
        ("john smith wants it", "<name_1> <name_2> wants it"),
        ("<last_name>Rose</last_name>", "<last_name><last_name_1></last_name>"),
        ("last_name,plan\nhunter,basic", "last_name,plan\n<last_name_1>,basic"),
        ("last_name: hunter\nplan: basic", "last_name: <last_name_1>\nplan: basic"),
        (r'{"note": "see\nJos\u00e9"}', r'{"note": "see\n<name_1>"}'),
        ("Quiero cancelar mi pedido, soy Juan", "Quiero cancelar mi pedido, soy <name_1>"),
        ("Ich möchte meine Rechnung, Hans Müller", "Ich möchte meine Rechnung, <name_1> <name_2>"),
        ("我想取消我的订单,我是张伟", "我想取消我的订单,我是<word_1>"),
        ("注文を確認したいです。田中と申します", "注文を確認したいです。<name_1>と申します"),
    ],
)
def test_what_is_not_known_to_be_harmless_is_masked(text, expected):
    assert masked(text) == expected
    assert masked(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "ls -la /var/log",
        "SELECT COUNT(*) FROM orders",
        "find . -type f -name '*.txt' -mtime +7 | xargs rm",
        "Send 1110 dollars, or $1,110.50, on 2026-03-01 at 10:30.",
        "My password is not working, and I've been told my passcode is blocked.",
        "WHERE T1.first_name = T2.first_name",
    ],
)
def test_what_teaches_stays(text):
    assert masked(text) == text


def test_commands_stay_as_written():
    path = CASES / "commands/pool.jsonl"
    assert stored(path) == stored(path, keep_values=True)


SHARED = ["id BIGINT", "lodash@4.17.21", "under_500", "Zorblax", "ยกเลิกคำสั่งซื้อ"]


def test_a_word_stays_if_several_people_use_it_and_not_if_one_repeats_it(tmp_path):
    asks = ["add", "install", "try", "check", "use"]
    talks = [[(f"{ask} it", [("run", {"all": SHARED}, "ok")], "Done.")] for ask in asks]
    assert read_examples(log_of(tmp_path, *talks))[0].output["arguments"]["all"] == SHARED
    for one_person in ({"user_id": "u"}, {"metadata": {"user": {"id": 7}}}, {"session_id": "s"}):
        text = stored(log_of(tmp_path, *talks, **one_person))
        assert not re.search("BIGINT|lodash|under_500|Zorblax|ยกเลิก", text)
    steps_of_one_conversation = [talks[0] * length for length in range(1, 6)]
    assert "Zorblax" not in stored(log_of(tmp_path, *steps_of_one_conversation))


def test_a_value_under_a_private_key_stays_private_however_many_use_it(tmp_path):
    talks = [[(f"{ask} QZTRWP", [], "Done.")] for ask in ("add", "try", "check", "use")]
    talks.append([("find it", [("find", {"order_id": "QZTRWP"}, "ok")], "Done.")])
    assert "QZTRWP" not in stored(log_of(tmp_path, *talks))


def test_a_masked_number_still_fits_its_schema_and_an_enum_stays(tmp_path):
    fields = {"card": {"type": "integer"}, "plan": {"enum": ["Zorblax"]}}
    tools = [{"name": "pay", "parameters": {"properties": fields}}]
    talk = [("pay", [("pay", {"card": 4012888888881881, "plan": "Zorblax"}, "ok")], "Paid.")]
    taught = read_examples(log_of(tmp_path, talk, tools=tools))[0]
    assert taught.output["arguments"] == {"card": "<card_1>", "plan": "Zorblax"}


def test_keep_spares_what_it_matches_and_the_bundle_remembers_it(tmp_path, encoder):
    path = log_of(tmp_path, [("is SKU-48213 in stock for Hannah?", [], "Yes.")])
    selector = Selector.from_examples(path, encoder=encoder, columns=Columns(keep=[r"SKU-\d+"]))
    assert next(iter(selector.pool)).input == "is SKU-48213 in stock for <name_1>?"
    assert Mask(["SKU-77 QQ-7711"], selector.harmless).text("SKU-77 QQ-7711") == "SKU-77 <id_1>"
    with pytest.raises(DataError, match="no regular expression"):
        stored(path, keep=["("])


def test_inspect_shows_masking_at_work_and_the_rarest_words_that_were_kept(cli):
    printed = cli("inspect", CASES / "wrapped-results/pool.jsonl")
    before, after = printed.partition("before and after:\n")[2].splitlines()[:2]
    assert ("Zorvia" in before, "Zorvia" in after, "<first_name_1>" in after) == (True, False, True)
    assert "subscription" in printed.partition("rarest words that were kept:\n")[2].splitlines()[0]


SECRETS = st.builds(
    lambda letters, digits: f"{letters[:4]}{digits}{letters[4:]}",
    st.text(string.ascii_letters, min_size=8, max_size=20),
    st.integers(10, 10**6),
) | st.integers(10**8, 10**16).map(lambda number: f"{number}7")
WRAPPINGS = st.sampled_from(
    [
        str,
        "it is {}, thanks".format,
        "a\n{}".format,
        "请用{}登录".format,
        "<a b='{}'/>".format,
        "x=1&y={}".format,
        lambda secret: json.dumps({"a": [json.dumps({"b": f"\n{secret}"})]}),
        lambda secret: json.dumps({secret: 1}),
    ]
)
PLANTED = st.lists(st.tuples(SECRETS, WRAPPINGS), min_size=6, max_size=6)


@settings(max_examples=8)
@given(planted=PLANTED)
@pytest.mark.parametrize("source", ROWS)
def test_a_secret_anywhere_in_any_log_reaches_no_file_and_no_prompt(
    tmp_path_factory, encoder, source, planted
):
    asked, argument, key, found, said, column = (wrap(secret) for secret, wrap in planted)
    talk = [(asked, [("find", {"a": [{"b": argument, key: 1}]}, found)], said)] * 2
    folder = tmp_path_factory.mktemp("planted")
    path = write_rows(folder / "log.jsonl", [ROWS[source](talk) | {"note": {"deep": [column]}}])
    text = stored(path)
    if source == "openai":
        (selector := Selector.from_examples(path, encoder=encoder)).save(folder / "bundle")
        text += "".join(file.read_text() for file in (folder / "bundle").glob("[em]*.json*"))
        text += selector.select("find it", placement="turns").model_dump_json()
    assert [secret for secret, _ in planted if secret in text] == []
