"""What is in people's files: nothing that an example teaches is lost without a word."""

import json

import pandas as pd
import pytest

from shotpick import Columns, DataError, Selector, read_examples
from support.rows import CASES, ids, write_rows
from support.servers import shotpick

TICKETS = [
    ("my parcel is late", "delivery"),
    ("I was charged twice", "billing"),
    ("I forgot my password", "login"),
]
ALPACA = [
    ("Translate into French.\n\ngood morning", "bonjour"),
    ("Name a red fruit.", "cherry"),
    ("Count the words.\n\ngood morning", "2"),
]
CHOSEN = [("Which is a fruit?", "pear"), ("Which is a metal?", "tin"), ("Which can fly?", "wren")]


def pairs(path, **columns):
    return [(e.input, e.output) for e in read_examples(path, columns=Columns(**columns))]


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "alpaca.json": ALPACA,
        "alpaca.csv": ALPACA,
        "sharegpt.json": [("Opposite of hot?", "cold"), ("Opposite of up?", "down")],
        "pairs.yaml": [("hot", "cold"), ("up", "down")],
        "pandas-columns.json": TICKETS,
        "choice-by-index.jsonl": CHOSEN,
        "choice-by-letter.jsonl": CHOSEN,
        "null-label.jsonl": TICKETS[:1],
        "nan-column.jsonl": TICKETS[:1],
        "float-ids.jsonl": TICKETS[:1],
    }.items(),
)
def test_common_shapes(name, expected):
    assert pairs(CASES / name) == expected


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records"])
@pytest.mark.parametrize("index", [None, ["a", "b", "c"]])
def test_every_form_of_pandas_s_json(tmp_path, orient, index):
    pd.DataFrame(TICKETS, index, ["text", "label"]).to_json(tmp_path / "a.json", orient=orient)
    assert pairs(tmp_path / "a.json") == TICKETS


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (
            {"context": "c", "question": "q", "answer": "a"},
            ({"context": "c", "question": "q"}, "a"),
        ),
        (
            {"passage": "c", "question": "q", "answers": {"text": ["a"], "answer_start": [0]}},
            ({"passage": "c", "question": "q"}, "a"),
        ),
        (
            {"premise": "p", "hypothesis": "h", "label": 1, "label_text": "yes"},
            ({"premise": "p", "hypothesis": "h"}, "yes"),
        ),
        ({"instruction": "do", "response": "done"}, ("do", "done")),
        ({"question": "q", "A": "x", "B": "y", "C": "z", "answer": "(b)"}, ("q", "y")),
        ({"question": "q", "options": {"A": "x", "B": "y"}, "answer": "B"}, ("q", "y")),
        ({"question": "q", "choices": ["x", "y"], "answer": 2}, ("q", "y")),
        ({"question": "q", "choices": [2, 1, 5], "answer": 1}, ("q", 1)),
        (
            {
                "prompt": [{"role": "user", "content": "q"}],
                "completion": [{"role": "assistant", "content": "a"}],
            },
            ("q", "a"),
        ),
    ],
)
def test_others_of_their_kind(tmp_path, row, expected):
    assert pairs(write_rows(tmp_path / "a.jsonl", [row])) == [expected]


def test_an_index_that_could_count_from_0_or_1_is_not_guessed(tmp_path):
    path = write_rows(tmp_path / "a.jsonl", [{"question": "q", "choices": [*"xyz"], "answer": 1}])
    with pytest.raises(DataError, match=r"line 1: .*--first-choice"):
        pairs(path)
    assert pairs(path, first_choice=1) == [("q", "x")]


def test_what_is_left_out_or_not_shown_is_reported_with_its_row(tmp_path, caplog):
    rows = [
        {"text": "a", "label": "x"},
        {"text": "b", "label": None},
        {"text": "c", "label": "x", "rules": "be " * 9},
    ]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    assert len(pairs(tmp_path / "a.json")) == 2
    assert "no label: item 2" in caplog.text
    assert (
        '"rules" is only metadata; to have it in prompts, use --input-column: item 3' in caplog.text
    )


def test_odd_cells(tmp_path):
    assert read_examples(CASES / "float-ids.jsonl")[0].id == "1"
    assert pairs(CASES / "two-outputs.csv", output=["town", "animal"])[0][1] == {
        "town": "Turin",
        "animal": "fox",
    }
    (tmp_path / "a.csv").write_bytes(b"text,label\nmy\0parcel,x\n")
    assert pairs(tmp_path / "a.csv") == [("my\0parcel", "x")]
    (tmp_path / "a.yml").write_text(
        "examples:\n- {input: no, output: 007}\n- {input: b, output: {n: 1.5}}\n"
    )
    assert pairs(tmp_path / "a.yml") == [("no", "007"), ("b", {"n": 1.5})]
    (tmp_path / "a.json").write_text('[{"text": "a", "label": "b"},\n{"text": "a", "label": NaN}]')
    with pytest.raises(DataError, match=r"item 2: .*NaN"):
        pairs(tmp_path / "a.json")


def test_a_large_list_under_one_key(tmp_path):
    rows = [{"text": f"{n} " + "x" * 200_000, "label": n} for n in range(340)]
    (tmp_path / "a.json").write_text(json.dumps({"data": rows}))
    assert len(pairs(tmp_path / "a.json")) == 340


def test_hugging_face_labels_get_their_names(tmp_path, encoder):
    import datasets

    features = datasets.Features(
        {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["no", "yes"])}
    )
    data = datasets.Dataset.from_dict({"text": ["a", "b", "c"], "label": [1, 0, -1]}, features)
    data.to_parquet(tmp_path / "a.parquet")
    in_memory = [(e.input, e.output) for e in Selector.from_examples(data, encoder=encoder).pool]
    assert pairs(tmp_path / "a.parquet") == in_memory == [("a", "yes"), ("b", "no")]


def test_a_field_named_input_beside_others(encoder):
    selector = Selector.from_examples(
        CASES / "alpaca.json", encoder=encoder, template="{instruction} [{input}] {output}"
    )
    prompt = selector.select({"instruction": "Count the words.", "input": "hi"}).prompt
    assert prompt.endswith("Count the words. [good morning] 2\n\nCount the words. [hi]")


def test_filters_match_a_number_with_its_text_and_warn_of_unknown_keys(encoder):
    selector = Selector.from_examples(CASES / "years.csv", encoder=encoder)
    selector = selector.edited(add={"id": ["n"], "text": ["x"], "label": ["y"], "year": [2024]})
    for year in (2024, "2024", 2024.0):
        found = selector.select("parcel", filter={"year": year})
        assert (len(ids(found)), found.warnings) == (2, None)
    assert selector.select("parcel", filter={"yaer": 2024}).warnings == [
        "no example has the metadata key 'yaer'; the keys are ['year']"
    ]


def test_inspect_shows_what_was_understood():
    shown = shotpick("inspect", CASES / "null-label.jsonl").stdout
    assert all(
        part in shown for part in ("Input: text", "Output: label", "Task: ", "no label: line 2")
    )
    assert "Tools: set_lamp" in shotpick("inspect", CASES / "tool-call.jsonl").stdout


def test_a_json_list_is_read_with_nothing_on_standard_error():
    done = shotpick("inspect", CASES / "alpaca.json")
    assert done.returncode == 0
    assert "Traceback" not in done.stderr


def test_an_output_left_blank_in_yaml_is_left_out_and_reported(tmp_path, caplog):
    (tmp_path / "a.yaml").write_text("- input: hot\n  output: cold\n- input: up\n  output:\n")
    assert pairs(tmp_path / "a.yaml") == [("hot", "cold")]
    assert "line 3" in caplog.text
