"""What a scripted model is told to do, and what it was asked."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from toolspan.model.calls import is_json_object
from toolspan.model.messages import text_of
from toolspan.model.one_off import ONE_OFF_PREFIX
from toolspan.model.repair import AFTER_RESULT, HANDOFF_CUE, YOUR_TURN
from toolspan.tools.schema import subschemas


class ScriptedCall(NamedTuple):
    """A call that the model makes. `arguments` is sent exactly as it is."""

    name: str
    arguments: str


def call(name: str, text: str | None = None, /, **arguments: Any) -> ScriptedCall:
    """A call to a tool, with keyword arguments or with raw argument text."""
    return ScriptedCall(name, json.dumps(arguments) if text is None else text)


@dataclass(frozen=True)
class Step:
    """One reply of the model.

    Attributes:
        delay: Seconds before it comes.
        status: An HTTP error to send, with `text` as its message. With 0 the connection drops.
        retry_after: That error's `Retry-After` header.
        deltas: The stream exactly as a provider sends it, in place of `text` and `calls`.
        finish_reason: Replaces the usual one. With empty text, none is sent.
    """

    text: str = ""
    calls: Sequence[ScriptedCall] = ()
    delay: float = 0.0
    status: int = 200
    retry_after: float | None = None
    deltas: Sequence[Mapping[str, Any]] | None = None
    finish_reason: str | None = None


@dataclass(frozen=True)
class Request:
    """One request, as the model received it."""

    body: Mapping[str, Any]
    headers: Mapping[str, str]

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The messages, in OpenAI's chat format."""
        return list(self.body["messages"])

    @property
    def instructions(self) -> str:
        """All the system and developer messages, and any instructions for this reply alone."""
        last = text_of(self.messages[-1]) if self.messages else ""
        one_off = (
            [last.removeprefix(ONE_OFF_PREFIX).removesuffix(")")]
            if last.startswith(ONE_OFF_PREFIX)
            else []
        )
        return "\n".join([*self.texts("system", "developer"), *one_off])

    @property
    def tools(self) -> dict[str, dict[str, Any]]:
        """The tools that the model may call, by name."""
        offered = () if self.body.get("tool_choice") == "none" else self.body.get("tools") or ()
        return {each["function"]["name"]: each["function"] for each in offered}

    @property
    def results(self) -> list[str]:
        """The text of every tool result in the history."""
        return self.texts("tool")

    def texts(self, *roles: str) -> list[str]:
        """The text of each message with one of these roles, but not of toolspan's stand-ins."""
        texts = (text_of(each) for each in self.messages if each["role"] in roles)
        return [
            text
            for text in texts
            if text not in (AFTER_RESULT, HANDOFF_CUE, YOUR_TURN)
            and not text.startswith(ONE_OFF_PREFIX)
        ]

    def fault(self, strict: bool = True) -> str | None:
        """Why any provider would refuse this request, or if `strict`, why some provider would."""
        return self._unpaired_call() or (next(self._strict_faults(), None) if strict else None)

    def _strict_faults(self) -> Iterator[str]:
        roles = [
            each["role"] for each in self.messages if each["role"] in ("user", "assistant", "tool")
        ]
        if roles[-1:] in ([], ["assistant"]):
            yield "it does not end with a user's message or a result"
        if ("tool", "user") in pairwise(roles):
            yield "a user's message follows a result"
        for function in (e["function"] for m in self.messages for e in m.get("tool_calls") or ()):
            if not re.fullmatch(r"[\w-]{1,64}", function["name"], re.ASCII):
                yield f"the name {function['name']!r} of an earlier call is not legal"
            if not is_json_object(function["arguments"]):
                yield f"the arguments of an earlier call of {function['name']} are not an object"
        for tool in self.body.get("tools") or ():
            name, schema = tool["function"]["name"], tool["function"].get("parameters") or {}
            if schema.keys() & {"anyOf", "oneOf", "allOf"}:
                yield f"the schema of {name} is a union"
            if any(e.get("type") == "array" and "items" not in e for e in subschemas(schema)):
                yield f"the schema of {name} has an array with no items"

    def _unpaired_call(self) -> str | None:
        unanswered: set[str] = set()
        for message in [*self.messages, {"role": "end"}]:
            if message["role"] == "tool":
                if message.get("tool_call_id") not in unanswered:
                    return f"the result {message.get('tool_call_id')!r} follows no call"
                unanswered.remove(message["tool_call_id"])
            elif unanswered:
                return f"the calls {sorted(unanswered)} have no result"
            else:
                unanswered = {each["id"] for each in message.get("tool_calls") or ()}
        return "the list of tools is empty" if self.body.get("tools") == [] else None


Reply = str | ScriptedCall | list[ScriptedCall] | Step
ScriptStep = Reply | Callable[[Request], Reply | None]


def as_step(reply: Reply) -> Step:
    """Text, a call or a batch of calls, as a step."""
    if isinstance(reply, Step):
        return reply
    if isinstance(reply, str):
        return Step(reply)
    return Step(calls=[reply] if isinstance(reply, ScriptedCall) else reply)
