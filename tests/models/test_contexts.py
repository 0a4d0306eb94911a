"""Examples with a context, and requests that prefer some examples."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shotpick import Columns, DataError, Selector, read_examples
from shotpick.schema.contexts import masked_question
from shotpick.values import as_text
from support.rows import ids, topic_rows, write_rows

SCHEMAS = {
    "zoo": "animals(name, weight)",
    "shop": "orders(price, day)",
    "band": "songs(title, year)",
}
ROWS = [
    {
        "id": f"{db} {kind}",
        "input": asked.format(*words),
        "output": sql.format(*words),
        "context": schema,
        "db": db,
    }
    for db, schema in SCHEMAS.items()
    for words in [schema.strip(")").replace("(", ", ").split(", ")]
    for kind, asked, sql in [
        ("count", "how many {0} are there", "SELECT count(*) FROM {0}"),
        (
            "top",
            "which of the {0} has the highest {2}",
            "SELECT {1} FROM {0} ORDER BY {2} DESC LIMIT 1",
        ),
    ]
]


@pytest.fixture(scope="module")
def sql(encoder):
    return Selector.from_examples(ROWS, encoder=str(encoder))


def test_a_context_s_words_are_masked_but_not_those_that_shape_a_question():
    schema = "cities(number_of_parks, MayorName)"
    assert (
        masked_question("Which city has the highest number of parks?", schema)
        == "Which _ has the highest number of _?"
    )
    assert masked_question("List each mayor name.", schema) == "List each _."


def test_a_new_database_gets_questions_of_its_kind_whatever_they_are_about(sql):
    found = sql.select("how many planes are there", context="planes(seats)", max_shots=3)
    assert sorted(ids(found)) == ["band count", "shop count", "zoo count"]
    assert found.pool_distance == 0


@given(
    st.sampled_from([None, "planes(seats)", *SCHEMAS.values()]),
    st.integers(1, 6),
    st.sampled_from(["text", "messages", "anthropic", "responses"]),
    st.sampled_from(["turns", "note"]),
)
def test_each_context_is_shown_once_and_before_its_examples(sql, context, shots, format, placement):
    found = sql.select(
        "how many songs", context=context, max_shots=shots, format=format, placement=placement
    )
    written = found.prompt or as_text(found.messages or found.input)
    for schema in {context, *(shown.context for shown in found.demonstrations)} - {None}:
        assert written.count(schema) == 1
    for shown in found.demonstrations:
        before = written[: written.index(shown.output)]
        assert max(SCHEMAS.values(), key=before.rfind) == shown.context
    own = [shown.context == context for shown in found.demonstrations]
    assert own == sorted(own)
    assert sum(own) == (min(2, shots) if context in SCHEMAS.values() else 0)


def test_one_question_under_two_contexts_is_two_questions(sql):
    twin = ROWS[0] | {"id": "twin", "context": "animals(legs)", "output": "SELECT 4"}
    edited = sql.edited(add=[twin], replace_answers=True)
    found = edited.select(twin["input"], context=twin["context"], exclude_query=True, max_shots=9)
    assert {*ids(found)} == {row["id"] for row in ROWS}


def test_a_column_is_a_context_beside_sql_or_when_named_and_a_passage_stays_in_the_input(tmp_path):
    prose = write_rows(
        tmp_path / "a.jsonl", [{"question": "Who?", "context": "Ada did.", "answer": "Ada"}]
    )
    assert read_examples(prose)[0].input == {"context": "Ada did.", "question": "Who?"}
    (named,) = read_examples(prose, columns=Columns(context="Context"))
    assert (named.input, named.context) == ("Who?", "Ada did.")
    with pytest.raises(DataError, match="--context-column, is missing"):
        read_examples(prose, columns=Columns(context="schema"))


@pytest.mark.parametrize("bundle", ["knn_bundle", "trained_bundle"])
def test_prefer_takes_what_matches_and_lets_others_fill_up(request, bundle):
    own = [row.model_copy(update={"metadata": {"team": "a"}}) for row in topic_rows(2, seed=8)]
    selector = Selector.load(request.getfixturevalue(bundle)).edited(add=own)
    found = selector.select("dog cat", prefer={"team": "a"}, min_shots=4, max_shots=4)
    assert {*ids(found)[2:]} == {row.id for row in own}
    assert len({*ids(found)}) == 4
    assert ids(selector.select("dog cat", prefer={"team": "b"})) == ids(selector.select("dog cat"))
