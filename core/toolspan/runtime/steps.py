"""The steps of one turn: ask the model, run its calls, and ask again."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Mapping, Sequence
from contextlib import aclosing
from functools import cached_property
from typing import Any

from toolspan.calls.approval import Resolver
from toolspan.calls.spoken_confirmation import note_unfinished
from toolspan.context.host import Host, Speech
from toolspan.model.client import ModelClient, openai_tool
from toolspan.model.messages import ChatMessage
from toolspan.model.repair import repaired
from toolspan.runtime.conversation import Conversation
from toolspan.runtime.history import WAITING
from toolspan.runtime.model_step import ModelStep
from toolspan.runtime.plan import Plan
from toolspan.runtime.view import Settled, View
from toolspan.settings import ModelSettings
from toolspan.types.calls import FunctionCall, Media, Outcome, ToolCall


class StepLoop(Host, ABC):
    """Runs the steps of one turn. `ToolLoop` adds the order of turns and the hang-up."""

    conversation: Conversation
    step: ModelStep
    """The latest request to the model."""
    uses_model_client = False
    """Set this if `stream` asks through `model_client`. Otherwise its messages come repaired."""

    def __init__(self, plan: Plan, settings: ModelSettings) -> None:
        self.plan = plan
        self.settings = settings
        self.apology = settings.apology
        self.waiting: list[FunctionCall] = []
        """The calls that `resume` will take up. A platform that stores a pause restores them."""
        self._is_paused = self._has_spoken = False
        self._keys: Mapping[str, str] = {}
        self._resolver: Resolver | None = None
        self._refusals: Mapping[str, Outcome] = {}
        self.batches: set[asyncio.Future[Any]] = set()
        """The batches that are running. Each gives its calls' outcomes."""

    @property
    def messages(self) -> list[ChatMessage]:
        """The history, without the system prompt."""
        return self.conversation.history.messages

    @property
    def native_context(self) -> Any:
        """What tools and hooks get as `ctx.native`."""
        return self

    @property
    def call_context(self) -> Any:
        """What tools get instead, if the platform has something of its own for a turn."""
        return self.native_context

    @abstractmethod
    def speak(self, text: str, final: bool) -> None:
        """Deliver a piece of the agent's speech. `final` closes the utterance."""

    def stream(
        self, view: View, messages: list[ChatMessage]
    ) -> AsyncGenerator[str | FunctionCall, None]:
        """One reply of the model: pieces of text, then calls. Raises `ModelError`.

        A turn's steps are all asked in one task, which ends with the turn.
        """
        tools = view.tools.translated(openai_tool, self.settings.tool_schema)
        return self.model_client.stream(view.model or self.plan.require_model(), messages, tools)

    def note_unfinished(self, words: str) -> None:
        """The model broke off after these words. Call this if `stream` delivers words itself."""
        note_unfinished(self.conversation.session, words)

    def screen(self, calls: Sequence[FunctionCall]) -> Mapping[str, Outcome]:
        """See a reply's calls before any runs. Gives, by id, those that the platform refuses."""
        return {}

    def reused_keys(self, calls: Sequence[FunctionCall]) -> Mapping[str, str]:
        """By id, the earlier calls' keys that `before_batch` will choose, for a pause to show."""
        return {}

    async def before_batch(self, calls: Sequence[FunctionCall]) -> Mapping[str, str]:
        """Record calls that are about to start. Gives, by id, the idempotency keys it chose."""
        return {}

    def execute(
        self, call: FunctionCall, speech: Speech, media: Sequence[Media]
    ) -> Awaitable[Outcome]:
        """Run one call."""
        return self.conversation.call(
            call,
            native=self.call_context,
            speech=speech,
            media=media,
            idempotency_key=self._keys.get(call.id),
            resolver=self._resolver,
            refusal=self._refusals.get(call.id),
        )

    def ask_user(self, question: ToolCall) -> None:
        """Show a call that needs an answer. The turn ends there, until `resume`."""
        raise NotImplementedError(f"{type(self).__name__} declares pause, so it needs ask_user.")

    @cached_property
    def model_client(self) -> ModelClient:
        """toolspan's client, for this conversation."""
        return ModelClient(self.settings.model_timeout, self.conversation.session.notes)

    @property
    def _asks_model_client(self) -> bool:
        return self.uses_model_client or type(self).stream is StepLoop.stream

    async def _respond(
        self, speech: Speech, media: Sequence[Media], resolver: Resolver | None = None
    ) -> None:
        steps = speech.task = asyncio.create_task(self._steps(speech, media, resolver))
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

    async def _steps(
        self, speech: Speech, media: Sequence[Media], resolver: Resolver | None
    ) -> None:
        conversation, session = self.conversation, self.conversation.session
        await session.until_played()
        while not speech.interrupted:
            self._resolver, self._refusals = resolver, {}
            if resolver:
                calls, self.waiting, resolver = self.waiting, [], None
                conversation.history.reopen_batch({call.id for call in calls})
                await self._run_batch(calls, speech, media)
            elif calls := conversation.with_own_ids(
                await self._ask(conversation.view(), speech, media)
            ):
                self._refusals = self.screen(calls)
                await self._run_or_pause(calls, speech, media)
            settled = await conversation.settle()
            self._is_paused = settled is Settled.PAUSED
            await session.until_played()
            if not settled.reply:
                break
        await speech.until_played()

    async def _run_batch(
        self, calls: list[FunctionCall], speech: Speech, media: Sequence[Media]
    ) -> None:
        session = self.conversation.session
        self._keys = await self.before_batch(calls)
        running = [self.execute(call, speech, media) for call in calls]
        # Shielded, since an interruption cancels no tool, even one that has yet to start.
        await asyncio.shield(session.watch(asyncio.gather(*running), self.batches))
        await session.until_played()

    async def _run_or_pause(
        self, calls: list[FunctionCall], speech: Speech, media: Sequence[Media]
    ) -> None:
        conversation, history = self.conversation, self.conversation.history
        allowed = [call for call in calls if call.id not in self._refusals]
        questions: dict[str, ToolCall] = {}
        if self.capabilities.has("pause") and not self.plan.app_spec.resolver:
            keys = self.reused_keys(allowed)
            for call in allowed:
                asked = await conversation.question(
                    call, native=self.native_context, media=media, idempotency_key=keys.get(call.id)
                )
                questions |= {call.id: asked} if asked else {}
        waiting = [call for call in allowed if call.id in questions]
        if waiting and len(self.plan.agents) > 1:  # A handoff would take the paused tool away.
            waiting = [call for call in allowed if not conversation.is_decided(call)]
        await self._run_batch([call for call in calls if call not in waiting], speech, media)
        self.waiting = waiting or self.waiting
        for call in waiting:
            history.set_result(history.add_call(call), Outcome(WAITING))
        for question in questions.values():
            self.ask_user(question)

    async def _ask(
        self, view: View, speech: Speech | None = None, media: Sequence[Media] = ()
    ) -> list[FunctionCall]:
        system = [{"role": "system", "content": view.instructions}] if view.instructions else []
        pieces: list[str] = []
        calls: list[FunctionCall] = []
        messages = [*system, *view.messages]
        if not self._asks_model_client:
            # An adapter's own conversion may take a message with calls to have no words.
            messages = repaired(messages, join=False)
        step = self.step = self.conversation.model_step(
            lambda call: {"native": self.call_context, "speech": speech, "media": media}
        )
        step.may_start = speech is not None  # A hold message has no calls.
        if speech:
            self.conversation.silence.set_unread(False)
        try:
            with step:
                async with aclosing(self.stream(view, messages)) as reply:
                    async for piece in reply:
                        step.note_token()
                        if isinstance(piece, str):
                            pieces.append(piece)
                            self.speak(piece, False)
                        else:
                            calls.append(piece)
        except BaseException as error:
            if pieces:
                self.note_unfinished("".join(pieces))
            if not self.conversation.excuses(error):
                raise
            calls = []
        finally:
            if pieces:  # Even half a sentence was heard.
                self.speak("", True)
                self._has_spoken = True
                self.conversation.history.add_assistant("".join(pieces))
        return calls
