"""Speech and call control on an `AgentSession`, be it an app's or the user's own."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from livekit.agents import AgentSession, RunContext
from livekit.agents.voice import SpeechHandle

from toolspan import Outcome
from toolspan.adapter import Ended, Host, Message, Speech
from toolspan_livekit import CAPABILITIES
from toolspan_livekit.phone import NOT_TRANSFERRED, Phone


class SessionHost(Host):
    """What `ctx.session` does on LiveKit."""

    capabilities = CAPABILITIES

    def __init__(self, session: AgentSession[Any], phone: Phone) -> None:
        self.session = session
        self.phone = phone
        self.turn: Turn | None = None
        """The latest turn that has called a tool."""
        self.busy: set[asyncio.Future[Any]] = set()
        """What must finish before the agent is quiet."""
        self.ending: asyncio.Task[None] | None = None
        self.speeches: dict[SpeechHandle, asyncio.Future[None]] = {}
        """The tracked speeches that are not over, each with a future for its end."""
        self.interruptions = 0
        self._said: dict[SpeechHandle, asyncio.Future[None]] = {}
        self._transferring: asyncio.Task[None] | None = None

    def can(self, feature: str) -> bool:
        return self.phone.can_transfer if feature == "transfer" else super().can(feature)

    def history(self) -> Sequence[Message]:
        lines = []
        for item in self.session.history.items:
            if item.type == "function_call_output":
                lines.append(Message("tool", item.output))
            elif item.type == "message" and item.role in ("user", "assistant"):
                lines.append(Message(item.role, item.text_content or ""))
        return [line for line in lines if line.content]

    def say(self, text: str) -> asyncio.Future[None] | None:
        return self.speak(partial(self.session.say, text))

    def generate_reply(self, instructions: str) -> asyncio.Future[None] | None:
        reply = self.session.generate_reply
        return self.speak(partial(reply, instructions=instructions, tool_choice="none"))

    def speak(self, start: Callable[[], SpeechHandle]) -> asyncio.Future[None] | None:
        """Queue a speech. The future ends when it has played."""
        handle = start()
        self._said[handle] = played = self.track(handle)
        played.add_done_callback(lambda _: self._said.pop(handle))
        if self.turn and self.turn.is_protected:
            self.protect()
        return asyncio.shield(played)

    def track(self, handle: SpeechHandle) -> asyncio.Future[None]:
        """Count a speech as keeping the agent busy."""
        if handle not in self.speeches:
            self.speeches[handle] = asyncio.Future()
            self.keep_busy(self.speeches[handle])
            handle.add_done_callback(self._after_speech)
        return self.speeches[handle]

    def _after_speech(self, handle: SpeechHandle) -> None:
        self.interruptions += handle.interrupted
        self.speeches.pop(handle).set_result(None)

    def keep_busy(self, work: asyncio.Future[Any]) -> None:
        """Hold off the hang-up until this work is done."""
        self.busy.add(work)
        work.add_done_callback(self.busy.discard)

    def protect(self) -> None:
        """Hold messages are speeches of their own, so a turn's protection must reach them too."""
        for handle in self._said:
            if not handle.interrupted:
                handle.allow_interruptions = False

    async def until_quiet(self) -> None:
        """Wait until the agent has nothing left to say."""
        while self.busy:
            await asyncio.wait(self.busy)

    def end(self, how: Ended | None = None) -> None:
        self.ending = self.ending or asyncio.create_task(self._end(how or Ended()))

    async def _end(self, how: Ended) -> None:
        await self.until_quiet()
        await self.phone.hang_up(how)
        await self.session.aclose()

    def transfer(self, number: str) -> asyncio.Future[None]:
        self._transferring = asyncio.create_task(self._transfer(number))
        return asyncio.shield(self._transferring)

    async def _transfer(self, number: str) -> None:
        if self.turn:
            await self.turn.until_played()
        if self._said:
            await asyncio.wait(self._said.values())
        await self.phone.transfer(number)
        self.end(Ended(number))

    async def report_transfer(self, outcome: Outcome) -> None:
        """Tell the model that a transfer failed, even if the tool did not wait to learn it."""
        if transferring := self._transferring:
            self._transferring = None
            await asyncio.wait([transferring])
            if transferring.exception() and NOT_TRANSFERRED not in outcome.text:
                outcome.text, outcome.reply = f"{outcome.text}\n{NOT_TRANSFERRED}".lstrip(), True


class Turn(Speech):
    """`ctx.speech_handle`, over the native one."""

    def __init__(self, context: RunContext[Any], host: SessionHost) -> None:
        super().__init__()
        self.handle = context.speech_handle
        self._context = context
        self._host = host
        host.turn = self
        host.track(self.handle)

    @property
    def is_protected(self) -> bool:
        return not (self.handle.allow_interruptions or self.handle.done())

    @property
    def interrupted(self) -> bool:
        return self.handle.interrupted

    async def until_interrupted(self) -> None:
        await self.handle.wait_if_not_interrupted([asyncio.Future()])

    async def until_played(self) -> None:
        await self._context.wait_for_playout()

    def disallow_interruptions(self) -> None:
        if not self.interrupted:  # Too late, and LiveKit's error would stop the tool half-way.
            self._context.disallow_interruptions()
            self._host.protect()
