"""What a tool asks of the call. It all goes out as actions, with a webhook's reply."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolspan import Outcome
from toolspan.adapter import Host, Message
from toolspan.adapter.actions import Action, End, HandOff, Say, Transfer
from toolspan.adapter.model import as_history
from toolspan_signalwire import CAPABILITIES
from toolspan_signalwire.delivery import call_log
from toolspan_signalwire.templates import literal, original

SwaigAction = dict[str, Any]
Reply = dict[str, Any]


class CallHost(Host):
    """Collects actions until a reply takes them."""

    capabilities = CAPABILITIES

    def __init__(self, body: Mapping[str, Any]) -> None:
        self.body = body
        """The latest request."""
        self.has_handed_off = False
        """Whether an agent has taken over since the last reply."""
        self._speech: list[SwaigAction] = []
        self._ending: SwaigAction | None = None

    def can(self, feature: str) -> bool:
        if feature == "transfer" and self.body.get("conversation_type") == "chat":
            return False
        return super().can(feature)

    def history(self) -> Sequence[Message]:
        return [Message(role, original(text)) for role, text in as_history(call_log(self.body))]

    def perform(self, action: Action) -> None:
        match action:
            case Say(text, is_filler=False):  # The platform speaks a filler by itself.
                self._speech.append({"say": literal(text)})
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
        actions, self._speech = actions + self._speech, []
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
    """An answer with no actions. A result with no prompt beside it asks for no speech."""
    text = literal(outcome.text)
    return {"response": text if outcome.reply else {"tool_result": text}}
