"""A model on loopback, which speaks OpenAI's chat completions and follows a script."""

import json
import re
from typing import NamedTuple

from tests.support.loopback import LoopbackServer, QuietHandler

USAGE = {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}


class Refusal(NamedTuple):
    status: int
    retry_after: str = ""


def round_of(request):
    """How many responses the conversation has had."""
    return sum(message["role"] == "assistant" for message in request["messages"])


def last_text(request):
    return request["messages"][-1]["content"]


class ModelServer(LoopbackServer):
    """`script(request)` gives text, a list of (tool, arguments), or a `Refusal`."""

    def __init__(self, script):
        self.script = script
        self.requests = []
        super().__init__(_Handler)
        self.http.model = self
        self.http.handle_error = lambda *_: None  # Tests kill its clients.
        self.url += "/v1"

    @property
    def rounds(self):
        return [round_of(request) for request in self.requests]


class _Handler(QuietHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.model.requests.append(request)
        answer = self.server.model.script(request)
        if isinstance(answer, Refusal):
            body = json.dumps({"error": {"message": "No."}})
            self._send(answer.status, "application/json", body, answer.retry_after)
        elif request.get("stream"):
            self._send(200, "text/event-stream", _events(request, answer))
        else:
            choice = {"message": _message(request, answer), "finish_reason": _reason(answer)}
            self._send(200, "application/json", _completion("chat.completion", choice, USAGE))

    def _send(self, status, content_type, body, retry_after=""):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", len(body))
        if retry_after:
            self.send_header("Retry-After", retry_after)
        self.end_headers()
        self.wfile.write(body.encode())


def _reason(answer):
    return "stop" if isinstance(answer, str) else "tool_calls"


def _message(request, answer):
    if isinstance(answer, str):
        return {"role": "assistant", "content": answer}
    calls = [
        {
            "index": index,
            "id": f"call_{round_of(request)}_{index}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for index, (name, arguments) in enumerate(answer)
    ]
    return {"role": "assistant", "tool_calls": calls}


def _events(request, answer):
    pieces = re.findall(r"\s*\S+", answer) if isinstance(answer, str) else [answer]
    choices = [{"delta": _message(request, piece)} for piece in pieces]
    chunks = [_completion("chat.completion.chunk", choice) for choice in choices]
    end = {"delta": {}, "finish_reason": _reason(answer)}
    chunks += [_completion("chat.completion.chunk", end, USAGE), "[DONE]"]
    return "".join(f"data: {chunk}\n\n" for chunk in chunks)


def _completion(kind, choice, usage=None):
    head = {"id": "chat-1", "object": kind, "created": 1_800_000_000, "model": "gpt-4o"}
    return json.dumps({**head, "choices": [{"index": 0, **choice}], "usage": usage})
