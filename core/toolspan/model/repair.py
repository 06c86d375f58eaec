"""Messages as the strictest provider accepts them. The history itself stays as it was."""

import re
from collections.abc import Sequence

from toolspan.model.calls import is_json_object
from toolspan.model.messages import ChatMessage, tool_message

AFTER_RESULT = "(Noted.)"
"""Stands in for the agent's answer to a result, where the caller spoke first."""
YOUR_TURN = "(The caller is listening. Go on.)"
"""Stands in for the caller, where the agent speaks first or twice in a row."""
NO_RESULT = "The result was lost, so the outcome is unknown. Do not repeat it without checking."

_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")


def repaired(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """A message that needs no repair is passed on as the same object."""
    results = {each.get("tool_call_id"): each for each in messages if each["role"] == "tool"}
    is_repeated = len(results) < sum(each["role"] == "tool" for each in messages)
    fixed: list[ChatMessage] = []
    last = "system"
    for index, message in enumerate(messages):
        role, calls = message["role"], message.get("tool_calls")
        if role == "tool" or (role == "assistant" and not (calls or message.get("content"))):
            continue
        if role == "user" and last == "tool":
            fixed.append({"role": "assistant", "content": AFTER_RESULT})
        if role == "assistant" and last == "system":
            fixed.append({"role": "user", "content": YOUR_TURN})
        if calls:
            # Gemini takes calls only straight after a user's message or a result.
            if fixed[-1]["role"] == "assistant" and not message.get("content"):
                message = message | {"content": fixed.pop()["content"]}
            if is_repeated:  # A history from elsewhere may number each reply's calls from zero.
                following = reversed(messages[index + 1 : index + 2 * len(calls) + 1])
                results |= {each.get("tool_call_id"): each for each in following}
            legal = list(map(_legal, calls))
            fixed.append(message if legal == calls else message | {"tool_calls": legal})
            fixed += [results.get(e["id"]) or tool_message(e["id"], NO_RESULT) for e in calls]
        else:
            fixed.append(message)
        if role in ("user", "assistant"):
            last = "tool" if calls else role
    if last not in ("user", "tool"):
        fixed.append({"role": "user", "content": YOUR_TURN})
    return fixed


def _legal(call: ChatMessage) -> ChatMessage:
    name, arguments = call["function"].get("name") or "", call["function"].get("arguments") or ""
    legal = {
        "name": _ILLEGAL.sub("_", name)[:64] or "unnamed",
        "arguments": arguments if is_json_object(arguments) else "{}",
    }
    return call if legal == call["function"] else call | {"function": legal}
