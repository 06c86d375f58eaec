"""Messages as the strictest provider accepts them. The history itself stays as it was."""

import re
from collections.abc import Iterator, Sequence
from hashlib import sha256

from toolspan.model.calls import is_json_object
from toolspan.model.messages import ChatMessage, tool_message

AFTER_RESULT = "(Noted.)"
"""Stands in for the agent's answer to a result, where the caller spoke first."""
YOUR_TURN = "(The caller is listening. Go on.)"
"""Stands in for the caller, where the agent speaks first or twice in a row."""
NO_RESULT = "The result was lost, so the outcome is unknown. Do not repeat it without checking."

_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")


def repaired(messages: Sequence[ChatMessage], *, join: bool = True) -> list[ChatMessage]:
    """The messages for a request. Those that are given are not changed.

    Without `join`, the words before a call stay a message of their own.
    """
    fixed: list[ChatMessage] = []
    last, ids = "system", set[str]()
    for index, message in enumerate(messages):
        role, calls = message["role"], message.get("tool_calls")
        if role == "tool" or (role == "assistant" and not (calls or message.get("content"))):
            continue
        if (last, role) == ("tool", "user"):
            fixed.append({"role": "assistant", "content": AFTER_RESULT})
        if (last, role) == ("system", "assistant"):
            fixed.append({"role": "user", "content": YOUR_TURN})
        if calls:
            # Gemini takes calls only straight after a user's message or a result.
            if join and fixed[-1]["role"] == "assistant" and not message.get("content"):
                message = message | {"content": fixed.pop()["content"]}
            fixed += _with_results(message, _results_after(messages, index), ids)
        else:
            fixed.append(message)
        if role in ("user", "assistant"):
            last = "tool" if calls else role
    if last not in ("user", "tool"):
        fixed.append({"role": "user", "content": YOUR_TURN})
    return fixed


def _results_after(messages: Sequence[ChatMessage], index: int) -> Iterator[ChatMessage]:
    """An SDK's history may have speech between a call and its result."""
    for following in range(index + 1, len(messages)):
        if messages[following].get("tool_calls"):
            return
        if messages[following]["role"] == "tool":
            yield messages[following]


def _with_results(
    message: ChatMessage, found: Iterator[ChatMessage], ids: set[str]
) -> list[ChatMessage]:
    """A message's calls, each legal and with an id of its own, and then one result for each."""
    calls = {call["id"]: _legal(call) for call in message["tool_calls"]}
    results = {each["tool_call_id"]: each for each in found if each["tool_call_id"] in calls}
    for id in calls:
        results.setdefault(id, tool_message(id, NO_RESULT))
        if id in ids:
            own = sha256(f"{id} {len(ids)}".encode()).hexdigest()[:9]
            calls[id], results[id] = calls[id] | {"id": own}, results[id] | {"tool_call_id": own}
        ids.add(calls[id]["id"])
    return [message | {"tool_calls": list(calls.values())}, *results.values()]


def _legal(call: ChatMessage) -> ChatMessage:
    name, arguments = call["function"].get("name") or "", call["function"].get("arguments") or ""
    legal = {
        "name": _ILLEGAL.sub("_", name)[:64] or "unnamed",
        "arguments": arguments if is_json_object(arguments) else "{}",
    }
    return call if legal == call["function"] else call | {"function": legal}
