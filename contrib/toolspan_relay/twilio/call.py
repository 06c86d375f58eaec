"""ConversationRelay's frames."""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from toolspan.adapter import Plan
from toolspan.adapter.actions import Action, Native, SpeakUp
from toolspan.adapter.helpers import words_said
from toolspan_relay import TWILIO
from toolspan_relay.call import RelayCall
from toolspan_relay.caller import caller_from
from toolspan_relay.connection import BadFrame, Connection, Frame
from toolspan_relay.settings import RelaySettings

log = logging.getLogger("toolspan")

KEYPAD_PAUSE_SECONDS = 2.0
_REPLAY_SECONDS = 1.0  # Twilio replays its frames as soon as it has reconnected.
_DIAL_SECONDS = 5.0
_NO_TAGS = str.maketrans("<>", "\uff1c\uff1e")  # The full-width forms of the same signs.


@dataclass(frozen=True)
class Play:
    """For `ToolResult(native=)`: play the audio at this URL."""

    source: str


@dataclass(frozen=True)
class SendDigits:
    """For `ToolResult(native=)`: send keypad tones."""

    digits: str


class TwilioCall(RelayCall):
    """One ConversationRelay session.

    Attributes:
        details: The `setup` frame.
        after_webhook_arrived: Set once Twilio has asked what follows the session.
    """

    capabilities = TWILIO
    native_actions = (Play, SendDigits)

    def __init__(
        self, plan: Plan, settings: RelaySettings, key: str, connection: Connection
    ) -> None:
        super().__init__(plan, settings, key, connection)
        self.details: Frame = {}
        self.after_webhook_arrived = asyncio.Event()
        self._last_prompt = self._pressed = ""
        self._keypad_pause: asyncio.TimerHandle | None = None
        self._words_played = 0
        self._replay_ends = 0.0
        self._reply_may_be_lost = False

    async def listen(self, connection: Connection) -> None:
        while True:
            match frame := await connection.read():
                case {"type": "setup", "callSid": str(sid)} if sid:
                    self.details = frame
                    variables = frame.get("customParameters")
                    await self.begin(caller_from(sid, _other_party(frame), variables))
                case _ if not self.opened.is_set():
                    raise BadFrame("The first frame must be setup, with a callSid.")
                case {"type": "prompt", "last": False}:
                    pass  # A draft.
                case {"type": "prompt", "voicePrompt": str(text)}:
                    self._take_prompt(text)
                case {"type": "interrupt", "utteranceUntilInterrupt": str(played)}:
                    self._take_interruption(played)
                case {"type": "dtmf", "digit": str(key)}:
                    self._take_key(key)
                case {"type": "info", "name": "clientSpeaking", "value": value}:
                    self.set_caller_speaking(value == "on")
                case {"type": "info", "name": "agentSpeaking", "value": value}:
                    self.set_busy("voice", value == "on")
                    self.playout.stop()  # The guess is no longer needed.
                case {"type": "error"}:
                    call_id = self.conversation.session.id
                    log.error("Conversation %r: Twilio says %r", call_id, frame.get("description"))
                case {"type": "setup" | "prompt" | "interrupt" | "dtmf" as kind}:
                    raise BadFrame(f"A {kind} frame lacks a field, or has one of the wrong type.")

    def switch_to(self, connection: Connection) -> None:
        self._replay_ends = time.monotonic() + _REPLAY_SECONDS
        # A socket takes frames for a while after it has died, so sent does not mean delivered.
        self._reply_may_be_lost = not (self.turns or self.connection.outbox)
        is_end_lost = self.ended and not self.connection.outbox
        super().switch_to(connection)
        if is_end_lost:
            self.finish_reply()
        for who in ("caller", "voice"):  # Their ends may have been lost with the socket.
            self.set_busy(who, False)

    def _take_prompt(self, text: str) -> None:
        # Prompts have no id. The same words during their turn, or just after a reconnect, are
        # taken for a replay.
        is_unanswered = self.turns or time.monotonic() < self._replay_ends
        self.set_caller_speaking(False)
        if not text.strip():
            return
        if text != self._last_prompt or not is_unanswered:
            self._last_prompt = text
            self._take_words(text)
        elif self._reply_may_be_lost:
            self.say_again()
        self._reply_may_be_lost = False

    def _take_words(self, text: str) -> None:
        self.barge_in()
        self.set_busy("voice", False)
        self._words_played = 0
        self.answer_caller(text, played=None)

    def _take_interruption(self, played: str) -> None:
        start = self._words_played

        async def cut() -> None:
            self.keep_only_heard(played, start)
            self._words_played = len(words_said(self.messages))

        if self.barge_in():
            self._last_prompt = ""
            self.after_turns(cut)
            for batch in self.batches:
                batch.add_done_callback(self._report_if_unasked)

    def _report_if_unasked(self, batch: asyncio.Future[Any]) -> None:
        """A cough interrupts but brings no prompt, and the caller is still owed the result."""
        if self.is_cut_short and not batch.cancelled() and any(e.reply for e in batch.result()):
            self.conversation.silence.set_unread(True)

    def _take_key(self, key: str) -> None:
        """Keys make one line, which `#` or a pause ends."""
        self._pressed += key
        self.set_busy("keypad", True)
        if self._keypad_pause:
            self._keypad_pause.cancel()
        seconds = 0 if key == "#" else KEYPAD_PAUSE_SECONDS
        self._keypad_pause = asyncio.get_running_loop().call_later(seconds, self._take_keys)

    def _take_keys(self) -> None:
        keys, self._pressed, self._last_prompt = self._pressed, "", ""
        self.set_busy("keypad", False)
        self._take_words(f"(Pressed on the keypad: {keys})")

    def send_text(self, text: str, *, is_last: bool, interruptible: bool) -> None:
        if not self.plan.text_chat:  # Twilio reads SSML, and the model may repeat a caller's text.
            text = text.translate(_NO_TAGS)
        frame = {"type": "text", "token": text, "last": is_last}
        self.connection.post(frame if interruptible else frame | {"interruptible": False})

    def finish_reply(self) -> None:
        if self.ended:
            self.connection.post({"type": "end", "handoffData": json.dumps(self.ended._asdict())})

    def perform(self, action: Action) -> Awaitable[object] | None:
        match action:
            case Native(Play(source)):
                self.connection.post({"type": "play", "source": source})
            case Native(SendDigits(digits)):
                self.connection.post({"type": "sendDigits", "digits": digits})
            case SpeakUp():  # It starts in a lull, so all before it has played.
                self._words_played, self._last_prompt = len(words_said(self.messages)), ""
        return super().perform(action)

    async def release(self) -> None:
        if self._keypad_pause:
            self._keypad_pause.cancel()
        await super().release()
        if self.ended and self.ended.transferred_to:
            # A server that is shutting down must stay to tell Twilio whom to dial.
            with suppress(TimeoutError):
                await asyncio.wait_for(self.after_webhook_arrived.wait(), _DIAL_SECONDS)


def _other_party(setup: Frame) -> object:
    return setup.get("to" if str(setup.get("direction")).startswith("outbound") else "from")
