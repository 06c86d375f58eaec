"""The turn loop: ask the model, run its calls, and keep a history that stays valid."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import cached_property
from typing import Self

from toolspan.agents.tables import ToolList
from toolspan.context.host import Host, Speech
from toolspan.model.client import ModelClient, openai_tool
from toolspan.model.messages import (
    ChatMessage,
    as_history,
    assistant_message,
    tool_message,
    user_message,
)
from toolspan.runtime.conversation import Conversation, View
from toolspan.runtime.plan import Plan
from toolspan.settings import ModelSettings
from toolspan.types.calls import FunctionCall, Media, Outcome
from toolspan.types.context import Caller, Message
from toolspan.types.errors import ModelError, UnsupportedError
from toolspan.types.events import Ended, Failed

log = logging.getLogger("toolspan")

CATCH_UP_SECONDS = 2.0
STILL_RUNNING = "The tool is still running. Its result will follow, so do not call it again."


class ToolLoop(Host, ABC):
    """One conversation on a platform with no loop of its own.

    Set `capabilities` and write `speak` and `hang_up`. Override `stream` to use the platform's
    model client, and `execute` to go through its tool registry.
    """

    conversation: Conversation

    def __init__(self, plan: Plan, settings: ModelSettings) -> None:
        self.plan = plan
        self.settings = settings
        self.messages: list[ChatMessage] = []
        """The history, without the system prompt."""
        self.speech: Speech | None = None
        """The turn in progress."""
        self.turns: set[asyncio.Future[None]] = set()
        """What `start_turn` began, until it is over."""
        self._one_turn = asyncio.Lock()
        self._batches: set[asyncio.Future[None]] = set()
        self._unrecorded: list[ChatMessage] = []
        self._ending: asyncio.Task[None] | None = None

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
        return self._client.stream(view.model or self.plan.require_model(), messages, tools)

    def execute(
        self, call: FunctionCall, speech: Speech, media: Sequence[Media]
    ) -> Awaitable[Outcome]:
        """Run one call."""
        return self.conversation.call(call, native=self, speech=speech, media=media)

    def new_speech(self) -> Speech:
        """The next turn. A platform with audio gives one that knows when it has played."""
        return Speech()

    @cached_property
    def _client(self) -> ModelClient:
        return ModelClient(self.settings.model_timeout)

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
            await self._hear(text, ())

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
            if self.conversation.progress.closed:
                return
            if isinstance(error, ModelError):
                log.error("Conversation %r: %s", self.conversation.session.id, error)
            else:
                log.exception("Conversation %r: a turn failed", self.conversation.session.id)
            if self.plan.emit:
                self.plan.emit(Failed(error))
            self.messages.append(assistant_message(self.settings.apology))
            self.speak(self.settings.apology, False)
            self.speak("", True)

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
        await self._close_conversation()
        if "_client" in vars(self):
            await self._client.aclose()

    async def _close_conversation(self) -> None:
        if self._batches:  # So that `on_end` finds their results in the history.
            await asyncio.wait(self._batches)
        await self.conversation.close()

    async def _take_turn(self, text: str | None, media: Sequence[Media], asked: bool) -> None:
        async with self._one_turn:
            if self.conversation.progress.closed:
                raise UnsupportedError("The conversation has ended.")
            speech = self.speech = self.new_speech()
            try:
                greeting = await self.conversation.start()
                if text is not None:
                    await self._hear(text, media)
                if asked or greeting.reply:
                    await self._respond(speech, media)
            finally:
                self.speech = None
        if self._ending:
            await asyncio.shield(self._ending)

    async def _hear(self, text: str, media: Sequence[Media]) -> None:
        try:
            if self._batches:  # From an interrupted turn. A result beats a note that it is coming.
                await asyncio.wait(self._batches, timeout=CATCH_UP_SECONDS)
        finally:
            self._record()
            self.messages.append(user_message(text, media))
        await self.conversation.begin_turn()

    async def _respond(self, speech: Speech, media: Sequence[Media]) -> None:
        steps = speech.task = asyncio.create_task(self._steps(speech, media))
        try:
            await asyncio.wait([steps])
        finally:
            if not steps.done():  # This task was cancelled, which no tool can disallow.
                speech.interruptible = True
                speech.interrupt()
                await asyncio.wait([steps])
            await self.conversation.commit_handoff()
        if not steps.cancelled():
            steps.result()

    async def _steps(self, speech: Speech, media: Sequence[Media]) -> None:
        conversation = self.conversation
        while not speech.interrupted:
            await conversation.session.until_played()
            if calls := await self._ask(conversation.view()):
                batch = self._start_batch(calls, speech, media)
                await asyncio.shield(batch)
            if not (await conversation.settle()).reply:
                break
        await conversation.session.until_played()
        await speech.until_played()

    async def _ask(self, view: View) -> list[FunctionCall]:
        system = [{"role": "system", "content": view.instructions}] if view.instructions else []
        pieces: list[str] = []
        calls: list[FunctionCall] = []
        try:
            async with aclosing(self.stream(view, [*system, *self.messages])) as reply:
                async for piece in reply:
                    if isinstance(piece, str):
                        pieces.append(piece)
                        self.speak(piece, False)
                    else:
                        calls.append(piece)
        finally:
            if pieces:  # Even half a sentence was heard.
                self.speak("", True)
                self.messages.append(assistant_message("".join(pieces)))
        return calls

    def _start_batch(
        self, calls: list[FunctionCall], speech: Speech, media: Sequence[Media]
    ) -> asyncio.Future[None]:
        # Calls join the history only with their results, and after what was said meanwhile.
        results = [tool_message(call.id, STILL_RUNNING) for call in calls]
        block = self._unrecorded = [assistant_message("", calls), *results]
        running = [self.execute(call, speech, media) for call in calls]

        async def finish(work: Awaitable[Outcome], result: ChatMessage) -> Sequence[Media]:
            outcome = await work
            result["content"] = outcome.text
            return outcome.media

        async def finish_all() -> None:
            finishing = list(map(finish, running, results))
            # Most batches hold one call, which needs no task of its own.
            returned = await asyncio.gather(*finishing) if calls[1:] else [await finishing[0]]
            if self._unrecorded is block:
                await self.conversation.session.until_played()
                self._record()
            if shown := [each for some in returned for each in some]:
                self.messages.append(user_message("The tools returned this.", shown))
            if speech.interrupted:
                await self.conversation.commit_handoff()

        return self.conversation.session.watch(asyncio.create_task(finish_all()), self._batches)

    def _record(self) -> None:
        self.messages += self._unrecorded
        self._unrecorded = []

    def history(self) -> Sequence[Message]:
        return as_history(self.messages)

    def say(self, text: str) -> None:
        self.messages.append(assistant_message(text))
        self.speak(text, True)

    def generate_reply(self, instructions: str) -> Awaitable[object]:
        view = self.conversation.view()
        prompt = "\n\n".join(filter(None, [view.instructions, instructions]))
        return self._ask(view._replace(instructions=prompt, tools=ToolList()))

    def end(self) -> None:
        self._ending = self._ending or asyncio.create_task(self._end_after_turn(Ended()))

    def transfer(self, number: str) -> None:
        self._ending = self._ending or asyncio.create_task(self._end_after_turn(Ended(number)))

    async def _end_after_turn(self, how: Ended) -> None:
        async with self._one_turn:
            await self.hang_up(how)
            await self._close_conversation()
