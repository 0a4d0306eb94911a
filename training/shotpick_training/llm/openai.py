"""Servers with OpenAI's API: OpenAI itself, vLLM, llama.cpp, Ollama and others."""

from dataclasses import replace
from functools import partial
from typing import Any

from shotpick_training.llm import logprobs
from shotpick_training.llm.base import Call, Reply
from shotpick_training.llm.remote import (
    Connection,
    EmptyReplyError,
    RefusedError,
    RemoteLLM,
    counted,
)

_PROBE = "Count on: one, two, three,"
_MOST_ECHOED = 8  # Each echoed answer repeats the prompt; with more, one generation is cheaper.
_THINKING_TOKENS = 2048
_BAD_REQUEST = (400, 403, 422)
_NO_SUCH_ROUTE = (*_BAD_REQUEST, 404, 405)


class OpenAILLM(RemoteLLM):
    """Probes what the server really does, and then uses the best of three ways to score.

    `echo` scores given answers exactly; `top_logprobs` estimates label probabilities from one
    generation; failing both, the generated text is the answer.
    """

    def __init__(self, model: str, connection: Connection, format: str | None = None) -> None:
        super().__init__(
            f"openai:{model}", connection, "https://api.openai.com/v1", "OPENAI_API_KEY"
        )
        self._fixed: dict[str, Any] = {"model": model, "temperature": 0}
        self._length_field, self._headroom = "max_tokens", 0
        self._echo = format != "messages" and self._probe_echo()
        self.chat = format == "messages" or (format is None and not self._echo)
        self._asks: dict[str, Any] = (
            {"logprobs": True, "top_logprobs": 20} if self.chat else {"logprobs": 20}
        )
        self._probe_generation()
        self.scoring = "echo" if self._echo else "top_logprobs" if self._asks else "text"

    def most_tokens(self, call: Call) -> int:
        copies = len(call.answers) if self._echoes(call) else 1
        return copies * (super().most_tokens(call) + len(logprobs.ENDING)) + self._headroom

    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._key}"} if self._key else {}

    def _echoes(self, call: Call) -> bool:
        return self._echo and 0 < len(call.answers) <= _MOST_ECHOED

    def _answer(self, call: Call) -> Reply:
        if self._echoes(call):
            texts = [call.text + answer + logprobs.ENDING for answer in call.answers]
            return self._post("/completions", self._echo_body(texts), partial(_echoed, call))
        ranking = bool(self._asks) and len(call.answers) > 1
        return self._post(*self._generation(call, ranking), partial(_generated, call, ranking))

    def _echo_body(self, prompt: str | list[str]) -> dict[str, Any]:
        return {**self._fixed, "prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 1}

    def _generation(self, call: Call, ranking: bool) -> tuple[str, dict[str, Any]]:
        body = {**self._fixed, self._length_field: call.max_tokens + self._headroom}
        body |= self._asks if ranking else {}
        if self.chat:
            return "/chat/completions", {**body, "messages": call.prompt}
        stop = {"stop": [call.stop]} if call.stop else {}
        return "/completions", {**body, "prompt": call.prompt, **stop}

    def _probe(self, path: str, body: dict[str, Any]) -> Any:
        """The first choice of a successful reply, whatever it holds."""
        choices = []

        def parse(data: Any) -> Reply:
            choices.append({**data["choices"][0]})
            choices[-1]["positions"] = logprobs.positions(choices[-1].get("logprobs"))
            return _usage(Call(_PROBE), _text(choices[-1]), data)

        self.probes.append(self._post(path, body, parse))
        return choices[-1]

    def _probe_echo(self) -> bool:
        try:
            choice = self._probe("/completions", self._echo_body(_PROBE))
        except RefusedError as error:
            if error.status not in _NO_SUCH_ROUTE:
                raise
            return False
        return logprobs.echoes(choice["positions"], _PROBE)

    def _probe_generation(self) -> None:
        """Drop what the server refuses or ignores, one thing at a time."""
        call = Call([{"role": "user", "content": _PROBE}] if self.chat else _PROBE, max_tokens=8)
        while True:
            try:
                choice = self._probe(*self._generation(call, bool(self._asks)))
            except RefusedError as error:
                self._give_way(error)
                continue
            if _text(choice) or choice.get("finish_reason") != "length" or self._headroom:
                break
            self._headroom = _THINKING_TOKENS  # It spent all its tokens on hidden reasoning.
        if not any(len(position.top) > 1 for position in choice["positions"]):
            self._asks = {}

    def _give_way(self, error: RefusedError) -> None:
        if error.status not in _BAD_REQUEST:
            raise error
        if "max_completion_tokens" in str(error) and self._length_field == "max_tokens":
            self._length_field = "max_completion_tokens"
        elif "temperature" in str(error) and "temperature" in self._fixed:
            del self._fixed["temperature"]
        elif self._asks:
            self._asks = {}
        else:
            raise error


def _text(choice: Any) -> str:
    return str((choice["message"].get("content") if "message" in choice else choice["text"]) or "")


def _usage(call: Call, text: str, data: Any) -> Reply:
    usage = data.get("usage") or {}
    return counted(call, text, usage.get("prompt_tokens"), usage.get("completion_tokens"))


def _generated(call: Call, ranking: bool, data: Any) -> Reply:
    choice = data["choices"][0]
    text = _text(choice)
    reply = _usage(call, text.partition(call.stop)[0] if call.stop else text, data)
    if not text.strip():
        reason = choice.get("finish_reason")
        chose_to = reason == "stop" and (data.get("usage") or {}).get("completion_tokens")
        raise EmptyReplyError(reason, reply if chose_to else None)
    if ranking and (found := logprobs.positions(choice.get("logprobs"))):
        scores = logprobs.from_alternatives(found, reply.text or "", call.answers)
        return replace(reply, logprobs=scores)
    return reply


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
