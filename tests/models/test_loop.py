import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shotpick import Example, Request, RequestError, Selector
from shotpick.pool import Pool, Segment
from shotpick.selecting.loop import run_loop
from shotpick.selecting.policy import KnnPolicy, PolicySpec, State
from support.rows import ids, topic_rows


def segment(examples, keys):
    tokens = [len(example.input) for example in examples]
    return Segment.of(examples, np.array(keys, np.float32), tokens)


class Toy:
    """Aims at (0, 1) and then at (0, -1), and stops after three picks."""

    spec = PolicySpec("toy", (2,), metric="inner_product", anchor=True, order="reversed")

    def start(self, queries):
        return self.advance(np.full((len(queries), 1), -1, np.float32), None)

    def advance(self, memory, picked):
        step = memory + 1
        target = np.hstack([0 * step, np.where(step == 1, 1, -1)]).astype(np.float32)
        return State(target, np.where(np.isin(step[:, 0], [0, 3]), 1.0, -1.0), step)


def test_a_toy_policy_with_anchor_inner_product_and_reversed_order():
    keys = {"east": (1, 0), "north": (0, 1), "far north": (0, 5), "south": (0, -2), "west": (-1, 0)}
    examples = [Example(id=name, input=name, output=0) for name in keys]
    pool = Pool(segment(examples, list(keys.values())), "inner_product")
    queries = np.array([[1, 0], [-1, 0]], np.float32)
    states = run_loop(Toy(), pool, queries, [Request(query="q", min_shots=0)] * 2, 4)
    # L2 would take "north". The anchor is picked although the policy starts out wanting to stop.
    assert [[pool.example(row).id for row, _ in e.shown] for e in states] == [
        ["south", "far north", "east"],
        ["south", "far north", "west"],
    ]
    assert [state.stop_reason for state in states] == ["eos", "eos"]


def test_a_nan_query_picks_nothing():
    pool = Pool(segment(topic_rows(50), np.ones((50, 2))), "l2")
    queries = np.full((1, 2), np.nan, np.float32)
    assert run_loop(KnnPolicy(2), pool, queries, [Request(query="q")], 4)[0].picks == []


def brute_force(rows, target, request):
    picked, tokens = [], 0
    ranked = sorted(rows, key=lambda row: (sum((np.array(row[1]) - target) ** 2), row[0].id))
    for example, _ in ranked:
        same_output = [other for other in picked if other.output == example.output]
        if (
            len(picked) < request.max_shots
            and example.id not in request.exclude_ids
            and not (request.exclude_query and example.input == request.query)
            and (not request.filter or example.metadata["group"] in request.filter["group"])
            and all(other.input != example.input for other in same_output)
            and len(same_output) != request.max_per_output
            and tokens + len(example.input) <= (request.max_demo_tokens or 10**6)
        ):
            picked.append(example)
            tokens += len(example.input)
    return [example.id for example in picked]


@given(
    seed=st.integers(0, 10**6),
    request=st.builds(
        Request,
        query=st.just("qq"),
        max_shots=st.integers(0, 50),
        max_demo_tokens=st.none() | st.integers(1, 40),
        filter=st.none()
        | st.fixed_dictionaries({"group": st.lists(st.integers(0, 30), max_size=3)}),
        exclude_ids=st.lists(st.integers(0, 150).map(str), max_size=40),
        exclude_query=st.booleans(),
        max_per_output=st.none() | st.integers(1, 3),
    ),
)
def test_the_loop_equals_brute_force_through_ties_edits_and_constraints(seed, request):
    rng = np.random.default_rng(seed)

    def rows(names):
        return {
            str(name): (
                Example(
                    id=str(name),
                    input="q" * int(rng.integers(1, 12)),
                    output=int(rng.integers(6)),
                    metadata={"group": int(rng.integers(30))},
                ),
                rng.integers(-2, 3, 2).tolist(),  # Few distinct keys, so ties abound.
            )
            for name in names
        }

    live = rows(rng.permutation(120))
    pool = Pool(segment(*zip(*live.values(), strict=True)), "l2")
    for _ in range(rng.integers(3)):
        gone, added = [str(n) for n in rng.choice(150, 30)], rows(rng.choice(150, 40))
        pool = pool.edited(segment(*zip(*added.values(), strict=True)), gone)
        live = {name: row for name, row in live.items() if name not in gone} | added
    target = rng.integers(-2, 3, (1, 2)).astype(np.float32)
    (state,) = run_loop(KnnPolicy(2), pool, target, [request], 4)
    picked = [pool.example(row).id for row, _ in state.picks]
    assert picked == brute_force(live.values(), target[0], request)
    assert len(pool) == len(live)


def test_answers_do_not_depend_on_the_batch(trained_bundle):
    selector = Selector.load(trained_bundle)
    requests = [
        Request(query=row.input + " red" * (n % 3), min_shots=n % 6, max_per_output=n % 3 or None)
        for n, row in enumerate(topic_rows(60, seed=5))
    ]
    assert selector.run(requests) == [selector.run([request])[0] for request in requests]


def test_min_shots_overrides_eos_and_max_shots_may_pass_the_trained_length(trained_bundle):
    selector = Selector.load(trained_bundle)
    stopped = selector.select("dog cat red old")
    assert (len(stopped.demonstrations), stopped.stop_reason) == (1, "eos")
    assert len(set(ids(selector.select("dog cat red old", min_shots=9)))) == 9
    assert len(ids(selector.select("dog cat red old", min_shots=9, max_shots=2))) == 2


def test_an_added_example_is_selectable_without_retraining(trained_bundle):
    before = Selector.load(trained_bundle)
    after = before.edited(add=[Example(id="new", input="dog cat red old", output="animal")])
    assert "new" in ids(after.select("dog cat red old", min_shots=4))
    assert (after.pool_revision, before.pool.get("new")) == (1, None)


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({"n": 1}, ["int", "list", "text"]),
        ({"n": 1.0}, ["int", "list", "text"]),
        ({"n": True}, ["bool"]),
        ({"n": ["1", None]}, ["int", "list", "null", "text"]),
        ({"n": 1, "lang": "de"}, ["int"]),
        ({"n": []}, []),
        ({"other": None}, []),
    ],
)
def test_filters(make_selector, wanted, expected):
    metadata = {
        "int": {"n": 1, "lang": "de"},
        "bool": {"n": True},
        "text": {"n": "1"},
        "null": {"n": None},
        "list": {"n": [1, 2]},
        "bare": {},
    }
    rows = [{"id": k, "input": k, "output": 0, "metadata": m} for k, m in metadata.items()]
    assert sorted(ids(make_selector(rows).select("q", filter=wanted, max_shots=9))) == expected


@pytest.mark.parametrize(
    ("query", "options", "field"),
    [
        (" ", {}, "query"),
        ("\ud800", {}, "query"),
        ({"a": "b"}, {}, "query"),
        ("x" * 40_000, {}, "query"),
        ("q", {"max_shots": 257}, "max_shots"),
        ("q", {"max_shots": True}, "max_shots"),
        ("q", {"shots": 2}, "shots"),
        ("q", {"filter": {"n": {"gt": 1}}}, "filter"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_request_names_its_field(knn_bundle, query, options, field):
    with pytest.raises(RequestError) as caught:
        Selector.load(knn_bundle).select(query, **options)
    assert caught.value.field == field
