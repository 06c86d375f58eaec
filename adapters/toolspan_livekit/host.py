"""Speech and call control on an `AgentSession`, be it an app's or the user's own."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from livekit.agents import NOT_GIVEN, AgentSession, RunContext, llm, tts
from livekit.agents.voice import SpeechHandle
from livekit.agents.voice.events import EventTypes

from toolspan import ToolError
from toolspan.adapter import Host, LiveSession, Message, Speech
from toolspan.adapter.actions import Action, End, GenerateReply, Say, SendEvent, Transfer
from toolspan.adapter.helpers import Pronouncer
from toolspan_livekit import CAPABILITIES
from toolspan_livekit.early import filler_of
from toolspan_livekit.models import lacking
from toolspan_livekit.phone import Phone
from toolspan_livekit.session import takes_hints

T = TypeVar("T")


class SessionHost(Host):
    """What `ctx.session` does on LiveKit."""

    capabilities = CAPABILITIES
    backend = "livekit"
    live: LiveSession
    """The `ctx.session` that this serves."""

    def __init__(self, session: AgentSession[Any], phone: Phone) -> None:
        self.session = session
        self.phone = phone
        self.pronounce: Mapping[str, str] = {}
        self.turn: NativeSpeech | None = None
        """The latest turn that has called a tool."""
        self.ending: asyncio.Task[None] | None = None
        self.hung_up: asyncio.Future[None] = asyncio.Future()
        self._work: set[asyncio.Future[Any]] = set()
        self._speeches: dict[SpeechHandle, asyncio.Future[None]] = {}
        self.own_speeches: set[SpeechHandle] = set()
        """What a tool or a hook has asked to be said, until it is over."""
        self._as_written: dict[str, str] = {}
        """By message id, each `say` that is over, and empty text for each unfinished reply."""

    @property
    def model(self) -> llm.LLM[Any] | llm.RealtimeModel | None:
        """What answers for the native agent that is in charge."""
        return self.session.current_agent.llm or self.session.llm

    @property
    def is_realtime(self) -> bool:
        return isinstance(self.model, llm.RealtimeModel)

    @property
    def native_context(self) -> AgentSession[Any]:
        return self.session

    @property
    def _voice(self) -> tts.TTS[Any] | None:
        return self.session.current_agent.tts or self.session.tts

    def can(self, feature: str) -> bool:
        session = self.session
        if feature == "transfer":
            return self.phone.can_transfer
        if feature == "warm_transfer":
            return self.phone.can_brief(self._voice)
        if feature == "hints":
            return takes_hints(session.current_agent.stt or session.stt)
        has_voice = bool(self._voice or not session.output.audio)
        return super().can(feature) and feature not in lacking(self.model, has_voice)

    def history(self) -> Sequence[Message]:
        return self._history(lambda message: message.text_content)

    def history_as_written(self) -> Sequence[Message]:
        # An aligned transcript has the words that the voice got, and a handler may mask others.
        return self._history(
            lambda message: self._as_written.get(
                message.id, filler_of(message) or message.text_content
            )
        )

    def note_unfinished_reply(self, speech: SpeechHandle) -> None:
        """Leave the half reply that is about to end this speech out of `history_as_written`."""
        self._keep_as_written("", speech)

    def _keep_as_written(self, text: str, speech: SpeechHandle) -> None:
        """When the speech ends, record `text` for any message that it added after this call."""
        known = len(speech.chat_items)
        speech.add_done_callback(
            lambda _: self._as_written.update({item.id: text for item in speech.chat_items[known:]})
        )

    def _history(self, text_of: Callable[[llm.ChatMessage], str | None]) -> list[Message]:
        lines = []
        for item in self.session.history.items:
            if item.type == "function_call_output":
                lines.append(Message("tool", item.output))
            elif item.type == "message" and item.role in ("user", "assistant"):
                lines.append(Message(item.role, text_of(item) or ""))
        return [line for line in lines if line.content]

    def listen(self, event: EventTypes, handler: Callable[[Any], None]) -> None:
        """Like `session.on`. LiveKit would work out the handler's signature for every event."""
        listener = partial(handler)
        vars(listener)["__signature__"] = inspect.signature(handler)
        self.session.on(event, listener)

    def perform(self, action: Action) -> Awaitable[object] | None:
        match action:
            case Say(text, interruptible=interruptible):
                is_protected = not interruptible and self.can("uninterruptible")
                allowed = False if is_protected else NOT_GIVEN
                speech = self.session.say(text, allow_interruptions=allowed)
                self._keep_as_written(text, speech)
                return self._play(speech)
            case GenerateReply(instructions):
                reply = self.session.generate_reply(instructions=instructions, tool_choice="none")
                return self._play(reply)
            case SendEvent(name, data):  # The reply does not wait for it, but a hang-up does.
                self.spawn(self.phone.send_event(json.dumps({"name": name, "data": data})))
            case Transfer(number, briefing):
                return asyncio.shield(self.spawn(self._transfer(number, briefing)))
            case End():
                self._end_when_quiet()
        return None

    def _play(self, speech: SpeechHandle) -> asyncio.Future[None]:
        self.own_speeches.add(speech)
        if self.turn and self.turn.is_protected:
            self.protect()
        return asyncio.shield(self.track(speech))

    def protect(self) -> None:
        """Hold messages are speeches of their own, so a turn's protection must reach them too."""
        for speech in self.own_speeches:
            if not speech.interrupted:
                speech.allow_interruptions = False

    def track(self, speech: SpeechHandle) -> asyncio.Future[None]:
        """Count a speech as keeping the agent busy. The future ends when it does."""
        if speech not in self._speeches:
            self._speeches[speech] = asyncio.Future()
            speech.add_done_callback(self._after_speech)
        return self._speeches[speech]

    def _after_speech(self, speech: SpeechHandle) -> None:
        self.own_speeches.discard(speech)
        self._speeches.pop(speech).set_result(None)

    def playing(self) -> list[asyncio.Future[None]]:
        """A reply to a draft transcript is left out, since it may never be played."""
        return [over for speech, over in self._speeches.items() if speech.scheduled]

    async def until_interruptions_recorded(self) -> None:
        """LiveKit adds an interrupted speech's calls to the history only when that is over."""
        if cut_off := [over for speech, over in self._speeches.items() if speech.interrupted]:
            await asyncio.wait(cut_off)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start work that must finish before the agent counts as quiet."""
        self.live.watch(task := asyncio.create_task(work), self._work)
        return task

    @property
    def has_work(self) -> bool:
        return bool(self._work)

    @property
    def is_quiet(self) -> bool:
        return not (self._work or self.playing())

    async def until_quiet(self) -> None:
        """Wait until the agent has nothing left to say."""
        while busy := [*self._work, *self.playing()]:
            await asyncio.wait(busy)

    def note_hang_up(self) -> None:
        """The call is as good as over, so nothing new is to be said."""
        if not self.hung_up.done():
            self.hung_up.set_result(None)

    async def unless_hung_up(self, work: asyncio.Future[Any]) -> None:
        """Wait for work that a closed session might never finish."""
        await asyncio.wait([work, self.hung_up], return_when=asyncio.FIRST_COMPLETED)

    async def _transfer(self, number: str, briefing: str) -> None:
        if self.turn:
            await self.turn.until_played()
        if self.own_speeches:
            await asyncio.wait(list(map(self.track, self.own_speeches)))
        if briefing:
            await self._warm_transfer(number, briefing)
        else:
            await self.phone.transfer(number)
        self._end_when_quiet()

    async def _warm_transfer(self, number: str, briefing: str) -> None:
        spoken = Pronouncer(self.pronounce).rewrite(briefing)
        dialling = asyncio.create_task(self.phone.warm_transfer(number, spoken, self._voice))
        await self.unless_hung_up(dialling)
        dialling.cancel()  # If it is not over, the caller has gone.
        await asyncio.wait([dialling])
        if dialling.cancelled():
            raise ToolError("Not transferred: the caller has hung up.")
        dialling.result()

    def _end_when_quiet(self) -> None:
        self.ending = self.ending or asyncio.create_task(self._end())

    async def _end(self) -> None:
        await self.until_quiet()
        if how := self.live.ending:
            await self.phone.hang_up(how)
            await self.session.aclose()
        else:  # A transfer has failed, so the call goes on.
            self.ending = None


class NativeSpeech(Speech):
    """`ctx.speech_handle`, over LiveKit's own."""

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
        # Once it is too late, LiveKit's error would stop the tool half-way.
        if not self.interrupted and self._host.can("interruption"):
            self._context.disallow_interruptions()
            self._host.protect()
