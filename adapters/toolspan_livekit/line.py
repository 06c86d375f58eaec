"""One conversation on a native session: its start, its handoffs and its end.

A handoff goes through `update_agent`. Returned from the tool, the native agent would be dropped by
an interruption, and LiveKit would discard whatever the caller said during a farewell.
"""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

from livekit.agents import ConversationItemAddedEvent, FunctionToolsExecutedEvent, llm
from livekit.agents.voice import SpeechHandle
from livekit.agents.voice.agent_activity import ActivityClosedError

from toolspan import Agent
from toolspan.adapter import Caller, Conversation, Plan
from toolspan_livekit.agent import NativeAgent, NativeSession
from toolspan_livekit.host import SessionHost, Turn
from toolspan_livekit.models import Models
from toolspan_livekit.phone import Phone
from toolspan_livekit.settings import LiveKitSettings
from toolspan_livekit.steps import Steps


class Line(SessionHost):
    """Joins core's conversation to an `AgentSession`."""

    conversation: Conversation

    def __init__(self, plan: Plan, settings: LiveKitSettings, phone: Phone) -> None:
        self.plan = plan
        self.settings = settings
        self.models = Models(plan, settings)
        self.steps = Steps(self)
        super().__init__(NativeSession(self), phone)
        self.successor: Agent | None = None
        """The target of a handoff, until its native agent is on the way."""
        self._farewell: Turn | None = None
        self._fallback: asyncio.Task[None] | None = None
        self._arrival: asyncio.Task[Any] | None = None
        self._backlog: list[Callable[[], SpeechHandle]] | None = None
        """Speech that waits while no native agent is there to say it."""
        self._closing: asyncio.Task[None] | None = None
        self.session.on("speech_created", lambda event: self.track(event.speech_handle))
        self.session.on("function_tools_executed", self._after_batch)
        self.session.on("conversation_item_added", self._after_item)
        self.session.on("close", self._after_close)

    async def start(self, caller: Caller, **options: Any) -> None:
        """Open the conversation and start the session. The greeting follows."""
        self.conversation = await self.plan.open(caller, self)
        agent = self.conversation.session.agents[self.conversation.agent]
        await self.session.start(self._arriving(agent, reply=False), **options)

    async def close(self) -> None:
        """The caller has gone. Running tools finish, and then `on_end` runs."""
        await self.session.aclose()
        if self._closing:
            await asyncio.shield(self._closing)
        else:  # It never started.
            await self.models.aclose()

    def speak(self, start: Callable[[], SpeechHandle]) -> asyncio.Future[None] | None:
        if self._backlog is not None:
            self._backlog.append(start)
            return None
        if self._is_reply_waiting():  # A hook that awaited this speech would wait for ever.
            start()
            return None
        return super().speak(start)

    def _is_reply_waiting(self) -> bool:
        """Whether a reply that is already in the queue needs the hooks to finish first."""
        ours = {*self._said, self.turn.handle if self.turn else None}
        queued = (each not in ours and not each.interrupted for each in self.speeches)
        return self.steps.waiting > 0 or (self._is_arriving() and any(queued))

    def _is_arriving(self) -> bool:
        return self._arrival is not None and not self._arrival.done()

    def expect(self, target: Any, turn: Turn) -> None:
        """A tool has handed off. If its turn does not complete that, the next lull does."""
        self.successor = target
        _cancel(self._fallback)
        self._fallback = asyncio.create_task(self._hand_over_when_idle(turn))
        self.keep_busy(self._fallback)

    async def _hand_over_when_idle(self, turn: Turn) -> None:
        """Any sooner, and LiveKit would discard what the caller is saying."""
        while True:
            if self.speeches:
                await asyncio.wait(self.speeches.values())
            with contextlib.suppress(ActivityClosedError, RuntimeError):  # The session is closing.
                await self.session.wait_for_idle()
            if not self.speeches:
                return self.hand_over(reply=not turn.interrupted)

    def _after_batch(self, event: FunctionToolsExecutedEvent) -> None:
        batch = self.steps.record(event)
        if batch is None or batch.turn.interrupted:
            return
        if self.conversation.farewell_due:
            self._farewell = batch.turn
        elif self.successor:
            self.hand_over(reply=event.has_tool_reply)
        if self._is_arriving():
            event.cancel_tool_reply()

    def _after_item(self, event: ConversationItemAddedEvent) -> None:
        # The turn is still open here, so a `session.run` goes on to the new agent's answer.
        has_spoken = isinstance(event.item, llm.ChatMessage) and event.item.role == "assistant"
        if has_spoken and self._farewell and not self._farewell.interrupted:
            self.hand_over(reply=True)

    def hand_over(self, reply: bool | llm.ChatMessage) -> None:
        """Have LiveKit put the successor's native agent in charge."""
        target, self.successor, self._farewell = self.successor, None, None
        _cancel(self._fallback)
        if target and not self._closing:
            self.session.update_agent(self._arriving(target, reply))

    def _arriving(self, agent: Agent, reply: bool | llm.ChatMessage) -> NativeAgent:
        native = NativeAgent(self, agent, reply)
        self._arrival = asyncio.create_task(native.entered.wait())
        self.keep_busy(self._arrival)
        return native

    async def leave(self, native: NativeAgent) -> None:
        """The native agent is about to go, at a handoff or at the end."""
        if self.session.current_agent is not native:
            await self.conversation.leave()
        self._backlog = self._backlog or []

    async def enter(self, native: NativeAgent) -> None:
        """The native agent is in charge: give it the history, run the hooks, and let it speak."""
        conversation, reply, interruptions = self.conversation, native.reply, self.interruptions
        try:
            await native.update_chat_ctx(self.session.history, exclude_invalid_function_calls=False)
            backlog, self._backlog = self._backlog or [], None
            for start in backlog:
                self.speak(start)
            await self.steps.settle()
            await conversation.commit_handoff()
            reply = (await conversation.start()).reply or reply
            await conversation.session.until_played()
            if isinstance(reply, llm.ChatMessage):
                self.speak(partial(self.session.generate_reply, user_input=reply))
            elif reply and not self._is_reply_waiting() and self.interruptions == interruptions:
                self.speak(self.session.generate_reply)
        finally:
            native.entered.set()

    def _after_close(self, event: object) -> None:
        _cancel(self._fallback, self._arrival)
        self._closing = asyncio.create_task(self._close())

    async def _close(self) -> None:
        await self.conversation.close()
        await self.models.aclose()


def _cancel(*tasks: asyncio.Task[Any] | None) -> None:
    for task in filter(None, tasks):
        task.cancel()
