"""A loopback server that speaks the OpenAI and Anthropic APIs, with faults on demand."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from shotpick.conversations.turns import text_of


def tokens(text):
    return re.findall(r" ?\w+|.|\n", text)


class MockLLM:
    """`write(prompt)` is the model. `faults` are used up, one a request, before it is asked.

    `echo` is "honoured", "ignored" (as by llama-server) or "absent" (404).
    """

    def __init__(self, write=lambda prompt: "fruit", echo="absent", logprobs=False, refuses=()):
        self.write, self.echo, self.logprobs, self.refuses = write, echo, logprobs, refuses
        self.faults, self.requests = [], []
        self.released = threading.Event()
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                mock.requests.append((self.path, body, self.headers, time.monotonic()))
                if reply := mock._respond(self.path, body, self.headers):
                    status, content, headers = reply
                    self.send_response(status)
                    for name, value in headers.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(b"" if content is None else json.dumps(content).encode())

            def log_message(self, *_):
                pass

        ThreadingHTTPServer.request_queue_size = 64
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self._server.shutdown()
        self._server.server_close()

    def _respond(self, path, body, headers):
        fault = self.faults.pop(0) if self.faults else None
        if fault == "hang":
            self.released.wait(30)
            return None
        if fault == "no body":
            return 200, None, {}
        if isinstance(fault, int):
            wait = {"Retry-After": "0.3"} if fault == 429 else {}
            return fault, {"error": f"refused {headers.get('Authorization')}"}, wait
        if refused := [name for name in self.refuses if name in body]:
            hint = "; use max_completion_tokens" if refused[0] == "max_tokens" else ""
            return 400, {"error": f"unsupported parameter: {refused[0]}{hint}"}, {}
        if path == "/v1/completions" and self.echo == "absent":
            return 404, {"error": "no such route"}, {}
        if body.get("echo") and self.echo == "honoured":
            prompts = body["prompt"] if isinstance(body["prompt"], list) else [body["prompt"]]
            return 200, {"choices": [self._echoed(*pair) for pair in enumerate(prompts)][::-1]}, {}
        prompt = body.get("prompt") or "\n".join(map(text_of, body["messages"]))
        text = "" if fault == "no text" else self.write(prompt)
        if path == "/v1/messages":
            return 200, {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}, {}
        choice = {"text": text} if "prompt" in body else {"message": {"content": text or None}}
        if self.logprobs and body.get("logprobs"):
            top = [{"token": text, "logprob": -0.5}, {"token": "ani", "logprob": -1.5}]
            choice["logprobs"] = {"content": [{**top[0], "top_logprobs": top}]}
        usage = {"prompt_tokens": len(tokens(prompt)), "completion_tokens": int(fault is None)}
        return 200, {"choices": [{**choice, "finish_reason": "stop"}], "usage": usage}, {}

    def _echoed(self, index, prompt):
        """The model expects " fruit" and newlines, at -0.1 each. Any other token costs 2."""
        pieces = ["<s>", *tokens(prompt), "!"]
        scores = [None, *(-0.1 if piece in (" fruit", "\n") else -2.0 for piece in pieces[1:])]
        tops = [
            None,
            *({p: s, " fruit": -0.1} for p, s in zip(pieces[1:], scores[1:], strict=True)),
        ]
        logprobs = {"tokens": pieces, "token_logprobs": scores, "top_logprobs": tops}
        return {"index": index, "text": prompt + "!", "logprobs": logprobs}
