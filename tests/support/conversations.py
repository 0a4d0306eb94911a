"""One conversation, written as each source logs it.

A conversation is a list of exchanges: a question, the calls with their results, and the reply.
"""

import json


def _each(talk, user, calls, results, reply):
    turns = []
    for number, (asked, made, said) in enumerate(talk):
        numbered = [(f"c{number}_{i}", *call) for i, call in enumerate(made)]
        turns += [user(asked), *(calls(numbered) + results(numbered) if made else []), reply(said)]
    return turns


def _text(role):
    return lambda text: {"role": role, "content": text}


def _function(name, arguments):
    return {"name": name, "arguments": json.dumps(arguments)}


def openai(talk):
    return _each(
        talk,
        _text("user"),
        lambda made: [
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [
                    {"id": i, "type": "function", "function": _function(n, a)}
                    for i, n, a, _ in made
                ],
            }
        ],
        lambda made: [{"role": "tool", "tool_call_id": i, "content": r} for i, _, _, r in made],
        _text("assistant"),
    )


def _in_parts(key, assistant, text, call, result, results_role="user"):
    return lambda talk: _each(
        talk,
        lambda asked: {"role": "user", key: [text(asked)]},
        lambda made: [{"role": assistant, key: [call(i, n, a) for i, n, a, _ in made]}],
        lambda made: [{"role": results_role, key: [result(i, n, r) for i, n, _, r in made]}],
        lambda said: {"role": assistant, key: [text(said)]},
    )


anthropic = _in_parts(
    "content",
    "assistant",
    lambda text: {"type": "text", "text": text},
    lambda i, n, a: {"type": "tool_use", "id": i, "name": n, "input": a},
    lambda i, n, r: {"type": "tool_result", "tool_use_id": i, "content": r},
)
gemini = _in_parts(
    "parts",
    "model",
    lambda text: {"text": text},
    lambda i, n, a: {"functionCall": {"name": n, "args": a}},
    lambda i, n, r: {"functionResponse": {"name": n, "response": {"output": r}}},
)
bedrock = _in_parts(
    "content",
    "assistant",
    lambda text: {"text": text},
    lambda i, n, a: {"toolUse": {"toolUseId": i, "name": n, "input": a}},
    lambda i, n, r: {"toolResult": {"toolUseId": i, "content": [{"text": r}]}},
)
opentelemetry = _in_parts(
    "parts",
    "assistant",
    lambda text: {"type": "text", "content": text},
    lambda i, n, a: {"type": "tool_call", "id": i, "name": n, "arguments": a},
    lambda i, n, r: {"type": "tool_call_response", "id": i, "response": r},
    "tool",
)


def responses(talk):
    return _each(
        talk,
        _text("user"),
        lambda made: [
            {"type": "reasoning", "id": "rs", "summary": []},
            *({"type": "function_call", "call_id": i, **_function(n, a)} for i, n, a, _ in made),
        ],
        lambda made: [
            {"type": "function_call_output", "call_id": i, "output": r} for i, _, _, r in made
        ],
        lambda said: {
            "type": "message",
            "id": "m",
            "status": "completed",
            "role": "assistant",
            "content": [{"type": "output_text", "text": said, "annotations": []}],
        },
    )


def sharegpt(talk):
    return _each(
        talk,
        lambda asked: {"from": "human", "value": asked},
        lambda made: [
            {
                "from": "function_call",
                "value": json.dumps([{"name": n, "arguments": a} for _, n, a, _ in made]),
            }
        ],
        lambda made: [{"from": "observation", "value": r} for *_, r in made],
        lambda said: {"from": "gpt", "value": said},
    )


def _langchain(talk):
    from langchain_core.messages import convert_to_messages

    return convert_to_messages(openai(talk))


def _langchain_dicts(talk):
    from langchain_core.messages import messages_to_dict

    return messages_to_dict(_langchain(talk))


def _langchain_dumped(talk):
    from langchain_core.load import dumpd

    return dumpd(_langchain(talk))


def _split(turns, shape):
    return shape(turns[:-1], turns[-1])


ROWS = {
    "openai": lambda talk: {"messages": openai(talk)},
    "openai request and response": lambda talk: _split(
        openai(talk),
        lambda asked, said: {
            "request": {"model": "m", "messages": asked},
            "response": {"choices": [{"message": said, "finish_reason": "stop"}]},
        },
    ),
    "responses": lambda talk: _split(responses(talk), lambda a, s: {"input": a, "output": [s]}),
    "anthropic": lambda talk: {"messages": anthropic(talk)},
    "gemini": lambda talk: _split(
        gemini(talk), lambda a, s: {"contents": a, "response": {"candidates": [{"content": s}]}}
    ),
    "bedrock": lambda talk: _split(
        bedrock(talk), lambda a, s: {"messages": a, "output": {"message": s}}
    ),
    "opentelemetry": lambda talk: _split(
        opentelemetry(talk),
        lambda a, s: {
            "attributes": {
                "gen_ai.input.messages": json.dumps(a),
                "gen_ai.output.messages": json.dumps([s]),
            }
        },
    ),
    "langfuse": lambda talk: _split(
        openai(talk), lambda a, s: {"input": {"messages": a}, "output": s}
    ),
    "langchain": lambda talk: {"messages": [turn.model_dump() for turn in _langchain(talk)]},
    "langchain dicts": lambda talk: {"messages": _langchain_dicts(talk)},
    "langsmith": lambda talk: _split(
        _langchain_dumped(talk),
        lambda a, s: {"inputs": {"messages": [a]}, "outputs": {"generations": [[{"message": s}]]}},
    ),
    "sharegpt": lambda talk: {"conversations": sharegpt(talk)},
    "prompt and completion": lambda talk: _split(
        openai(talk), lambda a, s: {"prompt": a, "completion": [s]}
    ),
    "preferences": lambda talk: _split(
        openai(talk),
        lambda a, s: {"chosen": [*a, s], "rejected": [*a, s | {"content": "No."}]},
    ),
    "openai preferences": lambda talk: _split(
        openai(talk),
        lambda a, s: {
            "input": {"messages": a},
            "preferred_output": [s],
            "non_preferred_output": [s | {"content": "No."}],
        },
    ),
    "any name": lambda talk: {"run": {"trajectory": openai(talk)}},
}
