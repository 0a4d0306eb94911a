"""Servers with OpenAI's API: OpenAI itself, vLLM, llama.cpp, Ollama and others."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

from shotpick.values import as_text
from shotpick.values.tools import Tool, as_output, as_tools, calls_of
from shotpick_training.errors import LLMError
from shotpick_training.llm import logprobs, responses
from shotpick_training.llm.base import Call, Reply
from shotpick_training.llm.remote import (
    Connection,
    EmptyReplyError,
    OutOfRoomError,
    RefusedError,
    RemoteLLM,
    UnreachableError,
    counted,
    cut_short,
)
from shotpick_training.llm.thinking import after_thinking, answer_positions, thinks_aloud

_PROBE = "Count on: one, two, three,"
_PROBE_TOOLS = as_tools([{"name": "stop_counting"}])
_MOST_ECHOED = 8  # Each echoed answer repeats the prompt; with more, one generation is cheaper.
_MOST_LOGPROBS = 5  # That OpenAI's /completions allows.
_BAD_REQUEST = (400, 403, 422)
_NO_SUCH_ROUTE = (*_BAD_REQUEST, 404, 405)


class OpenAILLM(RemoteLLM):
    """A model behind an OpenAI-compatible server.

    Probes what the server really does, and then uses the best of three ways to score.

    `echo` scores given answers exactly; `top_logprobs` estimates label probabilities from one
    generation; failing both, the generated text is the answer.
    """

    def __init__(self, model: str, connection: Connection, format: str | None = None) -> None:
        self._connect(model, connection)
        self._fixed: dict[str, Any] = {"model": model, "temperature": 0}
        self._length_field = "max_tokens"
        self._responses = self._takes_tools = False
        self._echo = format != "messages" and self._probe_echo()
        self.chat = format == "messages" or (format is None and not self._echo)
        self._asks: dict[str, Any] = (
            {"logprobs": True, "top_logprobs": 20} if self.chat else {"logprobs": _MOST_LOGPROBS}
        )
        self._probe_generation()
        self.scoring = "echo" if self._echo else "top_logprobs" if self._asks else "text"

    def _connect(self, model: str, connection: Connection) -> None:
        super().__init__(
            f"openai:{model}", connection, "https://api.openai.com/v1", "OPENAI_API_KEY"
        )
        import openai

        self._sdk = openai
        url = str(self._url.copy_with(query=None))
        self._client = openai.OpenAI(base_url=url, **self._client_settings())

    def expect_tools(self) -> None:
        if self.chat and not self._takes_tools:
            self._probe_generation(_PROBE_TOOLS)
            self._takes_tools = True

    def most_tokens(self, call: Call) -> int:
        copies, room = len(call.answers) if self._echoes(call) else 1, self.thinking_room
        return copies * (super().most_tokens(call) - room + len(logprobs.ENDING)) + room

    def _echoes(self, call: Call) -> bool:
        return self._echo and 0 < len(call.answers) <= _MOST_ECHOED

    def _answer(self, call: Call, room: int) -> Reply:
        if self._echoes(call):
            texts = [call.text + answer + logprobs.ENDING for answer in call.answers]
            return self._post("/completions", self._echo_body(texts), partial(_echoed, call))
        ranking = bool(self._asks) and len(call.answers) > 1
        path, body = self._generation(call, ranking, room)
        return self._post(path, body, partial(self._generated, call, ranking))

    def _echo_body(self, prompt: str | list[str]) -> dict[str, Any]:
        return {**self._fixed, "prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 1}

    def _generation(self, call: Call, ranking: bool, room: int) -> tuple[str, dict[str, Any]]:
        if self._responses:
            return "/responses", self._fixed | responses.request_body(call, room)
        body = {**self._fixed, self._length_field: call.max_tokens + room}
        body |= self._asks if ranking else {}
        if self.chat:
            return "/chat/completions", {
                **body,
                "messages": call.prompt,
                "tools": [*call.tools] or None,
            }
        stop = [call.stop] if call.stop and not room else None  # It would cut the thinking off.
        return "/completions", {**body, "prompt": call.prompt, "stop": stop}

    def _generated(self, call: Call, ranking: bool, data: Any) -> Reply:
        data = responses.as_completion(data) if self._responses else data
        choice = data["choices"][0]
        message, reason = choice.get("message") or {}, choice.get("finish_reason")
        text, reply = self._finished(call, data)
        if message.get("refusal") or reason == "content_filter":
            why = "the model refused" if message.get("refusal") else "the provider's content filter"
            return replace(reply, text=None, refused=why)
        if not text.strip():
            chose_to = reason == "stop" and (data.get("usage") or {}).get("completion_tokens")
            raise EmptyReplyError(reason, reply if chose_to else None)
        found = answer_positions(logprobs.positions(choice.get("logprobs")), text)
        if ranking and found:
            scores = logprobs.from_alternatives(found, reply.text or "", call.answers)
            return replace(reply, logprobs=scores)
        return reply

    def _finished(self, call: Call, data: Any) -> tuple[str, Reply]:
        """Return the text after the thinking, and the reply. Raise if thinking left it no room."""
        choice, usage = data["choices"][0], data.get("usage") or {}
        message, written = choice.get("message") or {}, _text(choice)
        made = message.get("tool_calls") or [*filter(None, [message.get("function_call")])]
        calls = calls_of([one.get("function", one) for one in made])
        text = as_text(as_output(calls) if calls else made) if made else after_thinking(written)
        reply = _usage(call, text.partition(call.stop)[0] if call.stop else text, data)
        hidden = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        thought = bool(
            hidden
            or message.get("reasoning")
            or message.get("reasoning_content")
            or thinks_aloud(written)
        )
        self._thinks |= thought
        ran_out = choice.get("finish_reason") == "length" and (thought or not text.strip())
        if (ran_out and cut_short(call, text)) or (written.strip() and not text and not self.chat):
            raise OutOfRoomError(reply)
        return text, reply

    def _probe_echo(self) -> bool:
        found: list[logprobs.Position] = []

        def parse(data: Any) -> Reply:
            found[:] = logprobs.positions(data["choices"][0].get("logprobs"))
            return _usage(Call(_PROBE), _text(data["choices"][0]), data)

        try:
            self.probes.append(
                self._post("/completions", self._echo_body(_PROBE), parse, retries=1)
            )
        except RefusedError as error:
            if error.status not in _NO_SUCH_ROUTE:
                raise
        except (UnreachableError, OutOfRoomError):  # If chat fails too, that says why.
            pass
        return logprobs.echoes(found, _PROBE)

    def _probe_generation(self, tools: tuple[Tool, ...] = ()) -> None:
        """Drop what the server refuses or ignores, one thing at a time."""
        asked = [{"role": "user", "content": _PROBE}]
        call = Call(asked if self.chat else _PROBE, max_tokens=8, tools=tools)
        found: list[logprobs.Position] = []

        def parse(data: Any) -> Reply:
            data = responses.as_completion(data) if self._responses else data
            found[:] = logprobs.positions(data["choices"][0].get("logprobs"))
            return self._finished(call, data)[1]

        def ask(room: int) -> Reply:
            return self._post(*self._generation(call, bool(self._asks), room), parse)

        while True:
            try:
                self._probing(ask, call)
                break
            except RefusedError as error:
                self._give_way(error)
        if not (tools or any(len(position.top) > 1 for position in found)):
            self._asks = {}

    def _give_way(self, error: RefusedError) -> None:
        moved = error.status in _NO_SUCH_ROUTE and "responses" in str(error).lower()
        if moved and self.chat and not self._responses:
            self._responses, self._asks, self.scoring = True, {}, "text"
        elif error.status not in _BAD_REQUEST:
            raise error
        elif "max_completion_tokens" in str(error) and self._length_field == "max_tokens":
            self._length_field = "max_completion_tokens"
        elif "temperature" in str(error) and "temperature" in self._fixed:
            del self._fixed["temperature"]
        elif self._asks:
            self._asks = {}
        else:
            raise error


class AzureLLM(OpenAILLM):
    """A model on Azure OpenAI.

    `model` is a deployment's name. The endpoint is `--llm-url` or `AZURE_OPENAI_ENDPOINT`.
    """

    def _connect(self, model: str, connection: Connection) -> None:
        if not (endpoint := connection.url or os.environ.get("AZURE_OPENAI_ENDPOINT")):
            raise LLMError(f"azure:{model} needs AZURE_OPENAI_ENDPOINT, or --llm-url")
        RemoteLLM.__init__(self, f"azure:{model}", connection, endpoint, "AZURE_OPENAI_API_KEY")
        import openai

        self._sdk, version = openai, os.environ.get("OPENAI_API_VERSION", "2025-04-01-preview")
        root = str(self._url.copy_with(path="/", query=None))
        self._client = openai.AzureOpenAI(
            azure_endpoint=root, api_version=version, **self._client_settings()
        )


def _text(choice: Any) -> str:
    return str((choice["message"].get("content") if "message" in choice else choice["text"]) or "")


def _usage(call: Call, text: str, data: Any) -> Reply:
    usage = data.get("usage") or {}
    return counted(call, text, usage.get("prompt_tokens"), usage.get("completion_tokens"))


def _echoed(call: Call, data: Any) -> Reply:
    choices = sorted(data["choices"], key=lambda choice: choice["index"])
    echoed = [logprobs.positions(choice["logprobs"]) for choice in choices]
    scored = [logprobs.echoed_answer(*pair) for pair in zip(echoed, call.answers, strict=True)]
    return Reply(
        prompt_tokens=scored[0].prompt_tokens,
        tokens=sum(map(len, echoed)),
        logprobs=[answer.logprob for answer in scored],
        greedy=scored[0].greedy if len(scored) == 1 else None,
    )
