"""Inside the real frameworks, as far as the prompt that a stand-in LLM receives."""

import asyncio

import dspy
import pydantic
import pytest
from dspy.utils import DummyLM
from langchain_core import prompts
from langchain_core.language_models import ParrotFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from llama_index.core import PromptTemplate
from llama_index.core.llms import MockLLM

from shotpick import Client, Example, RequestError, Selector, build_index
from shotpick.adapters.dspy import ShotpickPredict
from shotpick.adapters.langchain import ShotpickExampleSelector
from shotpick.adapters.llamaindex import few_shot_examples
from support.servers import ADMIN_KEY, WRITABLE, Server

QUERY = "dog cat horse sheep"
# In prompt order, which is nearest last. Only the first has the hint that DSPy's signature wants.
ROWS = [
    Example(input="dog oslo rome lima {input}", output={"n": 1}, metadata={"hint": "far"}),
    Example(input="dog cat horse {{x}", output="say {query_str}"),
    Example(input=QUERY, output=None),
]
PAIRS = [(ROWS[0].input, '{"n": 1}'), (ROWS[1].input, ROWS[1].output), (QUERY, "null")]
SHOWN = "\n\n".join(f"Input: {given}\nOutput: {output}" for given, output in PAIRS)


@pytest.fixture(scope="module", params=["bundle", "url"])
def source(request, tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("adapters") / "pool"
    build_index(ROWS, folder, encoder=str(encoder))
    if request.param == "bundle":
        yield folder
    else:
        with Server(folder, env=WRITABLE) as server:
            yield server.url


@pytest.mark.parametrize("syntax", ["f-string", "jinja2"])
def test_langchain_string_template(source, syntax):
    prompt = prompts.FewShotPromptTemplate(
        example_selector=ShotpickExampleSelector(source),
        example_prompt=prompts.PromptTemplate.from_template("Input: {input}\nOutput: {output}"),
        suffix="Input: {input}" if syntax == "f-string" else "Input: {{ input }}",
        input_variables=["input"],
        template_format=syntax,
    )
    chain, expected = prompt | ParrotFakeChatModel(), f"{SHOWN}\n\nInput: {QUERY}"
    assert chain.invoke({"input": QUERY}).content == expected
    assert asyncio.run(chain.ainvoke({"input": QUERY})).content == expected


def test_langchain_chat_template(source):
    shots = prompts.FewShotChatMessagePromptTemplate(
        example_selector=ShotpickExampleSelector(source, input_key="q", output_key="a"),
        example_prompt=prompts.ChatPromptTemplate([("human", "{q}"), ("ai", "{a}")]),
        input_variables=["q"],
    )
    prompt = prompts.ChatPromptTemplate([shots, ("human", "{q}")])
    for value in (prompt.invoke({"q": QUERY}), asyncio.run(prompt.ainvoke({"q": QUERY}))):
        assert [m.content for m in value.messages] == [*(t for pair in PAIRS for t in pair), QUERY]


def test_langchain_add_example(source):
    remote = isinstance(source, str) and Client(source, api_key=ADMIN_KEY)
    selector = ShotpickExampleSelector(remote or source, max_shots=1)
    example = {"input": "pear {plum}", "output": "fruit", "team": "a"}
    name = asyncio.run(selector.aadd_example(example))
    assert selector.select_examples({"input": "pear plum"}) == [example]
    with pytest.raises(RequestError, match="input_key"):
        selector.select_examples({"question": "pear"})
    if remote:
        remote.remove(name)


@pytest.mark.parametrize("adapter", [dspy.ChatAdapter(), dspy.XMLAdapter()])
@pytest.mark.parametrize("wrap", [str, dspy.ChainOfThought])
def test_dspy_keeps_order_although_demos_lack_fields(source, wrap, adapter):
    program = ShotpickPredict(wrap("hint, question -> answer"), source).deepcopy()
    fields = ["answer"] if wrap is str else ["plan", "answer"]
    llm = DummyLM([dict.fromkeys(fields, "animal")] * 2, adapter=adapter)
    with dspy.context(lm=llm, adapter=adapter):
        assert program(hint="none", question=QUERY).answer == "animal"
        assert asyncio.run(program.acall(hint="none", question=QUERY)).answer == "animal"
    for call in (llm.history[0], llm.history[-1]):
        turns = [message["content"] for message in call["messages"][1:-1]]
        expected = [text for pair in PAIRS for text in pair]
        assert all(f"\n{text}\n" in f"{turn}\n" for text, turn in zip(expected, turns, strict=True))


def test_llamaindex(source):
    mapping = {"examples": few_shot_examples(source)}
    prompt = PromptTemplate("{examples}\n\n{verb}: {query_str}", function_mappings=mapping)
    echoed = MockLLM().predict(prompt.partial_format(verb="Input"), query_str=QUERY)
    assert echoed == f"{SHOWN}\n\nInput: {QUERY}"


def test_inputs_with_named_fields(make_bundle):
    bundle = make_bundle([{"input": {"a": "dog", "b": "cat"}, "output": 1}])
    found = ShotpickExampleSelector(bundle).select_examples({"a": "x", "b": "y", "other": "z"})
    assert found == [{"a": "dog", "b": "cat", "output": "1"}]


def test_llamaindex_s_default_query_engine(source):
    from llama_index.core import Document, SummaryIndex

    mapping = {"examples": few_shot_examples(source)}
    prompt = PromptTemplate("{context_str}\n{examples}\n{query_str}", function_mappings=mapping)
    index = SummaryIndex.from_documents([Document(text="A dog")])
    assert (
        SHOWN in index.as_query_engine(llm=MockLLM(), text_qa_template=prompt).query(QUERY).response
    )


@pytest.mark.parametrize("opened", [False, True])
def test_a_dspy_program_is_saved_whole_with_its_compiled_demos(source, tmp_path, opened):
    location = (Client if isinstance(source, str) else Selector.load)(source) if opened else source
    program = ShotpickPredict("question -> answer", location)
    program.predict.demos = [dspy.Example(question="compiled", answer="demo")]
    program.save(tmp_path, save_program=True)
    llm = DummyLM([{"answer": "animal"}])
    with dspy.context(lm=llm):
        dspy.load(str(tmp_path), allow_pickle=True)(question=QUERY)
    turns = [message["content"] for message in llm.history[0]["messages"]]
    assert ("compiled" in turns[1], len(turns)) == (True, 10)


def test_dspy_fills_the_fields_that_an_output_names_and_takes_any_input(make_bundle):
    class Ticket(pydantic.BaseModel):
        text: str

    class Route(dspy.Signature):
        ticket: Ticket = dspy.InputField()
        history: dspy.History = dspy.InputField()
        queue: str = dspy.OutputField()
        urgency: str = dspy.OutputField()

    program = ShotpickPredict(
        Route, make_bundle([{"input": "dog", "output": {"queue": "billing"}}])
    )
    llm = DummyLM([{"queue": "a", "urgency": "b"}])
    with dspy.context(lm=llm):
        program(ticket=Ticket(text="dog"), history=dspy.History(messages=[{"ticket": "cat"}]))
    shown = llm.history[0]["messages"][2]["content"]
    assert shown.index("billing") < shown.index("urgency")
    assert "{" not in shown


def test_langchain_messages_as_the_query(source):
    talk = [HumanMessage("oslo"), AIMessage("city"), HumanMessage(QUERY)]
    for query in (talk, talk[-1]):
        assert (
            ShotpickExampleSelector(source).select_examples({"input": query})[-1]["input"] == QUERY
        )


def test_a_mustache_template_with_templates(source):
    def mustache(text):
        return prompts.PromptTemplate.from_template(text, template_format="mustache")

    prompt = prompts.FewShotPromptWithTemplates(
        example_selector=ShotpickExampleSelector(source),
        example_prompt=prompts.PromptTemplate.from_template("Input: {input}\nOutput: {output}"),
        suffix=mustache("Input: {{input}}"),
        input_variables=["input"],
        template_format="mustache",
    )
    assert prompt.format(input=QUERY) == f"{SHOWN}\n\nInput: {QUERY}"
