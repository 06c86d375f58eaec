"""Turns what a tool asks of the call into actions, which go out with a webhook's reply."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from toolspan import Outcome, UnsupportedError
from toolspan.adapter import Host, Message
from toolspan.adapter.actions import (
    Action,
    AddResult,
    End,
    HandOff,
    Native,
    Save,
    Say,
    SendEvent,
    Transfer,
)
from toolspan_signalwire import CAPABILITIES
from toolspan_signalwire.actions import SwaigAction, connect, reserved_key_in, user_event
from toolspan_signalwire.call_log import history
from toolspan_signalwire.sdk import FunctionResult
from toolspan_signalwire.templates import literal

Reply = dict[str, Any]

KEEP_QUIET = "Say nothing in reply to this result."


class CallHost(Host):
    """Collects actions until a reply takes them.

    Args:
        body: The latest request.
        save: Stores the app's state now. Exported tools have no app, and so none.

    Attributes:
        has_handed_off: Whether an agent has taken over since the last reply.
        is_finishing_task: Whether a task has its answer, and the next agent has yet to take over.
        has_uninterruptible: Whether any speech is not to be cut off.
        pending_actions: What the next reply is to carry, apart from an ending.
        ending: The hang-up or transfer that the next reply is to carry.
        extra_text: Text for the next result, each with whether the model should speak of it.
    """

    capabilities = CAPABILITIES
    backend = "signalwire"
    native_actions = (FunctionResult,)

    def __init__(
        self, body: Mapping[str, Any], save: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self.body, self._save = body, save
        self.has_handed_off = self.is_finishing_task = self.has_uninterruptible = False
        self.pending_actions: list[SwaigAction] = []
        self.extra_text: list[tuple[str, bool]] = []
        self.ending: SwaigAction | None = None
        self._speaks_first = False
        self._actions_before_handoff = 0  # A count of `pending_actions`.

    @property
    def native_context(self) -> Any:
        return self.body

    def can(self, feature: str) -> bool:
        is_chat = self.body.get("conversation_type") == "chat"
        return super().can(feature) and not (is_chat and feature in ("transfer", "warm_transfer"))

    def history(self) -> Sequence[Message]:
        return history(self.body)

    def perform(self, action: Action) -> Awaitable[None] | None:
        match action:
            case Say(text, is_filler=False):  # The platform speaks a filler by itself.
                self.pending_actions.append({"say": literal(text)})
                self.has_uninterruptible |= not action.interruptible
            case SendEvent(name, data):
                self.pending_actions.append(user_event(name, data))
            case Native(result):
                self._add_native(result)
            case AddResult(call, outcome):
                self.extra_text.append(
                    (f"{call.name}({call.arguments}): {outcome.text}", outcome.reply)
                )
            case HandOff():
                self.has_handed_off, self.is_finishing_task = True, False
                self._actions_before_handoff = len(self.pending_actions)
            case Save() if self._save:
                return self._save_finished_task(self._save)
            case End() if not self.ending:
                self.ending = {"hangup": True}
            case Transfer(number, briefing):
                self.ending = connect(number, briefing)
        return None

    async def _save_finished_task(self, save: Callable[[], Awaitable[None]]) -> None:
        self.is_finishing_task = True
        try:
            await save()
        except Exception:
            self.is_finishing_task = False
            raise

    def _add_native(self, result: FunctionResult) -> None:
        if self._save and (name := next(filter(None, map(reserved_key_in, result.action)), None)):
            raise UnsupportedError(
                f"toolspan needs {name} for itself. Use a handoff, enabled= or userdata instead."
            )
        if not isinstance(result.response or "", str):
            raise UnsupportedError("Give the model's text to ToolResult, not to FunctionResult.")
        # What is not JSON must fail now, and not take the whole reply with it.
        self.pending_actions += json.loads(json.dumps(result.action, allow_nan=False))
        self._speaks_first |= result.post_process
        if result.response:
            self.extra_text.append((str(result.response), True))

    def with_extra_text(self, outcome: Outcome) -> Outcome:
        """Add the extra text to a result, since the platform's model reads nothing else."""
        if not self.extra_text:
            return outcome
        texts, replies = zip((outcome.text, outcome.reply), *self.extra_text, strict=True)
        self.extra_text = []
        return replace(outcome, text="\n\n".join(filter(None, texts)), reply=any(replies))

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
        # The outgoing agent speaks in its own voice, and before the next one's history is wiped.
        earlier, later = (
            self.pending_actions[: self._actions_before_handoff],
            self.pending_actions[self._actions_before_handoff :],
        )
        actions = [*actions[:1], *earlier, *actions[1:], *later]
        self.pending_actions, self._actions_before_handoff = [], 0
        ending = self.ending if last else None
        if ending:
            actions.append(ending)
            self.ending = None
        if actions:
            reply["action"] = actions
        if farewell or self._speaks_first or (ending and outcome.reply):
            reply["post_process"] = True  # The model speaks once before the actions apply.
        self._speaks_first = False
        return reply


def plain_reply(outcome: Outcome) -> Reply:
    """An answer with no actions. The model may speak after any result, unless it is told not to."""
    text = literal(outcome.text)
    return {"response": text if outcome.reply else {"tool_result": text, "tool_prompt": KEEP_QUIET}}
