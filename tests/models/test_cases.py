"""Faults that users have reported in other example selectors."""

import json
import os
import shutil

import pytest

from shotpick import Example, Selector
from shotpick.encoders.transformer import TransformerEncoder
from support.rows import ids, topic_rows
from support.servers import shotpick


def named(*words):
    return [{"id": word, "input": word, "output": "x"} for word in words]


def test_braces_in_examples_stay_verbatim(make_selector):
    outputs = ['{"n": 1}', "say {input}", "{{output}} {0} \\1 \\g<0>"]
    selector = make_selector([{"input": f"q {{output}} {o}", "output": o} for o in outputs])
    selection = selector.select("{input} {choices}", context="{x}")
    assert sorted(d.output for d in selection.demonstrations) == sorted(outputs)
    for output in outputs:
        assert f"Input: q {{output}} {output}\nOutput: {output}\n\n" in selection.prompt
    assert selection.prompt.endswith("{x}\n\nInput: {input} {choices}\nOutput:")


@pytest.mark.parametrize(
    "output", [4, 4.0, "4", True, None, [1, "é"], {"z": 1, "a": {"b": None}}, 10**30, ""]
)
def test_json_outputs_come_back_the_same(make_selector, output):
    selection = make_selector([{"input": "2+2", "output": output}]).select("2+3")
    returned = json.loads(selection.model_dump_json())["demonstrations"][0]["output"]
    assert json.dumps(returned) == json.dumps(output)
    shown = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
    assert f"Output: {shown}\n" in selection.prompt


def test_exclude_query_drops_every_copy_and_still_fills_the_prompt(make_selector):
    rows = [*named("apple", "pear", "plum"), {"id": "twin", "input": "apple", "output": "y"}]
    selection = make_selector(rows).select("apple", exclude_query=True, max_shots=2)
    assert sorted(ids(selection)) == ["pear", "plum"]


def test_exclude_query_compares_choices_too(make_selector):
    rows = [{"id": c, "input": "pick", "output": c, "choices": [c, "z"]} for c in "ab"]
    assert ids(make_selector(rows).select("pick", choices=["a", "z"], exclude_query=True)) == ["b"]


def test_the_same_example_twice_has_one_id(make_selector):
    selector = make_selector([{"input": "apple", "output": "x"}] * 2)
    assert len(selector.pool) == 1
    assert len(selector.edited(add=[Example(input="apple", output="x")]).pool) == 1


def test_equal_content_under_two_ids_is_shown_once(make_selector):
    rows = [{"id": name, "input": "apple", "output": "x"} for name in "ba"]
    selector = make_selector([*rows, *named("pear")])
    assert len(selector.pool) == 3
    assert ids(selector.select("apple")) == ["pear", "a"]


def test_small_and_empty_pools(make_selector):
    selector = make_selector(named("apple", "pear"))
    short = selector.select("apple", max_shots=5)
    assert (ids(short), short.stop_reason) == (["pear", "apple"], "pool_exhausted")
    none = selector.select("apple", max_shots=0)
    assert (ids(none), none.prompt) == ([], "Input: apple\nOutput:")
    emptied = selector.edited(remove=["apple", "pear"]).select("apple")
    assert (ids(emptied), emptied.stop_reason) == ([], "pool_exhausted")


def test_a_filter_finds_rare_far_rows(make_selector):
    english = [
        {"input": f"my card is late {n}", "output": "x", "metadata": {"lang": "en"}}
        for n in range(100)
    ]
    german = [{**row, "metadata": {"lang": "de"}} for row in named("hund", "katze")]
    selection = make_selector(english + german).select(
        "my card is late", filter={"lang": "de"}, max_shots=2
    )
    assert sorted(ids(selection)) == ["hund", "katze"]


def test_a_token_budget_skips_the_long_example(make_selector):
    rows = [
        {"id": "long", "input": "reset my password please now " * 10, "output": "account"},
        {"id": "short", "input": "change my password", "output": "account"},
    ]
    selector = make_selector(rows)
    assert ids(selector.select("reset my password please now", max_shots=1)) == ["long"]
    selection = selector.select("reset my password please now", max_demo_tokens=20)
    assert (ids(selection), selection.stop_reason) == (["short"], "max_demo_tokens")
    assert 0 < selection.demo_tokens <= 20


def test_max_per_output_reaches_the_rare_label(make_selector):
    rows = [{"input": f"hello friend {n}", "output": "ok"} for n in range(9)]
    selector = make_selector([*rows, {"input": "win money", "output": "spam"}])
    selection = selector.select("hello friend", max_shots=2, max_per_output=1)
    assert [d.output for d in selection.demonstrations] == ["spam", "ok"]


def test_a_copied_bundle_answers_the_same_offline_in_a_new_process(trained_bundle, tmp_path):
    copy = shutil.copytree(trained_bundle, tmp_path / "elsewhere")
    env = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    done = shotpick("select", copy, "dog cat red", "--json", "--min-shots", 4, env=env)
    expected = ids(Selector.load(trained_bundle).select("dog cat red", min_shots=4))
    assert [d["id"] for d in json.loads(done.stdout)["demonstrations"]] == expected
    assert len(expected) == 4


def test_loading_embeds_no_example(make_bundle, monkeypatch):
    bundle, embedded, run = make_bundle(topic_rows(50)), [], TransformerEncoder.pooled
    monkeypatch.setattr(
        TransformerEncoder, "pooled", lambda self, ids: embedded.extend(ids) or run(self, ids)
    )
    Selector.load(bundle)
    assert len(embedded) == 1  # One dummy text, to learn the encoder's width.
