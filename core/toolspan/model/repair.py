"""Messages as the strictest provider accepts them. The history itself stays as it was."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from hashlib import sha256

from toolspan.model.calls import is_json_object
from toolspan.model.messages import ChatMessage, tool_message
from toolspan.model.one_off import ONE_OFF_PREFIX, instructions_in, split_one_off

AFTER_RESULT = "(Noted.)"
"""Stands in for the agent's answer to a result, where the caller spoke first."""
YOUR_TURN = "(The caller is listening. Go on.)"
"""Stands in for the caller, where the agent speaks first or twice in a row."""
HANDOFF_CUE = "(The call has just been handed to you. Carry on.)"
"""Stands in for the caller, so that a platform has an agent speak after the last one's farewell."""
NO_RESULT = "The result was lost, so the outcome is unknown. Do not repeat it without checking."

_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")


def repaired(messages: Sequence[ChatMessage], *, join: bool = True) -> list[ChatMessage]:
    """The messages for a request. Those that are given are not changed.

    Without `join`, the words before a call stay a message of their own, and one-off instructions
    stay where they are.
    """
    return Repairer(join=join).repair(messages)


class Repairer:
    """Repairs a conversation's requests. It keeps the last one, and repairs only what is new."""

    def __init__(self, *, join: bool = True) -> None:
        self._join = join
        self._seen: list[ChatMessage] = []
        """Copies of the last request's messages, up to and including its last calls."""
        self._before_calls: tuple[list[ChatMessage], str, set[str]] = ([], "system", set())
        """Up to those calls: the repaired messages, the role that spoke last, and the ids used."""

    def repair(self, messages: Sequence[ChatMessage]) -> list[ChatMessage]:
        standing, one_off = split_one_off(instructions_in(messages))
        first = [each for each in messages[:1] if each["role"] in ("system", "developer")]
        rest = list(messages[len(first) :])
        if one_off and self._join:
            first = [first[0] | {"content": standing}] if standing else []
            rest.append({"role": "user", "content": f"{ONE_OFF_PREFIX}{one_off})"})
        if rest[: len(self._seen)] != self._seen:
            self._seen, self._before_calls = [], ([], "system", set())
        # Copies, because a history changes in place when a result comes late.
        rest = [*self._seen, *map(dict, rest[len(self._seen) :])]
        start = max(len(self._seen) - 1, 0)
        end = next((n for n in range(len(rest) - 1, start, -1) if rest[n].get("tool_calls")), start)
        fixed, last, ids = self._before_calls
        if end > start:  # Nothing that follows a batch's calls changes what comes before them.
            last = self._add(rest, range(start, end), fixed, last, ids)
            self._seen, self._before_calls = rest[: end + 1], (fixed, last, ids)
        fixed = list(fixed)
        if self._add(rest, range(end, len(rest)), fixed, last, set(ids)) not in ("user", "tool"):
            fixed.append({"role": "user", "content": YOUR_TURN})
        return first + fixed

    def _add(
        self,
        messages: list[ChatMessage],
        indexes: range,
        fixed: list[ChatMessage],
        last: str,
        ids: set[str],
    ) -> str:
        """Add those messages to `fixed`. `last` is the role that spoke last, as is the result."""
        for index in indexes:
            message = messages[index]
            role, calls = message["role"], message.get("tool_calls")
            if role == "tool" or (role == "assistant" and not (calls or message.get("content"))):
                continue
            if last == "tool" and role == "user":
                fixed.append({"role": "assistant", "content": AFTER_RESULT})
            elif last == "system" and role == "assistant":
                fixed.append({"role": "user", "content": YOUR_TURN})
            if calls:
                # Gemini takes calls only straight after a user's message or a result.
                if self._join and fixed[-1]["role"] == "assistant" and not message.get("content"):
                    message = message | {"content": fixed.pop()["content"]}
                results = messages[index + 1 : index + 1 + len(calls)]
                if _is_in_order(calls, results, ids):  # Nearly every batch of a long call is.
                    fixed += (message, *results)
                else:
                    fixed += _with_results(message, _results_after(messages, index), ids)
            else:
                fixed.append(message)
            if role in ("user", "assistant"):
                last = "tool" if calls else role
        return last


def _is_in_order(calls: list[ChatMessage], results: Sequence[ChatMessage], ids: set[str]) -> bool:
    """Whether the calls need no repair. If so, their ids are taken."""
    own = {call["id"] for call in calls}
    if not (len(own) == len(calls) == len(results) and ids.isdisjoint(own)):
        return False
    for call, result in zip(calls, results, strict=True):
        name, arguments = call["function"].get("name"), call["function"].get("arguments")
        if result.get("tool_call_id") != call["id"] or _legal_name(name) != name:
            return False
        if not is_json_object(arguments or ""):
            return False
    ids |= own
    return True


@lru_cache(maxsize=1024)
def _legal_name(name: str | None) -> str:
    return _ILLEGAL.sub("_", (name or "")[:64]) or "unnamed"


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
        "name": _legal_name(name),
        "arguments": arguments if is_json_object(arguments) else "{}",
    }
    return call if legal == call["function"] else call | {"function": legal}
