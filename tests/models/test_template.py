import pytest
from hypothesis import given
from hypothesis import strategies as st

from shotpick import DataError, Example, RequestError, Template
from support.rows import ids

text = st.text(st.sampled_from("ab{}\\1\n é"), min_size=1).filter(str.strip) | st.just("{output}")


@given(question=text, answer=text, query=text, instruction=text)
def test_values_are_never_template_syntax(question, answer, query, instruction):
    template = Template("{{Q}} {input} -> {output};", instruction)
    prompt = template.prompt([Example(input=question, output=answer)], query)
    assert prompt == f"{instruction}\n\n{{Q}} {question} -> {answer};\n\n{{Q}} {query} ->"


@pytest.mark.parametrize(
    "bad", ["{input}", "{output}", "{output} {input}", "{input}{output}{output}"]
)
def test_unusable_templates_are_refused(bad):
    with pytest.raises(DataError, match="template"):
        Template(bad)


def test_choices_are_shown_even_if_the_template_does_not_ask():
    assert Template().question("q", ["a", "b"]) == "Input: q\nChoices:\n- a\n- b\nOutput:"
    assert Template("{input} = {output}").question("q", ["a"]) == "Choices:\n- a\nq ="
    assert Template("{choices}|{input}|{output}").question("q", ["a"]) == "- a|q|"


def test_chat_formats(make_selector):
    rows = [{"input": "hi", "output": {"z": 1, "a": "é"}}]
    selector = make_selector(rows, template=Template(instruction="Be brief."))
    turns = [
        {"role": "user", "content": "Input: hi\nOutput:"},
        {"role": "assistant", "content": '{"z": 1, "a": "é"}'},
        {"role": "user", "content": "schema\n\nInput: yo\nOutput:"},
    ]
    openai = selector.select("yo", context="schema", format="messages").model_dump()
    assert openai["messages"] == [{"role": "system", "content": "Be brief."}, *turns]
    assert not {"prompt", "system"} & openai.keys()
    anthropic = selector.select("yo", context="schema", format="anthropic")
    assert (anthropic.system, anthropic.messages) == ("Be brief.", turns)


def test_named_fields_and_embed_fields(make_selector):
    rows = [
        {"id": "a", "input": {"ask": "dog", "table": "plum plum plum"}, "output": 1},
        {"id": "b", "input": {"ask": "plum", "table": "dog dog dog"}, "output": 2},
    ]
    selector = make_selector(
        rows, template=Template("{table}: {ask}? {output}", embed_fields=("ask",))
    )
    selection = selector.select({"table": "dog dog dog", "ask": "dog"}, max_shots=1)
    assert ids(selection) == ["a"]
    assert selection.prompt == "plum plum plum: dog? 1\n\ndog dog dog: dog?"
    with pytest.raises(RequestError, match="lacks the field 'table'"):
        selector.select({"ask": "dog"})
    with pytest.raises(RequestError, match="is text"):
        selector.select("dog")


def test_the_order_of_a_querys_fields_changes_nothing(make_selector):
    selector = make_selector([{"input": {"z": "dog", "a": 2}, "output": 1}])
    assert selector.select({"a": 3, "z": "cat"}) == selector.select({"z": "cat", "a": 3})
    assert selector.select({"a": 3, "z": "cat"}).prompt.endswith("Input: z: cat\na: 3\nOutput:")
