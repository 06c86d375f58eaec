"""A real OpenAI-compatible HTTP server on loopback, whose replies are scripted."""

import contextlib
import itertools
import json
import re
import socket
import threading
from collections import deque
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from toolspan.model.messages import assistant_message, text_of
from toolspan.model.request import HEDGE_HEADER
from toolspan.testing.script import Request, ScriptStep, Step, as_step
from toolspan.types.calls import FunctionCall
from toolspan.types.model import Model

_USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}


class _ModelForAllAgents(Model):
    """Answers for every agent, so that an agent's own endpoint is never called from a test."""

    def for_agent(self, own: Model) -> Model:
        model = Model(own.name, self.base_url, self.api_key, token_budget=own.token_budget)
        model.params = own.params
        return model


class ScriptedModel:
    """Use it as a context manager, and pass its `model` to `app.chat`.

    Each step answers one request. It is text, a `call(...)`, a list of calls, a `Step`, or a
    function of the request that gives one of those. If such a function raises, as a failed `assert`
    does, every later request is refused, and leaving the `with` block raises that exception.

    Attributes:
        requests: Every request so far.
        steps: The steps that are left.
        otherwise: Answers once the steps have run out. Without it, or if it gives None, that
            is a fault.
        faults: Requests that a real provider would refuse, or that had no step. They get HTTP 400.
        strict: Refuse what any well-known provider refuses. Turn it off to be as lenient as OpenAI.
    """

    def __init__(
        self, *steps: ScriptStep, otherwise: ScriptStep | None = None, strict: bool = True
    ) -> None:
        self.strict = strict
        self.steps = deque(steps)
        self.otherwise = otherwise
        self.requests: list[Request] = []
        self.faults: list[str] = []
        self._call_numbers = itertools.count(1)
        self._step_error: BaseException | None = None
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        self._server = _Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.model: Model = _ModelForAllAgents("scripted", self.url, "scripted-key")
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closed.set()
        self._server.close()
        if self._step_error:
            raise self._step_error

    def add(self, *steps: ScriptStep) -> None:
        """Add steps to the end of the script."""
        self.steps.extend(steps)

    @property
    def last(self) -> Request:
        """The latest request."""
        return self.requests[-1]

    def transcript(self) -> str:
        """What the model was offered in each request, and the latest history in full."""
        lines = [
            f"request {number}: tools {list(each.tools)}, instructions {each.instructions[:200]!r}"
            for number, each in enumerate(self.requests, 1)
        ]
        for message in self.last.messages if self.requests else ():
            calls = [each["function"] for each in message.get("tool_calls") or ()]
            made = "".join(f" {each['name']}({each['arguments'][:200]})" for each in calls)
            lines.append(f"{message['role']:>10}: {text_of(message)[:300]!r}{made}")
        return "\n".join([*lines, *(f"refused: {fault}" for fault in self.faults)])

    def _answer(self, request: Request) -> tuple[Step, list[FunctionCall]]:
        with self._lock:
            self.requests.append(request)
            scripted = self.steps.popleft() if self.steps else self.otherwise
        fault = request.fault(self.strict)
        reply = None
        try:
            if not (fault or self._step_error):
                reply = scripted(request) if callable(scripted) else scripted
        except BaseException as error:  # `pytest.fail` raises no ordinary Exception.
            self._step_error = error
        if self._step_error:
            fault = f"a step of the script raised {self._step_error!r}"
        if reply is None:
            self.faults.append(fault or "the script has no step left")
            return Step(self.faults[-1], status=400), []
        step = as_step(reply)
        self._closed.wait(step.delay)
        return step, [FunctionCall(f"call_{next(self._call_numbers)}", *c) for c in step.calls]


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, script: ScriptedModel) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.connections: set[socket.socket] = set()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        # A client that pools connections must not reach this script through a reused port.
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with contextlib.suppress(ConnectionError):  # An interrupted client hangs up.
            super().handle()
        self.server.connections.discard(self.connection)

    def do_GET(self) -> None:
        self._send(200, json.dumps({"object": "list", "data": []}))

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        if len(sent := self.rfile.read(length)) < length:
            raise ConnectionResetError
        body = json.loads(sent)
        headers = {name.lower(): value for name, value in self.headers.items()}
        # A hedged request is refused, so that a scripted delay does not use up a second step.
        if HEDGE_HEADER.lower() in headers:
            self._send(503, json.dumps({"error": {"message": "scripted"}}))
            return
        step, calls = self.server.script._answer(Request(body, headers))
        message = assistant_message(step.text, calls)
        head = {"id": "scripted", "created": 0, "model": body.get("model")}
        usual = "tool_calls" if calls else "stop"
        reason = usual if step.finish_reason is None else step.finish_reason or None
        finish = {"index": 0, "finish_reason": reason}
        if not step.status:
            raise ConnectionResetError
        if step.status != 200:
            error = json.dumps({"error": {"message": step.text or "scripted"}})
            self._send(step.status, error, retry_after=step.retry_after)
        elif body.get("stream"):
            choices = [
                {"index": 0, "delta": each, "finish_reason": None}
                for each in (_deltas(message) if step.deltas is None else step.deltas)
            ]
            head["object"] = "chat.completion.chunk"
            chunks = [head | {"choices": [each]} for each in (*choices, finish | {"delta": {}})]
            if (body.get("stream_options") or {}).get("include_usage"):
                chunks.append(head | {"choices": [], "usage": _USAGE})
            events = "".join(f"data: {each}\n\n" for each in (*map(json.dumps, chunks), "[DONE]"))
            self._send(200, events, "text/event-stream")
        else:
            whole = {"object": "chat.completion", "choices": [finish | {"message": message}]}
            self._send(200, json.dumps(head | whole | {"usage": _USAGE}))

    def _send(
        self,
        status: int,
        text: str,
        kind: str = "application/json",
        retry_after: float | None = None,
    ) -> None:
        self.send_response(status)
        if retry_after is not None:
            self.send_header("Retry-After", f"{retry_after:g}")
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *args: object) -> None:
        pass


def _deltas(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The message in pieces, as a real model streams it."""
    yield {"role": "assistant"}
    for word in re.findall(r"\s*\S+\s*", message["content"] or ""):
        yield {"content": word}
    for index, each in enumerate(message.get("tool_calls", ())):
        name, text = each["function"]["name"], each["function"]["arguments"]
        yield {"tool_calls": [each | {"index": index, "function": {"name": name, "arguments": ""}}]}
        for piece in filter(None, (text[: len(text) // 2], text[len(text) // 2 :])):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
