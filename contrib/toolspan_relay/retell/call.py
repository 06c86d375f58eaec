"""The frames of Retell's LLM WebSocket."""

import re
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from toolspan import Idle
from toolspan.adapter import Message, Plan
from toolspan.adapter.actions import Action, Native, SendEvent, SpeakUp
from toolspan_relay import RETELL
from toolspan_relay.caller import caller_from
from toolspan_relay.connection import BadFrame, Connection, Frame, parsed
from toolspan_relay.settings import RelaySettings
from toolspan_relay.transcript import TranscriptCall, read_transcript

_UPDATE = re.compile(r'"interaction_type": ?"update_only"')


@dataclass(frozen=True)
class UpdateAgent:
    """For `ToolResult(native=)`: change settings such as `responsiveness` during the call."""

    agent_config: Mapping[str, Any]


class RetellCall(TranscriptCall):
    """One call.

    Attributes:
        details: Retell's call object.
    """

    capabilities = RETELL
    native_actions = (UpdateAgent,)

    def __init__(
        self, plan: Plan, settings: RelaySettings, key: str, connection: Connection
    ) -> None:
        super().__init__(plan, settings, key, connection)
        self.details: Frame = {}
        self._response_id = self._interrupt_id = 0
        # Each frame of the open reply has these. Retell expects the greeting unasked.
        self._reply_fields: Frame | None = {"response_type": "response", "response_id": 0}

    def can(self, feature: str) -> bool:
        is_web_call = self.details.get("call_type") == "web_call"
        return super().can(feature) and not (is_web_call and feature == "transfer")

    async def listen(self, connection: Connection) -> None:
        while True:
            text = await connection.read_text()
            if _UPDATE.search(text) and '"turntaking"' not in text:
                continue  # These come with each word, and hold the whole transcript.
            frame = parsed(text)
            match frame.get("interaction_type"), frame:
                case "ping_pong", {"timestamp": int(timestamp)}:
                    connection.post({"response_type": "ping_pong", "timestamp": timestamp})
                case "call_details", {"call": dict(details)}:
                    self.details = details
                    await self._begin()
                case "update_only", {"turntaking": turn} if turn and self.opened.is_set():
                    self.set_caller_speaking(turn == "user_turn")
                    if turn == "user_turn":
                        self.barge_in()
                case "response_required" | "reminder_required" as kind, {"response_id": int(n)}:
                    lines = read_transcript(frame.get("transcript"))
                    await self._begin()
                    self._take(n, lines, is_reminder=kind == "reminder_required")
                case "ping_pong" | "call_details" | "response_required" | "reminder_required", _:
                    raise BadFrame("A frame lacks a field, or has one of the wrong type.")

    async def _begin(self) -> None:
        details = self.details
        number = details.get(
            "to_number" if details.get("direction") == "outbound" else "from_number"
        )
        variables = details.get("retell_llm_dynamic_variables"), details.get("metadata")
        await self.begin(caller_from(self.key, number, *variables))

    def _take(self, response_id: int, lines: Sequence[Message], is_reminder: bool) -> None:
        fields = {"response_type": "response", "response_id": response_id}
        if response_id < self._response_id or fields == self._reply_fields:
            return
        is_new = response_id > self._response_id
        self._response_id, self._reply_fields = response_id, fields
        self.set_caller_speaking(False)
        is_quiet = not (self.turns or self.is_cut_short or self.ended)
        if is_reminder and is_new and is_quiet and not self.plan.app_spec.idle:
            self.perform(SpeakUp(Idle().instructions))
        else:
            self.take_request(lines)

    @property
    def can_speak(self) -> bool:
        return bool(self._reply_fields) or not self.conversation.silence.is_caller_speaking

    def send_piece(self, text: str, interruptible: bool = True) -> None:
        self._post(text, is_complete=False, interruptible=interruptible)

    def finish_reply(self) -> None:
        if self.ended:
            # Retell drops these if the caller talks over the reply, so each request gets them.
            number = self.ended.transferred_to
            ending: Frame = {"transfer_number": number} if number else {"end_call": True}
            self._post("", is_complete=True, interruptible=False, **ending)
        elif self._reply_fields:
            self._post("", is_complete=True, interruptible=True)
        self._reply_fields = None

    def _post(self, text: str, *, is_complete: bool, interruptible: bool, **more: Any) -> None:
        if self._reply_fields is None:  # Nobody asked.
            self._interrupt_id += 1
            self._reply_fields = {
                "response_type": "agent_interrupt",
                "interrupt_id": self._interrupt_id,
            }
        frame = self._reply_fields | {"content": text, "content_complete": is_complete} | more
        self.connection.post(frame if interruptible else frame | {"no_interruption_allowed": True})

    def perform(self, action: Action) -> Awaitable[object] | None:
        match action:
            case SendEvent():
                self.connection.post({"response_type": "metadata", "metadata": action._asdict()})
            case Native(UpdateAgent(config)):
                self.connection.post(
                    {"response_type": "update_agent", "agent_config": dict(config)}
                )
        return super().perform(action)
