"""What a scripted model is told to do, and what it was asked."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from toolspan.model.messages import text_of


class ScriptedCall(NamedTuple):
    """A call that the model makes. `arguments` is sent exactly as it is."""

    name: str
    arguments: str


def call(name: str, text: str | None = None, /, **arguments: Any) -> ScriptedCall:
    """A call to a tool, with keyword arguments or with raw argument text."""
    return ScriptedCall(name, json.dumps(arguments) if text is None else text)


@dataclass(frozen=True)
class Step:
    """One reply of the model. It can come late, or be an HTTP error."""

    text: str = ""
    calls: Sequence[ScriptedCall] = ()
    delay: float = 0.0
    status: int = 200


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
        """All the system and developer messages."""
        return "\n".join(self.texts("system", "developer"))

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
        """The text of each message with one of these roles."""
        return [text_of(each) for each in self.messages if each["role"] in roles]

    def fault(self) -> str | None:
        """Why a real provider would refuse this request, if it would."""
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
ScriptStep = Reply | Callable[[Request], Reply]


def as_step(reply: Reply) -> Step:
    """Text, a call or a batch of calls, as a step."""
    if isinstance(reply, Step):
        return reply
    if isinstance(reply, str):
        return Step(reply)
    return Step(calls=[reply] if isinstance(reply, ScriptedCall) else reply)
