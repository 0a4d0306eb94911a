"""A provider on loopback that speaks all three APIs, whole or streamed, and can misbehave."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

TEXT = ("It is ", "done.")
CALLS = [("find_order", {"ref": "KKLLMNP"}), ("refund", {"to": "card_1", "amount": 5})]


class Heard(NamedTuple):
    path: str
    headers: dict
    content: bytes

    @property
    def body(self):
        return json.loads(self.content)


def next_call(body):
    """With tools, it makes each of `CALLS` in turn, and then replies."""
    done = json.dumps(body.get("messages") or body.get("input")).count('"done"')
    return (f"call{done}", *CALLS[done]) if body.get("tools") and done < len(CALLS) else None


def chat(body, parts=TEXT):
    head = {"id": "c", "created": 1, "model": "m"}
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
    usage["prompt_tokens_details"] = {"cached_tokens": 40}
    said, deltas, end = {"content": "".join(parts)}, [{"content": part} for part in parts], "stop"
    if call := next_call(body):
        text, opening = json.dumps(call[2]), {"id": call[0], "type": "function"}
        said = {"tool_calls": [opening | {"function": {"name": call[1], "arguments": text}}]}
        first = opening | {"function": {"name": call[1], "arguments": text[:4]}}
        pieces = [first, {"function": {"arguments": text[4:]}}]
        deltas, end = [{"tool_calls": [part | {"index": 0}]} for part in pieces], "tool_calls"
    choice = {"index": 0, "finish_reason": end}
    message = {"message": {"role": "assistant", "content": None} | said}
    yield head | {"object": "chat.completion", "choices": [choice | message], "usage": usage}
    head["object"] = "chat.completion.chunk"
    for delta in [{"role": "assistant"}, *deltas]:
        yield head | {"choices": [{"index": 0, "finish_reason": None, "delta": delta}]}
    yield head | {"choices": [choice | {"delta": {}}], "usage": usage}


def messages(body, parts=TEXT):
    head = {"id": "m", "type": "message", "role": "assistant", "model": "m"}
    usage = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 7}
    block, empty, end = {"type": "text", "text": "".join(parts)}, {"text": ""}, "end_turn"
    deltas = [{"type": "text_delta", "text": part} for part in parts]
    if call := next_call(body):
        block = {"type": "tool_use", "id": call[0], "name": call[1], "input": call[2]}
        text, empty, end = json.dumps(call[2]), {"input": {}}, "tool_use"
        deltas = [{"type": "input_json_delta", "partial_json": t} for t in (text[:4], text[4:])]
    yield head | {"content": [block], "stop_reason": end, "usage": usage}
    begun = head | {"content": [], "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": begun}
    yield {"type": "content_block_start", "index": 0, "content_block": block | empty}
    yield from ({"type": "content_block_delta", "index": 0, "delta": one} for one in deltas)
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": end}, "usage": {"output_tokens": 7}}
    yield {"type": "message_stop"}


def responses(body, parts=TEXT):
    part = {"type": "output_text", "text": "".join(parts), "annotations": []}
    item = {"type": "message", "id": "i", "role": "assistant", "content": [part]}
    if call := next_call(body):
        item = {"type": "function_call", "id": "i", "call_id": call[0], "name": call[1]}
        item["arguments"] = json.dumps(call[2])
    usage = {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 40}, "output_tokens": 7}
    head = {"id": "r", "object": "response", "model": "m", "output": []}
    yield (whole := head | {"status": "completed", "output": [item], "usage": usage})
    yield {"type": "response.created", "response": head}
    if not call:
        yield from ({"type": "response.output_text.delta", "delta": text} for text in parts)
    yield {"type": "response.completed", "response": whole}


def saying(text):
    """Make an `answer` that replies with this text."""
    return lambda heard: usual(heard, (text[:3], text[3:]))


def usual(heard, parts=TEXT):
    """Answer as the provider of that route would: a status, headers, and the body in pieces."""
    name = heard.path.partition("?")[0].rpartition("/")[2]
    whole, *events = {"completions": chat, "messages": messages, "responses": responses}[name](
        heard.body, parts
    )
    if not heard.body.get("stream"):
        return 200, {"Content-Type": "application/json"}, [json.dumps(whole).encode()]
    lines = [
        ("event: {type}\n".format(**e) if "type" in e else "") + f"data: {json.dumps(e)}\n\n"
        for e in events
    ]
    lines += ["data: [DONE]\n\n"] * (name == "completions")
    return 200, {"Content-Type": "text/event-stream"}, [line.encode() for line in lines]


class Upstream:
    """`answer(heard)` makes each reply. A piece of None cuts the connection."""

    def __init__(self):
        self.heard, self.answer, self.left = [], usual, threading.Event()
        mock = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def do_POST(self):
                content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                headers = {name.lower(): value for name, value in self.headers.items()}
                mock.heard.append(heard := Heard(self.path, headers, content))
                try:
                    self._reply(*mock.answer(heard))
                except ConnectionError:
                    self.close_connection = True
                    mock.left.set()

            def _reply(self, status, headers, pieces):
                self.send_response(status)
                for name, value in {**headers, "Transfer-Encoding": "chunked"}.items():
                    self.send_header(name, value)
                self.end_headers()
                for piece in pieces:
                    if piece is None:
                        self.close_connection = True
                        return
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
                self.wfile.write(b"0\r\n\r\n")

            do_GET, do_DELETE, log_message = do_POST, do_POST, lambda *_: None

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
