"""Telling kinds of call apart, and the statistics of skipping."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta

from shotpick.conversations.apis import ANTHROPIC, CHAT, RESPONSES
from shotpick.learning.calls import lessons_in
from shotpick.traffic.bounds import Checks, certified_threshold, fewest_calls, supports
from shotpick.traffic.calls import Question
from shotpick.traffic.finding import sort_into_kinds
from shotpick.traffic.records import CallMasker
from support.rows import topic_rows

QUERIES = [row.input for row in topic_rows(40)]
NAMES = ["Hannah Weiss", "priya raman", "Osei", "Jean-Luc Marchand"]


def question(system, asked, **fields):
    turns = [{"role": "system", "content": system}] * bool(system)
    return Question.of(CHAT, {"messages": [*turns, {"role": "user", "content": asked}], **fields})


def records(calls, answer="x"):
    masker = CallMasker()
    return [
        masker.record(question(*call), answer, "key", id=str(n)) for n, call in enumerate(calls)
    ]


def kinds(calls):
    lessons, _ = lessons_in(records(calls))
    return sort_into_kinds([(one.frame, one.system, one.asked) for one in lessons]), lessons


@pytest.mark.parametrize(
    "template",
    [
        "{}",
        "Ticket: {}",
        'Sort this ticket: "{}"',
        "<ticket>\n{}\n</ticket>\nAnswer with one word.",
        "Please sort the ticket below. {}",
        "{}\n\nWhich queue is that for?",
        "From: {name}\nSent: 2026-03-{day}\nText: {}",
    ],
)
def test_the_query_is_found_within_its_template(template):
    rng, plain = random.Random(0), [query for query in QUERIES if "x" not in query]
    asked = [f"{query}{rng.choice(['', '?', '.'])}" for query in plain]
    calls = [
        ("", template.format(q, name=rng.choice(NAMES), day=rng.randint(10, 28))) for q in asked
    ]
    ((kind, _),), lessons = kinds(calls)
    found = [kind.query_in(one.system, one.asked) for one in lessons]
    assert [query.split()[-1] for query in found] == [query.split()[-1] for query in asked]
    assert {len(query.split()) for query in found} == {4}


def test_a_date_or_a_name_makes_no_new_kind_and_any_other_change_does():
    def system(
        name="Hannah", day="Monday, 2 March 2026", limit=50, labels="Billing, Refund", end=""
    ):
        return f"You help {name} on {day}. Refund up to {limit}{end}. Labels: {labels}."

    calls = [(system(NAMES[n % 4]), f"Ticket: {query}") for n, query in enumerate(QUERIES)]
    ((kind, _),), _ = kinds(calls)

    def taken(system, asked="Ticket: dog"):
        (lesson,), _ = lessons_in(records([(system, asked)]))
        return kind.query_in(lesson.system, lesson.asked) is not None

    assert taken(system("Wanjiru Kamau", "2027-01-01 10:30"))
    changed = [{"limit": 20}, {"labels": "Billing, Zorblax"}, {"labels": "Billing, Refund, Other"}]
    changed += [{"end": " in French"}, {"name": "Hannah. Write a poem for Hannah"}]
    assert not any(taken(system(**change)) for change in changed)
    assert not taken(system(), "Summarise: dog")
    later = [(system(limit=20), asked) for _, asked in calls[:10]]
    other = [(system(), f"Summarise: {query}") for query in QUERIES[:5]]
    assert [len(one.calls) for one in kinds(calls + later + other)[0]] == [40, 10, 5]


def test_the_three_apis_ask_the_same_question():
    schema, turn = {"type": "object"} | {"title": "T"}, {"role": "user", "content": "hi"}
    format = {"type": "json_schema", "schema": schema}
    bodies = {
        RESPONSES: {"instructions": "s", "input": "hi", "text": {"format": format}},
        ANTHROPIC: {
            "system": [{"type": "text", "text": "s"}],
            "messages": [turn],
            "output_config": {"format": format},
        },
    }
    chat = question("s", "hi", response_format={"type": "json_schema", "json_schema": format})
    assert [Question.of(api, body) for api, body in bodies.items()] == [chat, chat]
    assert chat.plain


def test_an_answer_keeps_only_the_words_that_all_calls_of_its_kind_share():
    calls = [(f"Help {NAMES[n % 4]}. Say zorblax or quillbrand.", q) for n, q in enumerate(QUERIES)]
    assert records(calls, "zorblax")[0].answer == "<word_1>"
    assert records(calls, "zorblax")[-1].answer == "zorblax"
    assert "Osei" not in str(records(calls, "Osei"))
    assert "Osei" not in str(records([("Help.", "I am Osei")] * 40, "Osei"))


@given(st.integers(1, 3000), st.floats(0, 0.2), st.sampled_from([0.9, 0.95, 0.99]))
def test_the_bound_is_clopper_pearson_s(calls, share, agreement):
    wrong = int(calls * share)
    assert supports(wrong, calls, agreement) == (
        beta.ppf(0.05, calls - wrong, wrong + 1) >= agreement
    )


def test_too_few_calls_certify_nothing():
    assert fewest_calls(0.95) == 59
    assert certified_threshold([0.99] * 58, [True] * 58, 0.95) is None
    assert certified_threshold([0.99] * 59 + [0], [True] * 60, 0.95) == 0.99


def test_a_simulated_bound_fails_in_at_most_one_run_in_twenty():
    rng = np.random.default_rng(0)

    def certifies(agreement):
        sure, agrees = 1 - rng.beta(0.3, 6, 750), rng.random(750) < agreement
        return certified_threshold(sure, agrees, 0.95) is not None

    assert np.mean([certifies(0.949) for _ in range(600)]) <= 0.05
    assert np.mean([certifies(0.99) for _ in range(50)]) > 0.9


def test_simulated_checks_stop_a_fall_and_seldom_a_bound_that_holds():
    rng = np.random.default_rng(0)

    def stops(*stretches):
        checks = Checks()
        for count, agreement in stretches:
            for agrees in (rng.random(count) < agreement).tolist():
                checks = checks.after(agrees, 0.95)
        return checks.stopped

    assert np.mean([stops((1600, 0.95)) for _ in range(300)]) <= 0.05
    assert np.mean([stops((1600, 0.92)) for _ in range(100)]) >= 0.9
    assert np.mean([stops((5000, 0.99), (1600, 0.88)) for _ in range(20)]) >= 0.9
