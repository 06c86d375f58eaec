"""The stream parser, on any bytes in any pieces."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolspan.model.errors import ReplyError
from toolspan.model.reply import Reply


def parse(body, cuts=()):
    reply, text = Reply(), []
    edges = [0, *sorted(cut % (len(body) + 1) for cut in cuts), len(body)]
    try:
        for start, end in pairwise(edges):
            text += reply.feed(body[start:end])
        text += reply.end()
    except ReplyError:
        return "error"
    return "".join(text), [(each.name, each.arguments) for each in reply.drafts()]


def stream(deltas, reason="stop", newline="\n"):
    choices = [*({"delta": each} for each in deltas), {"delta": {}, "finish_reason": reason}]
    events = [json.dumps({"choices": [each]}, ensure_ascii=False) for each in choices]
    return "".join(f"data: {each}{newline}{newline}" for each in [*events, "[DONE]"]).encode()


def piece(arguments, name=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


cuts = st.lists(st.integers(0, 5000), max_size=8)
arguments = st.dictionaries(st.text(max_size=3), st.text('a{}"\\é\u2028', max_size=6), min_size=1)


@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.sampled_from(["pay", "look"]), arguments), min_size=1, max_size=4),
    st.sampled_from(["counted", "from one", "always zero", "none"]),
    st.sampled_from(["own", "one for all", "empty", "none"]),
    st.sampled_from([(), ("id",), ("name",), ("id", "name")]),
    st.booleans(),
    st.data(),
)
def test_each_call_comes_out_whole_in_any_servers_style(calls, index, id, repeated, mix, data):
    calls = [(name, json.dumps({**given, "n": n})) for n, (name, given) in enumerate(calls)]
    queues = []
    for n, (name, text) in enumerate(calls):
        number = {"counted": n, "from one": n + 1, "always zero": 0, "none": None}[index]
        first = {"name": name, "id": {"own": f"id{n}", "one for all": "id", "empty": ""}.get(id)}
        later = {key: first[key] for key in repeated}
        edges = [0, *sorted(data.draw(st.lists(st.integers(0, len(text) - 1), max_size=3)))]
        parts = [text[a:b] for a, b in zip(edges, [*edges[1:], None], strict=True)]
        queues.append(
            [piece(p, index=number, **(later if k else first)) for k, p in enumerate(parts)]
        )
    deltas = [each for queue in queues for each in queue]
    if mix and (index in ("counted", "from one") or (id == "own" and "id" in repeated)):
        deltas = [queue[k] for k in range(4) for queue in queues if k < len(queue)]
    body = stream(deltas, newline=data.draw(st.sampled_from(["\n", "\r\n"])))
    assert parse(body, data.draw(cuts)) == ("", calls)


keys = ["choices", "delta", "content", "tool_calls", "function", "name", "arguments", "id", "index"]
junk = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from(["", "a", "{}", "<think>"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(keys), inner),
    max_leaves=8,
)
pieces = st.fixed_dictionaries(
    {
        "index": junk,
        "id": junk,
        "function": junk | st.fixed_dictionaries({"name": junk, "arguments": junk}),
    }
)
deltas = junk | st.fixed_dictionaries({"content": junk, "tool_calls": st.lists(pieces, max_size=2)})


@settings(max_examples=400)
@given(
    st.lists(deltas.map(lambda each: stream([each], None)) | st.binary(max_size=20), max_size=4),
    cuts,
)
def test_any_split_of_any_bytes_gives_the_same_calls_or_an_error(parts, cuts):
    assert parse(b"".join(parts), cuts) == parse(b"".join(parts))


@pytest.mark.parametrize(
    ("deltas", "calls"),
    [
        ([piece('{"a":1}', "pay", id="x"), piece("", "pay", id="x")], [("pay", '{"a":1}')]),
        ([piece('{"a":1}', "pay", id="x"), piece("", "pay")], [("pay", '{"a":1}')]),
        ([piece('{"a":1}', "pay", id="x"), piece("{}", "pay", id="x")], [("pay", '{"a":1}')]),
        ([piece("{}", "pay", id="x"), piece('{"a":1}', "pay")], [("pay", '{"a":1}')]),
        ([piece('{"a":1}', "pay"), piece('{"a": 1}', "pay")], [("pay", '{"a": 1}')]),
        ([piece('{"a":1}', "pay", id="x")] * 2, [("pay", '{"a":1}')]),
        ([piece("", "pay", index=0), piece('{"a":1}', index=1)], [("pay", '{"a":1}')]),
        ([piece("{}", "pay", index=0), piece('{"a":1}', index=0)], [("pay", '{"a":1}')]),
        ([piece("", "pay", id="x"), piece("", "_all"), piece("{}")], [("pay_all", "{}")]),
        ([piece("", "pay", id="x"), piece("", "pay", id="y")], [("pay", "")] * 2),
        (
            [piece("", "pay", type="function"), piece("", "look", type="function")],
            [("pay", ""), ("look", "")],
        ),
    ],
)
def test_no_call_is_repeated_or_left_to_its_defaults(deltas, calls):
    assert parse(stream(deltas)) == ("", calls)


@pytest.mark.parametrize("reason", ["length", "model_length", "insufficient_system_resource"])
@pytest.mark.parametrize("begun", ["", " ", "{}"])
def test_a_call_that_was_cut_off_does_not_run_on_defaults(reason, begun):
    assert parse(stream([piece(begun, "pay")], reason)) == "error"


def test_a_server_that_does_not_stream():
    message = {"content": "<think>Hm.</think>Hello.", **piece({"a": 1}, "pay")}
    body = json.dumps({"choices": [{"message": message}]}, indent=2).encode()
    assert parse(body, [7]) == ("Hello.", [("pay", '{"a": 1}')])
