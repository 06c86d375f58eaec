"""A chat endpoint that streams at a real model's pace, and has a provider's prefix cache."""

import asyncio
import contextlib
import json
import multiprocessing
import os
import random
import socket
import time
from collections import Counter, defaultdict

from aiohttp import web

FIRST_TOKEN, NEXT_TOKEN, STALL = 0.4, 0.015, 6.0
TAIL_SHARE, TAIL_SECONDS = 0.05, (3, 8)
CHARACTERS_PER_TOKEN = 4

ANSWER = "Your order left our warehouse today and should be with you on Friday."
ORDER = json.dumps({"order": "A-1042-7781", "postcode": "EH8 9YL", "surname": "Featherstonehaugh"})
NOTE = json.dumps({"text": "The caller asked when the order arrives, and wants a text message."})
CALLS = {
    "lookup": [("find_order", ORDER)],
    "batch": [("check_stock", ORDER), ("add_note", NOTE), ("send_text", NOTE)],
    "handoff": [("to_billing", "{}")],
    "filler": [("track_parcel", ORDER)],
}
"""What the model does when the caller's line begins with that word. Otherwise it answers."""


def answer_deltas():
    return [{"content": f" {word}" if n else word} for n, word in enumerate(ANSWER.split())]


def call_deltas(calls):
    deltas = []
    for index, (name, arguments) in enumerate(calls):
        head = {"index": index, "id": f"call_{os.urandom(6).hex()}", "type": "function"}
        deltas.append({"tool_calls": [head | {"function": {"name": name, "arguments": ""}}]})
        for at in range(0, len(arguments), CHARACTERS_PER_TOKEN):
            piece = {"arguments": arguments[at : at + CHARACTERS_PER_TOKEN]}
            deltas.append({"tool_calls": [{"index": index, "function": piece}]})
    return deltas


def seconds_for(deltas):
    return FIRST_TOKEN + NEXT_TOKEN * (len(deltas) - 1)


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def shared_start(one, other):
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


class PacedModel:
    """Keeps its counts by API key, so that each contender has its own."""

    def __init__(self):
        self.counts = defaultdict(Counter)
        self.prompts = defaultdict(list)
        self.asked = Counter()

    async def complete(self, request):
        began, body = time.monotonic(), await request.json()
        key, messages = request.headers["Authorization"].split()[-1], body["messages"]
        # What toolspan adds in the caller's place is in brackets.
        lines = [m for m in messages if m["role"] == "user" and text_of(m)[0] != "("]
        line = text_of(lines[-1]) if lines else "greeting"
        kind, attempt = line.split()[0], self.asked[key, line]
        self.asked[key, line] += 1
        self.count(key, body)
        if kind == "outage" and not attempt:
            return web.json_response({"error": {"message": "Overloaded."}}, status=503)
        delay = STALL if kind == "stall" and not attempt else FIRST_TOKEN
        dice = random.Random(f"{line} {attempt}")  # Both contenders meet the same slow requests.
        if kind == "tail" and dice.random() < TAIL_SHARE:
            delay = dice.uniform(*TAIL_SECONDS)
        offered = {each["function"]["name"] for each in body.get("tools", ())}
        calls = [each for each in CALLS.get(kind, ()) if each[0] in offered]
        if calls and any(each["role"] == "tool" for each in messages[messages.index(lines[-1]) :]):
            calls = []
        deltas = call_deltas(calls) if calls else answer_deltas()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with contextlib.suppress(ConnectionError):  # A request that has lost is dropped.
            await response.prepare(request)
            for number, delta in enumerate(deltas):
                await asyncio.sleep(began + delay + number * NEXT_TOKEN - time.monotonic())
                await response.write(event({"role": "assistant"} | delta))
            await response.write(event({}, "tool_calls" if calls else "stop") + b"data: [DONE]\n\n")
        return response

    def count(self, key, body):
        """A provider caches the start of a prompt: its tools, then its messages in order."""
        self.counts[key]["requests"] += 1
        if key.startswith("cache"):
            parts = [body.get("tools", []), *body["messages"]]
            prompt = "".join(json.dumps(each, sort_keys=True) for each in parts)
            shared = (shared_start(prompt, each) for each in self.prompts[key])
            self.counts[key].update(sent=len(prompt), cached=max(shared, default=0))
            self.prompts[key].append(prompt)

    async def report(self, request):
        return web.json_response(self.counts[request.match_info["key"]])

    async def list_models(self, request):
        return web.json_response({"object": "list", "data": []})


def event(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    chunk = {"id": "paced", "object": "chat.completion.chunk", "created": 0, "model": "paced"}
    return f"data: {json.dumps(chunk | {'choices': [choice]})}\n\n".encode()


def serve(listener):
    model, app = PacedModel(), web.Application()
    app.router.add_post("/v1/chat/completions", model.complete)
    app.router.add_get("/v1/models", model.list_models)
    app.router.add_get("/v1/counts/{key}", model.report)
    web.run_app(app, sock=listener, print=None)


@contextlib.contextmanager
def paced_model():
    """Gives its URL. It has a process of its own, so a busy contender cannot slow it."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        process = multiprocessing.Process(target=serve, args=[listener], daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.kill()
