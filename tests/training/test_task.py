import pytest
import torch

from shotpick import Example
from shotpick_training.data.output_similarity import OutputSimilarity
from shotpick_training.scoring.metrics import find_metric
from shotpick_training.scoring.task import infer_task


def rows(outputs, **more):
    return [Example(input=f"q{n}", output=output, **more) for n, output in enumerate(outputs)]


@pytest.mark.parametrize(
    ("examples", "kind", "metric"),
    [
        (rows(["lost card", "top up"] * 9), "label", "accuracy"),
        (rows([True, False] * 9), "label", "accuracy"),
        (rows([0, 1, 2] * 9), "label", "accuracy"),
        (rows(["2.6", "3.0"] * 9), "number", "mae"),
        (rows(range(40)), "number", "mae"),
        (rows("ab", choices=["a", "b"]), "choice", "accuracy"),
        (rows(f"count(river({n}))" for n in range(20)), "text", "exact_match"),
        (rows("a long answer " * 5 + str(n) for n in range(20)), "text", "token_f1"),
        (rows({"n": n % 2} for n in range(20)), "text", "json"),
    ],
)
def test_the_task_is_inferred(examples, kind, metric):
    task = infer_task(examples)
    assert (task.kind, task.metric.name) == (kind, metric)


@pytest.mark.parametrize(
    ("metric", "answer", "output", "score"),
    [
        ("accuracy", ' "Lost card".', "lost card", 1),
        ("accuracy", "not lost card", "lost card", 0),
        ("exact_match", "F(x)", "f(x)", 0),
        ("token_f1", "the red cat", "the cat sat down", 4 / 7),
        ("token_f1", "", "", 1),
        ("json", 'Sure:\n```json\n{"b": [1.0],\n "a": 2}\n```', {"a": 2, "b": [1]}, 1),
        ("json", '{"a": true}', {"a": 1}, 0),
        ("json", '{"a": 1', {"a": 1}, 0),
        ("json", '{"a":1}', '{"a": 1}', 1),
        ("mae", "about 3.5 of 5", "2", 1.5),
        ("mae", "1,000", 4, 1),
        ("mae", "no idea", 1, 4),
    ],
)
def test_metrics(metric, answer, output, score):
    compare = find_metric(metric, low=0, high=5).compare
    assert compare(answer, Example(input="q", output=output)) == pytest.approx(score)


def test_agreement_looks_past_names_that_are_copied_from_the_input():
    pairs = [("big ohio", "area(ohio)"), ("big utah", "area(utah)"), ("who ohio", "people(ohio)")]
    examples = [Example(input=question, output=answer) for question, answer in pairs]
    agreement = OutputSimilarity(examples, "text", torch.device("cpu"))(
        torch.tensor([0]), torch.arange(3)
    )
    assert agreement[0, 1] == pytest.approx(1)
    assert agreement[0, 2] < 0.5
