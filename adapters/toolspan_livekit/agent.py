"""The native agent. It is given core's view, and LiveKit asks the model."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncGenerator, AsyncIterable
from typing import Any, NamedTuple, Protocol
from weakref import WeakKeyDictionary

from livekit import agents
from livekit.agents import llm
from livekit.agents.voice import SpeechHandle

from toolspan.adapter import HistoryLimit, ModelStep
from toolspan_livekit.calls import is_app_tool
from toolspan_livekit.early import Piece
from toolspan_livekit.history import limited
from toolspan_livekit.host import SessionHost
from toolspan_livekit.private import set_instructions

Reply = AsyncIterable[Piece]


class Prompt(NamedTuple):
    """Core's view in LiveKit's terms."""

    instructions: str
    tools: list[llm.Tool]
    model: llm.LLM[Any] | llm.RealtimeModel


class Listener(Protocol):
    """Receives a native agent's events."""

    def on_enter(self) -> None: ...

    def on_exit(self, agent: "NativeAgent") -> None: ...

    def on_user_turn_completed(self, chat: llm.ChatContext) -> None: ...

    def reply(
        self, chat: llm.ChatContext, tools: list[llm.Tool], model_settings: agents.ModelSettings
    ) -> Reply: ...


class NativeAgent(agents.Agent):
    """Stands for one agent, from when it takes over until it hands on."""

    def __init__(self, listener: Listener, prompt: Prompt, **options: Any) -> None:
        instructions, tools, model = self.shown = prompt
        super().__init__(instructions=instructions, tools=[*tools], llm=model, **options)
        self.entered: asyncio.Future[contextvars.Context] = asyncio.Future()
        """The context of `on_enter`. Replies made in it honour LiveKit's `IGNORE_ON_ENTER`."""
        self._listener = listener
        self._tools_at_speech_start = WeakKeyDictionary[SpeechHandle, list[llm.Tool]]()

    async def on_enter(self) -> None:
        self.entered.set_result(contextvars.copy_context())
        self._listener.on_enter()

    async def on_exit(self) -> None:
        self._listener.on_exit(self)

    async def on_user_turn_completed(
        self, turn_ctx: llm.ChatContext, new_message: llm.ChatMessage
    ) -> None:
        self._listener.on_user_turn_completed(turn_ctx)

    def llm_node(
        self, chat_ctx: llm.ChatContext, tools: list[llm.Tool], model_settings: agents.ModelSettings
    ) -> Reply:
        return self._listener.reply(chat_ctx, tools, model_settings)

    async def take_over(self, host: SessionHost, limit: HistoryLimit | None) -> None:
        """Replace the session's agent. Gets the history, and what is said in between."""
        session, missed = host.session, list[str]()

        def keep(event: agents.UserInputTranscribedEvent) -> None:
            if event.is_final and not host.is_realtime:
                missed.append(event.transcript)

        def stop_keeping(event: agents.ConversationItemAddedEvent) -> None:
            if isinstance(event.item, llm.AgentHandoff):  # From now on this agent hears it.
                session.off("user_input_transcribed", keep)

        await self.set_history(limited(session.history, limit))
        # LiveKit discards a turn that ends while the last agent is closing.
        session.on("user_input_transcribed", keep)
        session.on("conversation_item_added", stop_keeping)
        session.update_agent(self)
        await host.unless_hung_up(self.entered)
        session.off("conversation_item_added", stop_keeping)
        if host.hung_up.done():
            return
        history = limited(session.history, limit)  # The last agent's tools may have ended by now.
        if host.is_realtime:
            await self.add_to_history([i for i in history.items if hasattr(i, "call_id")])
        else:
            await self.set_history(history)
            if text := " ".join(missed).strip():
                session.generate_reply(user_input=text, input_modality="audio")

    async def set_history(self, history: llm.ChatContext) -> None:
        """Replace it, and keep even the calls of tools that this agent does not have."""
        await self.update_chat_ctx(history, exclude_invalid_function_calls=False)

    async def add_to_history(self, items: list[llm.ChatItem]) -> None:
        """Insert the items that it lacks."""
        known = {item.id for item in self.chat_ctx.items}
        if missing := [item for item in items if item.id not in known]:
            history = self.chat_ctx.copy()
            # A realtime server deletes what it is not sent, and it is ahead of LiveKit's copy.
            with contextlib.suppress(RuntimeError):  # This agent has no such server now.
                history.merge(self.realtime_llm_session.chat_ctx)
            history.insert([item for item in missing if not history.get_by_id(item.id)])
            await self.set_history(history)

    async def show(self, prompt: Prompt) -> None:
        """Apply the parts that differ from the last prompt.

        So a user's own `update_instructions` or `update_tools` stays until core changes that part.
        """
        old, self.shown = self.shown, prompt
        if prompt.model is not old.model:
            self.update_options(llm=prompt.model)
        if prompt.instructions != old.instructions:
            await self.update_instructions(prompt.instructions)
        if prompt.tools != old.tools:
            history = self.chat_ctx.copy()
            await self.update_tools([*prompt.tools, *_livekit_tools(self.tools)])
            if isinstance(self.llm, llm.LLM):  # LiveKit has erased the calls of removed tools.
                await self.set_history(history)

    def note_tools(self, speech: SpeechHandle) -> None:
        """LiveKit lists a speech's tools as it creates it, for all its steps."""
        self._tools_at_speech_start[speech] = self.shown.tools

    def offer(
        self, speech: SpeechHandle, allowed: list[llm.Tool], listed: list[llm.Tool]
    ) -> list[llm.Tool]:
        """A step's tools: those that core allows, and LiveKit's own.

        A tool that `generate_reply(tools=)` or `IGNORE_ON_ENTER` took off the list stays off.
        """
        at_start = self._tools_at_speech_start.get(speech, [])
        if listed == at_start:
            return allowed
        omitted = set(at_start).difference(listed)
        return [*(each for each in allowed if each not in omitted), *_livekit_tools(listed)]

    async def ask(
        self,
        chat: llm.ChatContext,
        tools: list[llm.Tool],
        model_settings: agents.ModelSettings,
        calls: list[llm.FunctionToolCall],
        step: ModelStep,
    ) -> AsyncGenerator[llm.ChatChunk, None]:
        """LiveKit's own request. Its calls go into `calls`, so that half a reply runs nothing."""
        set_instructions(chat, self.instructions)
        model_settings = (
            model_settings if tools else agents.ModelSettings()
        )  # Providers refuse a choice among no tools.
        retries: list[agents.ErrorEvent] = []

        def forget_attempt(event: agents.ErrorEvent) -> None:
            if isinstance(event.error, llm.LLMError):
                retries.append(event)
                calls.clear()

        session = self.session
        session.on("error", forget_attempt)
        try:
            with step:
                async for chunk in agents.Agent.default.llm_node(self, chat, tools, model_settings):
                    if isinstance(chunk, llm.ChatChunk):
                        step.note_token()
                        if chunk.delta and chunk.delta.tool_calls:
                            calls += [each.model_copy() for each in chunk.delta.tool_calls]
                            delta = chunk.delta.model_copy(update={"tool_calls": []})
                            chunk = chunk.model_copy(update={"delta": delta})
                        yield chunk
        finally:
            session.off("error", forget_attempt)
        if retries:  # A failed attempt's last chunks can arrive after its error.
            calls[:] = {(each.name, each.arguments): each for each in calls}.values()


def _livekit_tools(tools: list[Any]) -> list[Any]:
    return [each for each in tools if not is_app_tool(each)]
