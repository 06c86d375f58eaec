"""A reply that stalls or breaks off fails the turn and runs nothing, whichever SDK reads it."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from toolspan import Agent, App, Model, ModelError

CALL = {"index": 0, "id": "a", "type": "function", "function": {"name": "pay", "arguments": ""}}


def event(reason=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": reason}
    return f"data: {json.dumps({'id': 'r', 'choices': [choice]})}\n\n"


REPLIES = {
    "a gateway's page": (["<html>Down</html>"], "ended early"),
    "no end": ([event(tool_calls=[CALL])], "ended early"),
    "out of tokens": ([event(tool_calls=[CALL]), event("length")], "cut off"),
    "only empty deltas": ([event(role="assistant", content="")] * 3000, "no answer within 1 s"),
    "only keep-alives": ([": working\n\n"] * 3000, "no answer within 1 s"),
}


@pytest.fixture
def gateway():
    """`gateway(pieces)` gives a model that from now on answers with those, as they are."""
    waiting = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            pieces = waiting[0]
            self.send_response(200)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                for piece in pieces:
                    self.wfile.write(piece.encode())
                    time.sleep(0.02)

        def log_message(self, *args):
            pass

    def gateway(pieces):
        waiting[:] = [pieces]
        return Model("m", f"http://127.0.0.1:{server.server_port}/v1", "key")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield gateway
        server.shutdown()


@pytest.mark.parametrize("kind", REPLIES)
async def test_the_turn_fails_and_the_next_one_works(toolspan_backend, gateway, kind):
    if toolspan_backend == "signalwire":
        pytest.skip("SignalWire calls the model itself.")
    paid, (pieces, cause) = [], REPLIES[kind]

    def pay(amount: int = 100):
        paid.append(amount)

    model = gateway(pieces)
    async with App(Agent(tools=[pay])).chat(toolspan_backend, model=model, model_timeout=1) as chat:
        with pytest.raises(ModelError, match=cause):
            await chat.send("Pay.")
        gateway([event(content="Hello."), event("stop"), "data: [DONE]\n\n"])
        assert ((await chat.send("Hi.")).text, paid) == ("Hello.", [])


async def test_a_whole_reply_that_was_cut_off_runs_nothing(gateway):
    in_memory = pytest.importorskip("agno.db.in_memory")
    message = {"role": "assistant", "tool_calls": [CALL]}
    model = gateway([json.dumps({"choices": [{"message": message, "finish_reason": "length"}]})])

    def pay(amount: int = 100):
        pytest.fail("It ran.")

    agent = App(Agent(tools=[pay])).build("agno", model=model, db=in_memory.InMemoryDb())
    run = await agent.arun("Pay.")
    assert (run.status, run.tools or []) == ("ERROR", [])
