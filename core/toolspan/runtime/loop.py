"""The turn loop: ask the model, run its calls, and ask again."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import cached_property
from typing import Self

from toolspan.context.host import Host, Speech
from toolspan.model.client import ModelClient, openai_tool
from toolspan.model.messages import ChatMessage
from toolspan.model.repair import repaired
from toolspan.runtime.conversation import Conversation
from toolspan.runtime.plan import Plan
from toolspan.runtime.view import Settled, View
from toolspan.settings import ModelSettings
from toolspan.types.actions import Action, End, GenerateReply, Say, Transfer
from toolspan.types.calls import FunctionCall, Media, Outcome
from toolspan.types.context import Caller
from toolspan.types.errors import UnsupportedError
from toolspan.types.events import Ended


class ToolLoop(Host, ABC):
    """One conversation on a platform with no loop of its own.

    Set `capabilities` and write `speak` and `hang_up`. Override `stream` to use the platform's
    model client, and `execute` to go through its tool registry.
    """

    conversation: Conversation
    repairs_requests = False
    """Set this if `stream` asks through `model_client`. Otherwise its messages come repaired."""

    def __init__(self, plan: Plan, settings: ModelSettings) -> None:
        self.plan = plan
        self.settings = settings
        self.apology = settings.apology
        self.speech: Speech | None = None
        """The turn in progress."""
        self.turns: set[asyncio.Future[None]] = set()
        """What `start_turn` began, until it is over."""
        self._one_turn = asyncio.Lock()
        self._batches: set[asyncio.Future[None]] = set()
        self._ending: asyncio.Task[None] | None = None

    @property
    def messages(self) -> list[ChatMessage]:
        """The history, without the system prompt."""
        return self.conversation.history.messages

    @abstractmethod
    def speak(self, text: str, final: bool) -> None:
        """Deliver a piece of the agent's speech. `final` closes the utterance."""

    @abstractmethod
    async def hang_up(self, how: Ended) -> None:
        """End or transfer the call. The agent has finished speaking."""

    def stream(
        self, view: View, messages: list[ChatMessage]
    ) -> AsyncGenerator[str | FunctionCall, None]:
        """One reply of the model: pieces of text, then calls. Raises `ModelError`.

        A turn's steps are all asked in one task, which ends with the turn.
        """
        tools = view.tools.translated(openai_tool, self.settings.tool_schema)
        return self.model_client.stream(view.model or self.plan.require_model(), messages, tools)

    def execute(
        self, call: FunctionCall, speech: Speech, media: Sequence[Media]
    ) -> Awaitable[Outcome]:
        """Run one call."""
        return self.conversation.call(call, native=self, speech=speech, media=media)

    def new_speech(self) -> Speech:
        """The next turn. A platform with audio gives one that knows when it has played."""
        return Speech()

    @cached_property
    def model_client(self) -> ModelClient:
        """toolspan's client, for this conversation."""
        return ModelClient(self.settings.model_timeout, self.conversation.session.notes)

    @asynccontextmanager
    async def connected(self, caller: Caller) -> AsyncIterator[Self]:
        """Open and greet, then close on the way out."""
        await self.open(caller)
        try:
            await self.greet()
            yield self
        finally:
            await self.close()

    async def open(self, caller: Caller) -> None:
        """Open the conversation. No user code runs yet but constructors."""
        self.conversation = await self.plan.open(caller, self)

    async def greet(self) -> None:
        """Start the conversation, and speak first if `on_enter` asks for that."""
        await self._take_turn(None, (), asked=False)

    async def send(self, text: str, media: Sequence[Media] = ()) -> None:
        """Answer the caller. Cancelling this is an interruption. Raises `ModelError`."""
        await self._take_turn(text, media, asked=True)

    async def hear(self, text: str) -> None:
        """The first half of `send`, for a platform that asks for answers separately."""
        async with self._one_turn:
            await self.conversation.start()
            await self.conversation.begin_turn(text)

    async def answer(self) -> None:
        """The second half of `send`. By itself it does not count as the caller speaking."""
        await self._take_turn(None, (), asked=True)

    def start_turn(self, turn: Callable[[], Awaitable[None]]) -> asyncio.Future[None]:
        """Take a turn on a live line, where nobody awaits it: if it fails, log and apologise."""
        return self.conversation.session.watch(
            asyncio.create_task(self._or_apologise(turn)), self.turns
        )

    async def _or_apologise(self, turn: Callable[[], Awaitable[None]]) -> None:
        try:
            await turn()
        except Exception as error:
            self.conversation.apologise(error, self.settings.apology)

    async def interrupt(self) -> None:
        """Stop the turn in progress, unless a tool has disallowed that. Its tools go on."""
        if self.speech:
            self.speech.interrupt()

    async def close(self) -> None:
        """The caller has gone."""
        for turn in self.turns:
            turn.cancel()
        if self.turns:
            await asyncio.wait(self.turns)
        await self.interrupt()
        await self.conversation.close()
        if "model_client" in vars(self):
            await self.model_client.aclose()

    async def _take_turn(self, text: str | None, media: Sequence[Media], asked: bool) -> None:
        conversation = self.conversation
        async with self._one_turn:
            if conversation.is_closed:
                raise UnsupportedError("The conversation has ended.")
            speech = self.speech = self.new_speech()
            try:
                opening = await conversation.start()
                if opening is not Settled.HANG_UP and (asked or opening.reply):
                    if text is None:
                        await conversation.catch_up()
                    else:
                        await conversation.begin_turn(text, media)
                    await self._respond(speech, media)
            finally:
                self.speech = None
        if self._ending:
            await asyncio.shield(self._ending)

    async def _respond(self, speech: Speech, media: Sequence[Media]) -> None:
        steps = speech.task = asyncio.create_task(self._steps(speech, media))
        try:
            await asyncio.wait([steps])
        finally:
            if not steps.done():  # This task was cancelled, which no tool can disallow.
                speech.interruptible = True
                speech.interrupt()
                await asyncio.wait([steps])
            if speech.interrupted:
                self.conversation.interrupted()
        await self.conversation.commit_handoff()
        if not steps.cancelled():
            steps.result()

    async def _steps(self, speech: Speech, media: Sequence[Media]) -> None:
        conversation, session = self.conversation, self.conversation.session
        await session.until_played()
        while not speech.interrupted:
            if calls := conversation.with_own_ids(await self._ask(conversation.view())):
                running = [self.execute(call, speech, media) for call in calls]
                # Shielded, since an interruption cancels no tool, even one that has yet to start.
                await asyncio.shield(session.watch(asyncio.gather(*running), self._batches))
                await session.until_played()
            settled = await conversation.settle()
            await session.until_played()
            if not settled.reply:
                break
        await speech.until_played()

    async def _ask(self, view: View) -> list[FunctionCall]:
        system = [{"role": "system", "content": view.instructions}] if view.instructions else []
        pieces: list[str] = []
        calls: list[FunctionCall] = []
        messages = [*system, *view.messages]
        if not (self.repairs_requests or type(self).stream is ToolLoop.stream):
            messages = repaired(messages)
        try:
            async with aclosing(self.stream(view, messages)) as reply:
                async for piece in reply:
                    if isinstance(piece, str):
                        pieces.append(piece)
                        self.speak(piece, False)
                    else:
                        calls.append(piece)
        finally:
            if pieces:  # Even half a sentence was heard.
                self.speak("", True)
                self.conversation.history.add_assistant("".join(pieces))
        return calls

    def perform(self, action: Action) -> Awaitable[object] | None:
        match action:
            case Say(text):
                self.speak(text, True)
            case GenerateReply(instructions):
                return self._ask(self.conversation.view().for_hold_message(instructions))
            case End() | Transfer():
                self._ending = self._ending or asyncio.create_task(self._end_after_turn())
        return None

    async def _end_after_turn(self) -> None:
        async with self._one_turn:
            if self._batches:  # After an interruption, one of these may yet transfer.
                await asyncio.wait(self._batches, timeout=self.plan.app_spec.end_timeout)
            await self.hang_up(self.conversation.session.ending or Ended())
            await self.conversation.close()
