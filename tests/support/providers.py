"""Hosted models' habits, as their SDKs and users' reports describe them, on top of `MockLLM`."""

import json

from shotpick.conversations.writing import spoken
from support.mock_llm import MockLLM, tokens
from support.planted import topic
from support.rows import TOPICS


def right_topic(body):
    asked = (body.get("prompt") or spoken(body["messages"][-1])).rpartition("Input: ")[2]
    return topic(asked) if asked.split()[0] in " ".join(TOPICS.values()).split() else "four"


class Provider(MockLLM):
    """Always right, after `thinking(body)` tokens of thought that it shows as `style` says.

    `intercept(path, body)` may answer first. `spent` adds up what it would bill.
    """

    def __init__(
        self,
        thinking=lambda body: 0,
        style="hidden",
        answer=right_topic,
        intercept=None,
        context=10**6,
    ):
        super().__init__()
        self.thinking, self.style, self.answer, self.context = thinking, style, answer, context
        self.intercept, self.spent = intercept or (lambda path, body: None), []

    def _respond(self, path, body, headers):
        if reply := self.intercept(path, body):
            return *reply, {}
        if "messages" not in body:
            return 404, {"error": "no such route"}, {}
        cap = body.get("max_tokens") or body["max_completion_tokens"]
        answer, thought = self.answer(body), self.thinking(body)
        written = thought + len(json.dumps(answer)) // 4 + 1
        read = sum(
            3 + len(spoken(turn) or json.dumps(turn["content"])) // 4 for turn in body["messages"]
        )
        read = min(self.context, read + len(json.dumps(body.get("tools", ""))) // 4)
        self.spent.append((read, min(cap, written)))
        if written > cap and self.style == "400":
            message = (
                "Could not finish the message because max_tokens or model output limit was reached."
            )
            return 400, {"error": {"message": message}}, {}
        shape = self._anthropic if path.endswith("/messages") else self._openai
        return 200, shape(body, "" if written > cap else answer, thought, *self.spent[-1]), {}

    def _anthropic(self, body, answer, thought, read, written):
        blocks = [{"type": "thinking", "thinking": "Hmm", "signature": "s"}] * bool(thought)
        if isinstance(answer, dict):
            blocks.append(
                {
                    "type": "tool_use",
                    "id": "t",
                    "name": answer["name"],
                    "input": answer["arguments"],
                }
            )
        elif answer:
            blocks.append({"type": "text", "text": answer})
        usage = {"input_tokens": read, "output_tokens": written}
        return {
            "role": "assistant",
            "content": blocks,
            "stop_reason": "end_turn" if answer else "max_tokens",
            "usage": usage,
        }

    def _openai(self, body, answer, thought, read, written):
        message = {"role": "assistant", "content": answer}
        choice = {"message": message, "finish_reason": "stop" if answer else "length"}
        if isinstance(answer, dict):
            function = {"name": answer["name"], "arguments": json.dumps(answer["arguments"])}
            message |= {
                "content": None,
                "tool_calls": [{"id": "t", "type": "function", "function": function}],
            }
        elif self.style == "inline":
            message["content"] = "<think>It may be a tool" + (answer and f"</think>\n\n{answer}")
        elif self.style == "logprobs":
            message["reasoning"] = "tool or city"
            said = ["<think>", *tokens(message["reasoning"]), "</think>", answer, "<|im_end|>"]
            tops = [[{"token": t, "logprob": -0.1}, {"token": "tool", "logprob": -3}] for t in said]
            choice["logprobs"] = {"content": [{**top[0], "top_logprobs": top} for top in tops]}
        return {"choices": [choice], "usage": {"prompt_tokens": read, "completion_tokens": written}}
