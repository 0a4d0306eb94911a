"""From rows that a program holds to a selector, with no file."""

import pandas as pd
import pytest

from shotpick import Client, Selector, ShotpickError, Template
from support.rows import ids

ROWS = [
    {"id": "12", "text": "dog cat", "label": "animal"},
    {"id": "1", "text": "pear", "label": "fruit"},
]


@pytest.mark.parametrize(
    "form", [list, iter, pd.DataFrame, lambda rows: pd.DataFrame(rows).to_dict("list")]
)
def test_rows_in_any_form_give_one_selector_that_can_be_saved(form, encoder, tmp_path):
    selector = Selector.from_examples(form(ROWS), encoder=encoder, instruction="Sort.").edited(
        remove="12"
    )
    selector.save(tmp_path / "examples")
    again = Selector.load(tmp_path / "examples").select("dog")
    assert (
        again.prompt
        == selector.select("dog").prompt
        == "Sort.\n\nInput: pear\nOutput: fruit\n\nInput: dog\nOutput:"
    )


def test_an_empty_selector_grows(encoder, tmp_path):
    Selector.from_examples([], encoder=encoder).save(tmp_path / "b")
    empty = Selector.load(tmp_path / "b")
    assert empty.select("dog", explain=True).stop_reason == "pool_exhausted"
    grown = empty.edited(add=ROWS[:1]).edited(add=ROWS[1:])
    grown.save(tmp_path / "b")
    assert (
        ids(grown.select("dog")) == ids(Selector.load(tmp_path / "b").select("dog")) == ["1", "12"]
    )


def test_a_new_answer_to_a_known_question_is_reported_and_can_replace(encoder, caplog):
    selector, new = (
        Selector.from_examples(ROWS, encoder=encoder),
        [{"text": "pear", "label": "food"}],
    )
    assert len(selector.edited(add=new).pool) == 3
    assert "examples ['1']; pass replace_answers=True" in caplog.text
    assert [e.output for e in selector.edited(add=new, replace_answers=True).pool] == [
        "animal",
        "food",
    ]


@pytest.mark.parametrize(
    "call",
    [
        lambda s: Selector.from_examples(3),
        lambda s: Selector.from_examples(["text"]),
        lambda s: Selector.from_examples(ROWS, template=3),
        lambda s: Selector.from_examples(ROWS, max_shots="4"),
        lambda s: Selector.from_examples(ROWS, tools=["x"]),
        lambda s: Selector.load(None),
        lambda s: Template(None),
        lambda s: Client(None),
        lambda s: s.select(None),
        lambda s: s.select(3),
        lambda s: s.select_many(None),
        lambda s: s.edited(add=ROWS[0]["text"]),
        lambda s: s.edited(remove=[None]),
        lambda s: s.save(None),
    ],
)
def test_wrong_types_get_a_shotpick_error(knn_bundle, call):
    with pytest.raises(ShotpickError):
        call(Selector.load(knn_bundle))
