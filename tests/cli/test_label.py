"""`shotpick label`: from a few labels and many queries to a sheet that `index` reads back."""

import csv

import numpy as np
import openpyxl
import pytest

from shotpick import DataError, Selector, read_examples
from shotpick.labelling.choosing import covering
from support.providers import Provider
from support.rows import TOPICS, topic_rows, write_rows

AWKWARD = ["=SUM(A1) dog", "'=dog cat", "@dog", "-1 cat", "007", "dog\x07 _x0041_ é\nline two"]


@pytest.fixture
def label(cli, encoder, tmp_path):
    seed = write_rows(tmp_path / "seed.jsonl", topic_rows(8))

    def run(queries, out, *options):
        file = write_rows(tmp_path / "queries.jsonl", [{"text": query} for query in queries])
        cli(
            "label",
            file,
            "--examples",
            seed,
            "--out",
            tmp_path / out,
            "--encoder",
            encoder,
            *options,
        )
        return tmp_path / out

    return run


def test_each_crowd_gets_one_query_before_any_gets_two_and_strays_come_last():
    rng, centres = np.random.default_rng(0), np.eye(40, dtype=np.float32)
    crowds = np.repeat(centres[:5], 20, 0) + rng.normal(0, 0.03, (100, 40)).astype(np.float32)
    chosen = covering(np.vstack([crowds, centres[30:]]), centres[:1], 12)
    assert sorted(row // 20 for row in chosen[:4]) == [1, 2, 3, 4]
    assert max(chosen) < 100


@pytest.mark.parametrize("name", ["sheet.xlsx", "sheet.csv", "sheet.jsonl"])
def test_text_stays_text_and_comes_back_whole(label, cli, encoder, tmp_path, name):
    sheet = label([*AWKWARD, topic_rows(1)[0].input], name, "--labels", ",".join(TOPICS))
    rows = read_examples(sheet)
    assert sorted(row.input for row in rows) == sorted(AWKWARD + [r.input for r in topic_rows(8)])
    assert [row.metadata["labelled_by"][:5] for row in rows] == ["model"] * 6 + ["given"] * 8
    if name.endswith("xlsx"):
        assert "f" not in {c.data_type for row in openpyxl.load_workbook(sheet).active for c in row}
    if name.endswith("csv"):
        with sheet.open(encoding="utf-8-sig") as file:
            assert not [cell for row in csv.reader(file) for cell in row if cell[:1] in [*"=+-@"]]
    cli("index", sheet, "--out", tmp_path / "b", "--encoder", encoder, "--labels", ",".join(TOPICS))
    assert Selector.load(tmp_path / "b").select("dog cat").prediction.output in TOPICS
    with pytest.raises(DataError, match="someone's corrections"):
        label(AWKWARD, name)


def test_an_llm_suggests_within_its_budget_and_is_named(label, monkeypatch):
    truth = {row.input: row.output for row in topic_rows(40, seed=3)}
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    with Provider() as mock:
        llm = ["--llm", "openai:m", "--llm-url", mock.url, "--budget", 9]
        rows = read_examples(
            label(truth, "sheet.xlsx", "--count", 20, "--labels", ",".join(TOPICS), *llm)
        )
    asked = [row for row in rows if row.metadata["labelled_by"] == "model-labelled: openai:m"]
    assert 5 <= len(asked) <= len(mock.spent) <= 9
    assert all(row.output == truth[row.input] for row in asked)
    assert len(rows) == 28
