"""Writes what the gateway says itself, in the shape of each provider's API."""

import json
import secrets
import time
from collections.abc import Iterator
from typing import Any

from fastapi import Response
from fastapi.responses import JSONResponse

from shotpick.conversations.apis import Api, Body

_KINDS = {401: "authentication_error", 408: "invalid_request_error", 429: "rate_limit_error"}


def error(status: int, message: str) -> Response:
    """Make an error that the SDKs of OpenAI and of Anthropic both read."""
    told = {"type": _KINDS.get(status, "api_error"), "message": f"Shotpick's gateway: {message}"}
    return JSONResponse({"type": "error", "error": told | {"param": None, "code": None}}, status)


def answer(api: Api, asked: Body, text: str) -> Response:
    """Reply with a text as the LLM would have, whole or as a stream. Its model is `shotpick`."""
    write = {"messages": _chat, "anthropic": _message, "responses": _response}[api.format]
    whole, *events = write(asked, text, f"shotpick-{secrets.token_hex(12)}")
    if not asked.get("stream"):
        return JSONResponse(whole)
    lines = [
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in events
    ]
    ending = "data: [DONE]\n\n" * (api.format == "messages")
    return Response("".join(lines) + ending, media_type="text/event-stream")


def _chat(asked: Body, text: str, name: str) -> Iterator[dict[str, Any]]:
    """Yield the whole reply, and then its events."""
    head = {"id": f"chatcmpl-{name}", "created": int(time.time()), "model": "shotpick"}
    said = {"role": "assistant", "content": text}
    usage = {"usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}}
    choice = {"index": 0, "logprobs": None, "finish_reason": "stop"}
    yield head | usage | {"object": "chat.completion", "choices": [choice | {"message": said}]}
    head["object"] = "chat.completion.chunk"
    yield head | {"choices": [choice | {"delta": said, "finish_reason": None}]}
    yield head | {"choices": [choice | {"delta": {}}]}
    if isinstance(wanted := asked.get("stream_options"), dict) and wanted.get("include_usage"):
        yield head | usage | {"choices": []}


def _message(asked: Body, text: str, name: str) -> Iterator[dict[str, Any]]:
    head = {"id": f"msg_{name}", "type": "message", "role": "assistant", "model": "shotpick"}
    usage = {"usage": {"input_tokens": 0, "output_tokens": 0}}
    end, block = {"stop_reason": "end_turn", "stop_sequence": None}, {"type": "text", "text": text}
    yield head | usage | end | {"content": [block]}
    yield {"type": "message_start", "message": head | usage | dict.fromkeys(end) | {"content": []}}
    yield {"type": "content_block_start", "index": 0, "content_block": block | {"text": ""}}
    yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": end} | usage
    yield {"type": "message_stop"}


def _response(asked: Body, text: str, name: str) -> Iterator[dict[str, Any]]:
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    item = {"id": f"msg_{name}", "type": "message", "role": "assistant"}
    done, going = {"status": "completed"}, {"status": "in_progress"}
    usage = dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0)
    details = {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    head = {"id": f"resp_{name}", "object": "response", "created_at": int(time.time())}
    head |= {"model": "shotpick", "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    whole = head | done | {"output": [item | done | {"content": [part]}], "usage": usage | details}
    at = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    events: dict[str, dict[str, Any]] = {
        "created": {"response": head | going | {"output": []}},
        "output_item.added": {"output_index": 0, "item": item | going | {"content": []}},
        "content_part.added": at | {"part": part | {"text": ""}},
        "output_text.delta": at | {"delta": text, "logprobs": []},
        "output_text.done": at | {"text": text, "logprobs": []},
        "content_part.done": at | {"part": part},
        "output_item.done": {"output_index": 0, "item": item | done | {"content": [part]}},
        "completed": {"response": whole},
    }
    yield whole
    for number, (kind, fields) in enumerate(events.items()):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}
