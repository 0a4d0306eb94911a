"""Each method of `shotpick eval` on a case whose answer is known."""

import numpy as np
import pytest

from shotpick import Example, Selector
from shotpick_training.evaluation.methods import METHODS
from shotpick_training.evaluation.methods.ease import transport
from shotpick_training.evaluation.setup import Setup
from shotpick_training.scoring.scorer import TrialResult
from shotpick_training.scoring.task import infer_task
from support.rows import topic_rows

QUERY = Example(id="q", input="dog cat", output="secret")
ORDER = ["c", "a", "b"]


def outcome(sure=0.9, score=0.0, answer="x"):
    return TrialResult(score, score, 1, answer, (sure, 1 - sure))


def names(examples):
    return [example.id for example in examples]


def pool(**inputs):
    return [Example(id=name, input=text, output="x") for name, text in inputs.items()]


@pytest.fixture
def run(make_selector):
    def run(name, rows, shots, llm=None, budget=None, query=QUERY, validation=()):
        selector = make_selector(rows, max_shots=shots)
        setup = Setup(selector, infer_task(rows, "label"), 1, validation)
        method = METHODS[name](setup, lambda trials: [llm(q, names(s)) for q, s in trials], budget)
        method.configure()
        shown = names(method.select(query))
        assert method.calls <= method.upfront_calls + method.calls_per_query
        return shown

    return run


NEAR = pool(a="dog cat", b="dog cat red", c="dog cat red old", d="dog oslo", e="plum saw")
ABC = pool(a="dog", b="cat red", c="plum")
VALIDATION = [Example(id=str(n), input=f"v{n}", output="x") for n in range(6)]


def test_zero_shot(run):
    assert run("zero-shot", NEAR, 2) == []


def test_random_is_seeded_varied_and_never_the_query(run):
    assert sorted(run("random", NEAR, 5)) == ["b", "c", "d", "e"]
    rows = topic_rows(50)
    assert run("random", rows, 4) == run("random", rows, 4) != run("random", rows, 4, query=rows[0])


def test_bm25_prefers_the_rare_word_and_puts_it_last(run):
    rows = pool(a="dog red", b="dog old", c="cat red", d="dog dog", e="plum saw", f="saw red")
    assert run("bm25", rows, 2) == ["d", "c"]
    assert len(run("bm25", rows, 2, query=Example(input="?!", output="x"))) == 2


def test_knn_puts_the_nearest_last_and_leaves_out_the_query(run):
    assert run("knn", NEAR, 2) == ["c", "b"]


def test_mmr_skips_the_near_duplicate(run):
    rows = pool(a="dog dog dog cat", b="dog dog dog dog cat", c="cat red", d="plum saw")
    assert run("knn", rows, 2) == ["b", "a"]
    assert run("mmr", rows, 2) == ["c", "a"]


def test_the_probe_overrules_a_mislabelled_neighbour(run):
    rows = [*topic_rows(150), Example(id="odd", input="dog cat horse", output="city")]
    query = Example(input="dog cat horse horse", output="secret")
    assert run("knn", rows, 1, query=query) == ["odd"]
    labels = {row.id: row.output for row in rows}
    assert [labels[name] for name in run("knn-probe", rows, 3, query=query)] == ["animal"] * 3


def test_max_entropy_adds_what_the_llm_is_least_sure_of_given_the_prefix(run):
    def llm(query, shown):
        return outcome(0.5 if (query.id, shown) in [("d", []), ("b", ["d"])] else 0.9)

    assert run("max-entropy", NEAR, 2, llm) == ["d", "b"]


def test_the_greedy_oracle_follows_the_validation_score(run):
    def llm(query, shown):
        return outcome(score=float(shown in (["e"], ["e", "c"])))

    assert run("greedy-oracle", NEAR, 2, llm, validation=VALIDATION) == ["e", "c"]


def test_globale_wants_balanced_predictions_and_locale_unsure_ones(run):
    def llm(query, shown):
        if shown == ORDER:
            return outcome(0.99, answer="xy"[int(query.id) % 2])
        return outcome(0.55 if shown == ORDER[::-1] else 0.9)

    assert run("globale", ABC, 3, llm, validation=VALIDATION) == ORDER
    assert run("locale", ABC, 3, llm, validation=VALIDATION) == ORDER[::-1]


@pytest.mark.parametrize(
    ("name", "sure"),
    [("re-ordering", 0.5), ("topk+locale", 0.5), ("mdl", 0.99), ("topk+mdl", 0.99)],
)
def test_per_query_methods_find_the_planted_order(run, name, sure):
    assert run(name, ABC, 3, lambda q, shown: outcome(sure if shown == ORDER else 0.8)) == ORDER


@pytest.mark.parametrize(("name", "source"), [("re-ordering", "random"), ("topk+locale", "knn")])
def test_orderers_keep_their_sources_examples(run, name, source):
    rows = topic_rows(40)
    assert sorted(run(name, rows, 3, lambda *_: outcome())) == sorted(run(source, rows, 3))


def test_topk_mdl_looks_at_ten_neighbours(run):
    rows = topic_rows(40)
    tenth = run("knn", rows, 10)[0]
    assert run("topk+mdl", rows, 1, lambda q, s: outcome(0.99 if s == [tenth] else 0.6)) == [tenth]


def test_datamodel_finds_the_helpful_examples_and_the_hybrid_stays_among_them(run):
    rows = pool(**{name: f"dog {name}" for name in "abcd"}, e="saw", f="plum", g="oslo", h="rome")

    def llm(query, shown):
        return outcome(
            0.99 if shown in (["a", "b"], ["h", "e"]) else 0.6, len({*shown} & {*"efgh"})
        )

    assert {*run("datamodel", rows, 2, llm, validation=VALIDATION)} < {*"efgh"}
    assert run("datamodel+topk+mdl", rows, 2, llm, 2000, validation=VALIDATION) == ["h", "e"]


def test_the_controls(trained_bundle, knn_bundle):
    def method(name, bundle):
        selector = Selector.load(bundle)
        return METHODS[name](Setup(selector, infer_task(list(selector.pool)), 1), None)

    stopped, full = (method(n, trained_bundle).select(QUERY) for n in ("policy", "policy-fixed"))
    assert (len(stopped), len(full), full[-1:]) == (1, 8, stopped)
    kept, moved = (
        names(method(n, knn_bundle).select(QUERY)) for n in ("policy", "policy-shuffled")
    )
    assert kept != moved
    assert sorted(kept) == sorted(moved)
    majority = method("policy-majority", knn_bundle)
    votes = [
        [Example(input="i", output=output) for output in outputs] for outputs in ("aab", "abab")
    ]
    assert [majority.answer(shown) for shown in votes] == ["a", "b"]


STYLED = topic_rows(120, styles=("alpha", "omega", "delta"))
STYLE = {row.id: row.input.split()[-1] for row in STYLED}


@pytest.mark.parametrize("name", ["epr", "ceil"])
def test_learned_retrievers_come_to_prefer_the_style_that_helps(run, name):
    def llm(query, shown):
        return outcome(score=sum(STYLE[one] == "omega" for one in shown) / len(shown))

    query = Example(input="dog cat alpha", output="secret")
    assert "omega" not in map(STYLE.get, run("knn", STYLED, 2, query=query))
    assert [*map(STYLE.get, run(name, STYLED, 2, llm, query=query))] == ["omega"] * 2


def test_ceil_passes_over_a_twin_of_its_first_pick(run):
    rows = pool(a="dog dog cat", b="dog cat dog", c="dog cat red", d="plum", e="saw")
    assert sorted(run("knn", rows, 2)) == ["a", "b"]
    assert "c" in run("ceil", rows, 2, lambda *_: outcome(), 20)


def test_actrl_takes_the_kind_of_candidate_that_paid_and_then_stops(run):
    def llm(query, shown):
        score = float(len(shown) == 1 and STYLE[shown[0]] == "omega")
        return outcome(0.5 if STYLE.get(query.id) == "omega" else 0.99, score)

    assert [*map(STYLE.get, run("actrl", STYLED, 3, llm, validation=VALIDATION))] == ["omega"]


def test_ease_finds_a_sequence_that_few_random_draws_would(run):
    def llm(query, shown):
        return outcome(score=sum(STYLE[one] == "omega" for one in shown) / 4)

    assert [*map(STYLE.get, run("ease", STYLED, 4, llm, 120, validation=VALIDATION))] == [
        "omega"
    ] * 4


def test_transport_needs_every_row_covered():
    rows = np.eye(2, dtype=np.float32).repeat(3, 0)
    assert [transport(rows[picked], rows) for picked in ([0, 3], [0, 1])] == [0, 0.5]


def test_contriever_ranks_by_the_inner_product_and_not_the_cosine(run, encoder, monkeypatch):
    monkeypatch.setattr(METHODS["contriever"], "source", str(encoder))
    rows = pool(a="cat dog", b="dog dog dog cat cat cat cat", c="plum")
    assert run("knn", rows, 2) == ["b", "a"]
    assert run("contriever", rows, 2) == ["a", "b"]
