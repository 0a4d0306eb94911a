"""The composing policy, the metrics for structured outputs, and verdicts."""

import itertools
import json
import random
import sqlite3

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from shotpick import Example, Selector, read_examples
from shotpick.selecting.parts import COPIED, MAX_WORDS, of_shape, units
from shotpick_training import (
    LLM,
    EvalSettings,
    Reply,
    TrainingError,
    TrainSettings,
    evaluate,
    train,
)
from shotpick_training.methods.compose.tagger import PADDING, Tagger, word_roles
from shotpick_training.methods.compose.vocabulary import learn_vocabulary
from shotpick_training.scoring import sql
from shotpick_training.scoring.metrics import find_metric
from shotpick_training.scoring.paired import paired_test
from shotpick_training.scoring.task import infer_task
from support.planted import QUICK, PlantedLLM, parse, quick_settings
from support.rows import CASES, FILLER, ids, topic_rows

PROGRAMS = [
    Example(
        id=f"{a}-{b}-{c}",
        input=f"{a} {b} {c}",
        output=" ".join(f"f{len(w)}{w[::-1]}()" for w in (a, b, c)),
        metadata={"n": len(a)},
    )
    for a, b, c in random.Random(0).sample(list(itertools.combinations(FILLER.split(), 3)), 260)
]
POOL, UNSEEN = PROGRAMS[:200], PROGRAMS[200:]


class Assembler(LLM):
    """Writes a function if three examples show it. With `steps`, it says so token by token."""

    def __init__(self, steps):
        self.name, self.steps = f"assembler {steps}", steps

    def run(self, calls):
        for position, call in enumerate(calls):
            shown = " ".join(output for _, output in parse(call.prompt)[0])
            words = call.answers[0].split()
            ends = itertools.accumulate(len(word) + 1 for word in words)
            steps = [
                (end, -0.01 if shown.count(w) > 2 else -8, shown.count(w) > 2)
                for end, w in zip(ends, words, strict=True)
            ]
            steps.append((steps[-1][0], -0.01, True))
            right, size = all(top for *_, top in steps), len(call.prompt.split())
            yield (
                position,
                Reply(
                    size,
                    size + 3,
                    None,
                    [sum(p for _, p, _ in steps)],
                    right,
                    steps if self.steps else None,
                ),
            )


def covered(selector, times=1):
    found = selector.select_many([row.input for row in UNSEEN])
    right = [
        all(s.prompt.count(word) >= times for word in row.output.split())
        for s, row in zip(found, UNSEEN, strict=True)
    ]
    return sum(right) / len(right), sum(len(s.demonstrations) for s in found) / len(found)


@pytest.fixture(scope="module")
def composed(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("composed")
    return train(
        POOL, folder / "b", llm=None, settings=quick_settings(encoder, folder, warm_steps=300)
    )


def test_the_warm_start_shows_a_known_shape_alone_and_else_every_part(composed):
    assert (composed.manifest.policy.method, composed.summary.export_agreement) == (
        "autoselect-compose",
        1,
    )
    right, shots = covered(composed.selector)
    assert right > 0.95
    assert 2 < shots < 4  # No shape is in the pool. An answer has three parts, and the limit is 8.
    known = composed.selector.select_many([row.input for row in POOL])
    assert sum(len(s.demonstrations) for s in known) < 1.3 * len(known)


@pytest.mark.parametrize("steps", [True, False])
def test_feedback_repeats_parts_for_an_llm_that_needs_them_thrice(
    composed, encoder, tmp_path, steps
):
    settings = quick_settings(encoder, tmp_path, budget=300, warm_steps=150)
    trained = train(POOL, tmp_path / "b", llm=Assembler(steps), settings=settings)
    (right, shots), before = covered(trained.selector, 3), covered(composed.selector, 3)
    assert trained.summary.winner == "feedback"
    assert right > before[0] + 0.3
    assert shots > before[1]


def test_a_mixture_is_inherited_with_no_calls(composed, tmp_path):
    settings = TrainSettings(
        **QUICK | {"warm_steps": 300}, init_from=composed.path, cache_dir=tmp_path, index="ivf"
    )
    right, shots = covered(train(POOL, tmp_path / "b", llm=None, settings=settings).selector)
    assert right > 0.9
    assert shots < 4


@pytest.fixture(scope="module")
def edited(composed, tmp_path_factory):
    """Live edits, and the same pool built afresh."""
    live = composed.selector.edited(add=UNSEEN[:30], remove=[row.id for row in POOL[:60]])
    live.save(path := tmp_path_factory.mktemp("edited") / "b")
    return live, Selector.load(path)


@given(
    st.lists(st.sampled_from(PROGRAMS), min_size=1, max_size=25),
    st.sampled_from([None, {"n": 3}, {"n": 6}]),
    st.sampled_from([None, 60]),
)
def test_picks_keep_constraints_and_depend_on_neither_batch_nor_edits(edited, rows, filter, budget):
    live, rebuilt = edited
    options = {"filter": filter, "max_demo_tokens": budget, "exclude_query": True}
    options |= {"min_shots": 4, "max_shots": 4}
    together = live.select_many([row.input for row in rows], **options)
    for row, found in zip(rows[:3], together, strict=False):
        assert (
            ids(found)
            == ids(live.select(row.input, **options))
            == ids(rebuilt.select(row.input, **options))
        )
        assert row.id not in ids(found)
        assert all(not filter or d.metadata == filter for d in found.demonstrations)
        eligible = [e for e in live.pool if e.id != row.id and (not filter or e.metadata == filter)]
        assert (
            found.demo_tokens <= budget if budget else len(set(ids(found))) == min(4, len(eligible))
        )


def test_copied_spans_are_masked_whole():
    found = units("play rock, paper now", 'play(title="Rock, Paper")', {"play"})
    assert [unit.text for unit in found] == ["play", "(", "title", '="', COPIED, '")']


def test_parts_tell_the_order_of_an_object_s_keys():
    one, other = (
        [unit.text for unit in units("x", json.dumps(dict.fromkeys(keys, "x")), ())]
        for keys in ("abcd", "acbd")
    )
    assert set(of_shape(one)) != set(of_shape(other))


def test_a_copied_word_s_role_is_the_name_it_is_copied_under():
    questions = ["to Oslo from New York", "Rome, please", "", "far " * 99 + "Oslo"]
    answers = ['go(a="Oslo", b="New York")', 'go(b="Rome")', "go()", 'go(a="Oslo")']
    roles = word_roles(learn_vocabulary(questions, answers), questions, answers).tolist()
    assert [[role for role in line if role != PADDING] for line in roles] == [
        [0, 2, 0, 1, 1],
        [1, 0, 0],
        [],
        [0] * MAX_WORDS,
    ]


@given(st.lists(st.integers(1, 59), min_size=1, max_size=MAX_WORDS))
def test_the_tagger_reads_a_query_alike_with_padding_and_without(words):
    torch.manual_seed(0)
    tagger, vector = Tagger(4, 10, 8).eval(), torch.randn(1, 4)
    bare, padded = (tagger(vector, torch.tensor([words + [0] * n]))[0] for n in (0, 9))
    assert torch.allclose(bare, padded, atol=1e-5)


CALL = {"name": "f", "arguments": {"a": 1, "b": "x"}}


@pytest.mark.parametrize(
    ("metric", "answer", "output", "score", "credit"),
    [
        ("tool_call", '{"arguments": "{\\"b\\": \\"x\\", \\"a\\": 1.0}", "name": "f"}', CALL, 1, 1),
        ("tool_call", '{"name": "f", "arguments": {"a": true, "b": "x"}}', CALL, 0, 0.5),
        ("tool_call", '{"name": "g", "arguments": {"a": 1, "b": "x"}}', CALL, 0, 0),
        ("tool_call", "Hello", "Good day", 0, 2 / 3),
        ("json_f1", '{"a": [2, 1], "b": 3}', {"a": [1, 2], "b": 4, "c": 5}, 4 / 7, None),
        (
            "final_number",
            "3 * 4 = 12, less 2 is 11\n#### 11",
            "3 * 4 = 12, less 2\n#### 10",
            0,
            None,
        ),
        ("final_number", "It comes to 1,000.0 jars.", "So\n#### 1000", 1, None),
    ],
)
def test_metrics(metric, answer, output, score, credit):
    found, example = find_metric(metric), Example(input="q", output=output)
    assert found.compare(answer, example) == pytest.approx(score)
    assert credit is None or found.credit(answer, example) == pytest.approx(credit)


def test_metrics_are_inferred():
    assert infer_task(read_examples(CASES / "worked-answers.jsonl")).metric.name == "final_number"
    wide = [Example(input=str(n), output=dict.fromkeys("abcdefgh", n)) for n in range(9)]
    assert infer_task(wide).metric.name == "json_f1"


def test_sql_compares_results_and_can_only_read_for_a_while(tmp_path, monkeypatch):
    with sqlite3.connect(path := tmp_path / "a #1.sqlite") as db:
        db.executescript("CREATE TABLE t (n); INSERT INTO t VALUES (1), (2)")
    monkeypatch.setattr(sql, "SECONDS", 0.1)
    right = Example(input="q", output="SELECT n FROM t")
    compare = infer_task([right], database=path).metric.compare
    endless = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT {} FROM r"
    wrong = [
        "DELETE FROM t",
        f"ATTACH '{tmp_path}/b' AS b",
        "nonsense",
        "",
        *map(endless.format, ["n", "max(n)"]),
    ]
    assert [compare(answer, right) for answer in wrong] == [0] * 6
    assert compare("```sql\nselect n from t order by -n;\n```", right) == 1
    assert compare("SELECT n FROM t", Example(input="q", output="SELECT n FROM t ORDER BY -n")) == 0
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(TrainingError, match="no such table"):
        compare("SELECT 1", Example(input="q", output="SELECT 1 FROM u"))


@pytest.mark.parametrize(
    ("won", "lost", "words"),
    [(1, 0, "too few"), (4, 0, "too few"), (8, 2, "p = 0.109"), (6, 0, "beats"), (0, 9, "loses")],
)
def test_a_verdict_rests_on_an_exact_test(won, lost, words):
    assert words in paired_test(
        [1] * won + [0] * lost + [1] * 9, [0] * won + [1] * lost + [1] * 9
    ).sentence("kNN")


def test_graded_scores_are_tested_exactly():
    assert paired_test([0.1, 0.2, 0.3, 0.4, 0.5, 0.6], [0] * 6).p == 2 / 64


def test_set_methods_cover_the_query_where_neighbours_repeat_each_other(tmp_path):
    texts = [
        "red apples and green pears",
        "green pears and red apples",
        "a train to Oslo",
        "my sister",
    ]
    selector = Selector.from_examples([{"input": t, "output": "fruit"} for t in texts], max_shots=2)
    for method in ("set-bm25", "set-bsr"):
        from shotpick_training.evaluation.methods import METHODS
        from shotpick_training.evaluation.setup import Setup

        chooser = METHODS[method](Setup(selector, infer_task(list(selector.pool)), 1), None)
        chooser.configure()
        shown = chooser.select(Example(input="red apples and green pears on a train", output=""))
        assert [e.input for e in shown] == [texts[2], texts[0]]


def test_the_policy_is_compared_with_any_method_or_bundle(trained_bundle, knn_bundle, tmp_path):
    rows = [{"text": row.input, "label": row.output} for row in topic_rows(30, seed=7)]
    for against, name in (("random", "random"), (knn_bundle, "bundle topics")):
        settings = EvalSettings(["policy"], cache_dir=tmp_path, against=against)
        report = evaluate(trained_bundle, rows, llm=PlantedLLM(), settings=settings)
        gap = report.methods["policy"].score - report.methods[name].score
        assert (name in report.verdict(), len(report.won) - len(report.lost)) == (
            True,
            round(30 * gap),
        )
    assert "Won against bundle topics" in report._repr_html_()


def test_a_function_is_a_metric_and_a_row_s_context_reaches_the_llm(knn_bundle, tmp_path):
    def never(answer, example):
        return 0.25

    llm, rows = (
        PlantedLLM(),
        [{"question": "dog cat", "context": "Think of pets.", "answer": "animal"}],
    )
    report = evaluate(
        knn_bundle, rows, llm=llm, metric=never, settings=EvalSettings(["knn"], cache_dir=tmp_path)
    )
    assert report.methods["knn"].score == 0.25
    assert llm.prompts == [
        Selector.load(knn_bundle).select("dog cat", context="Think of pets.").prompt
    ]
