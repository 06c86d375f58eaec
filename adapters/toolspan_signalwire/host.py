"""What a tool asks of the call. It all goes out as actions, with a webhook's reply."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolspan import Outcome
from toolspan.adapter import Host, Message
from toolspan.adapter.actions import Action, End, HandOff, Say, Transfer
from toolspan_signalwire import CAPABILITIES
from toolspan_signalwire.call_log import history
from toolspan_signalwire.templates import literal

SwaigAction = dict[str, Any]
Reply = dict[str, Any]

KEEP_QUIET = "Say nothing in reply to this result."


class CallHost(Host):
    """Collects actions until a reply takes them."""

    capabilities = CAPABILITIES

    def __init__(self, body: Mapping[str, Any]) -> None:
        self.body = body
        """The latest request."""
        self.has_handed_off = False
        """Whether an agent has taken over since the last reply."""
        self.waiting: list[SwaigAction] = []
        """What the next reply is to carry, apart from an ending."""
        self._ending: SwaigAction | None = None

    def can(self, feature: str) -> bool:
        if feature == "transfer" and self.body.get("conversation_type") == "chat":
            return False
        return super().can(feature)

    def history(self) -> Sequence[Message]:
        return history(self.body)

    def perform(self, action: Action) -> None:
        match action:
            case Say(text, is_filler=False):  # The platform speaks a filler by itself.
                self.waiting.append({"say": literal(text)})
            case HandOff():
                self.has_handed_off = True
            case End() if not self._ending:
                self._ending = {"hangup": True}
            case Transfer(number):
                swml = {"version": "1.0.0", "sections": {"main": [{"connect": {"to": number}}]}}
                self._ending = {"SWML": swml, "transfer": "true"}

    def reply(
        self,
        outcome: Outcome,
        actions: list[SwaigAction],
        *,
        farewell: bool = False,
        last: bool = True,
    ) -> Reply:
        """The answer to a webhook. Only the `last` of overlapping calls may end the call."""
        reply = plain_reply(outcome)
        actions, self.waiting = actions + self.waiting, []
        ending = self._ending if last else None
        if ending:
            actions.append(ending)
            self._ending = None
        if actions:
            reply["action"] = actions
        if farewell or (ending and outcome.reply):
            reply["post_process"] = True  # The model speaks once before the actions apply.
        return reply


def plain_reply(outcome: Outcome) -> Reply:
    """An answer with no actions. The model may speak after any result, unless it is told not to."""
    text = literal(outcome.text)
    return {"response": text if outcome.reply else {"tool_result": text, "tool_prompt": KEEP_QUIET}}
