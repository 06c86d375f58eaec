"""What a request's two logs say about the call.

`raw_call_log` only grows, but it splits a caller's line and names no calls. `call_log` names them,
usually once they are answered, and loses old entries.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from toolspan.adapter import Message
from toolspan.adapter.model import HANDOFF_CUE, text_of
from toolspan_signalwire.protocol import table
from toolspan_signalwire.templates import original

DICTATED = "assistant-manual"
"""The role of what the agent says without the model: fillers, `say` and the static greeting."""

_ROLES = {"user": "user", "assistant": "assistant", DICTATED: "assistant", "tool": "tool"}
_RESULT_PREFACE = re.compile(r"\A[^\n]*?Tool result below\. Remain in the same language\.\n?")


class UnansweredCall(NamedTuple):
    """A call of the model that has no result yet."""

    place: str
    id: str
    name: object
    arguments: object


class CallLog:
    """The counts and calls in one request's logs.

    A turn begins when the caller answers the agent's speech. A line that follows another, a filler
    or a result is the caller going on.

    Attributes:
        turns: How many turns have begun. With no log there are none.
        dictated_turns: The finished turns in which only a `say` was spoken after the last result.
        results: How many results the model has been given.
        turns_by_result: For each of those, how many turns had begun by then.
        recent_results: How many of those came since the caller last spoke.
        unanswered: The calls since then that the log shows unanswered.
        batch: Names the batch that those belong to, if there are any.
    """

    def __init__(self, body: Mapping[str, Any], fillers: Collection[str] = ()) -> None:
        self.turns = self.recent_results = 0
        self.dictated_turns: list[int] = []
        self.turns_by_result: list[int] = []
        self.unanswered: list[UnansweredCall] = []
        self.batch = ""
        if entries := _entries(body, "call_log"):
            self._find_unanswered(entries)
        self._count(_entries(body, "raw_call_log") or entries, fillers)
        self.results = len(self.turns_by_result)

    def _count(self, entries: list[dict[str, Any]], fillers: Collection[str]) -> None:
        is_callers_turn = has_model_spoken = True
        for entry in entries:
            role = entry.get("role")
            if role == "user" and entry.get("content") != HANDOFF_CUE:
                if is_callers_turn and not has_model_spoken:
                    self.dictated_turns.append(self.turns)
                self.turns += is_callers_turn
                is_callers_turn = has_model_spoken = False
                self.recent_results = 0
            elif role == "assistant" and entry.get("content"):
                is_callers_turn = has_model_spoken = True
            elif role == DICTATED:
                is_callers_turn |= str(entry.get("content")).strip() not in fillers
            elif role == "tool":
                self.turns_by_result.append(self.turns)
                is_callers_turn = has_model_spoken = False
                self.recent_results += 1

    def _find_unanswered(self, entries: list[dict[str, Any]]) -> None:
        start, waiting = len(entries), self.unanswered
        while start and entries[start - 1].get("role") != "user":
            start -= 1
        for at, entry in enumerate(entries[start:], start):
            for index, call in enumerate(_entries(entry, "tool_calls")):
                asked, id = table(call, "function"), str(call.get("id"))
                if not waiting:
                    self.batch = f"{at}.{id}"
                place = f"{at}.{index}"
                waiting.append(UnansweredCall(place, id, asked.get("name"), asked.get("arguments")))
            if waiting and entry.get("role") == "tool":  # A result may have no id, or no name.
                answered = [each for each in waiting if each.id == entry.get("tool_call_id")]
                answered += [each for each in waiting if each.name == entry.get("function_name")]
                waiting.remove([*answered, *waiting][0])
        if not waiting:
            self.batch = ""


def history(body: Mapping[str, Any]) -> list[Message]:
    """The log as `session.history`, without the platform's words or ours."""
    messages: list[Message] = []
    for entry in full_log(body):
        role, text = _ROLES.get(str(entry.get("role"))), original(text_of(entry))
        if role == "tool":
            text = _RESULT_PREFACE.sub("", text)
        if not role or text == HANDOFF_CUE:
            continue
        if role == "user" and messages and messages[-1].role == "user":
            text = f"{messages.pop().content.rstrip()} {text}".lstrip()
        messages.append(Message(role, text))
    return [each for each in messages if each.content]


def full_log(body: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The entries of the log that has the most."""
    return _entries(body, "raw_call_log") or _entries(body, "call_log")


def logged_at(entry: Mapping[str, Any]) -> float:
    """An entry's time in seconds since the epoch, or 0 if it has none."""
    microseconds = entry.get("timestamp")
    return microseconds / 1e6 if isinstance(microseconds, int | float) else 0.0


def _entries(holder: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    value = holder.get(key)
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
