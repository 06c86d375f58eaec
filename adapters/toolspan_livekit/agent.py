"""The native agent. It is given core's view, and LiveKit asks the model."""

import asyncio
import contextvars
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any, Protocol

from livekit import agents
from livekit.agents import llm

from toolspan_livekit.calls import AppTool
from toolspan_livekit.host import SessionHost
from toolspan_livekit.private import set_instructions

Reply = AsyncIterable[llm.ChatChunk]


class Listener(Protocol):
    """Whom a native agent tells of its events."""

    def on_enter(self) -> None: ...

    def on_exit(self, agent: "NativeAgent") -> None: ...

    def on_user_turn_completed(self) -> None: ...

    def reply(
        self, chat: llm.ChatContext, tools: list[llm.Tool], how: agents.ModelSettings
    ) -> Reply: ...


class NativeAgent(agents.Agent):
    """Stands for one agent, from when it takes over until it hands on."""

    def __init__(self, listener: Listener, **options: Any) -> None:
        super().__init__(**options)
        self.entered: asyncio.Future[contextvars.Context] = asyncio.Future()
        """The context of `on_enter`. Replies made in it honour LiveKit's `IGNORE_ON_ENTER`."""
        self._listener = listener
        self._shown = (self.instructions, self.tools)

    async def on_enter(self) -> None:
        self.entered.set_result(contextvars.copy_context())
        self._listener.on_enter()

    async def on_exit(self) -> None:
        self._listener.on_exit(self)

    async def on_user_turn_completed(
        self, turn_ctx: llm.ChatContext, new_message: llm.ChatMessage
    ) -> None:
        self._listener.on_user_turn_completed()

    def llm_node(
        self, chat_ctx: llm.ChatContext, tools: list[llm.Tool], model_settings: agents.ModelSettings
    ) -> Reply:
        return self._listener.reply(chat_ctx, tools, model_settings)

    async def take_over(self, host: SessionHost) -> None:
        """Replace the session's agent. Gets the whole history, and what is said in between."""
        session, missed = host.session, list[str]()

        def keep(event: agents.UserInputTranscribedEvent) -> None:
            if event.is_final and not host.is_realtime:
                missed.append(event.transcript)

        def stop_keeping(event: agents.ConversationItemAddedEvent) -> None:
            if isinstance(event.item, llm.AgentHandoff):  # From now on this agent hears it.
                session.off("user_input_transcribed", keep)

        await self._keep_history(session.history)
        # LiveKit discards a turn that ends while the last agent is closing.
        session.on("user_input_transcribed", keep)
        session.on("conversation_item_added", stop_keeping)
        session.update_agent(self)
        await host.unless_hung_up(self.entered)
        session.off("conversation_item_added", stop_keeping)
        if not (host.is_realtime or host.hung_up.done()):
            await self._keep_history(session.history)
            if text := " ".join(missed).strip():
                session.generate_reply(user_input=text, input_modality="audio")

    async def _keep_history(self, history: llm.ChatContext) -> None:
        await self.update_chat_ctx(history, exclude_invalid_function_calls=False)

    def shows(self, instructions: str, tools: list[llm.Tool]) -> bool:
        """Whether these are what it was last given."""
        return self._shown == (instructions, tools)

    async def show(self, instructions: str, tools: list[llm.Tool]) -> None:
        """Take what has changed. What a tool has set through LiveKit's own methods stays."""
        (old_instructions, old_tools), self._shown = self._shown, (instructions, list(tools))
        if instructions != old_instructions:
            await self.update_instructions(instructions)
        if tools != old_tools:
            history = self.chat_ctx.copy()
            native = [each for each in self.tools if not isinstance(each, AppTool)]
            await self.update_tools([*tools, *native])
            if isinstance(self.llm, llm.LLM):  # LiveKit has erased the calls of removed tools.
                await self._keep_history(history)

    async def ask(
        self,
        chat: llm.ChatContext,
        tools: list[llm.Tool],
        how: agents.ModelSettings,
        calls: list[llm.FunctionToolCall],
    ) -> AsyncIterator[llm.ChatChunk]:
        """LiveKit's own request. Its calls go into `calls`, so that half a reply runs nothing."""
        set_instructions(chat, self.instructions)
        how = how if tools else agents.ModelSettings()  # Providers refuse a choice among no tools.
        retries: list[agents.ErrorEvent] = []

        def forget_attempt(event: agents.ErrorEvent) -> None:
            if isinstance(event.error, llm.LLMError):
                retries.append(event)
                calls.clear()

        session = self.session
        session.on("error", forget_attempt)
        try:
            async for chunk in agents.Agent.default.llm_node(self, chat, tools, how):
                if isinstance(chunk, llm.ChatChunk):
                    if chunk.delta and chunk.delta.tool_calls:
                        calls += [each.model_copy() for each in chunk.delta.tool_calls]
                        delta = chunk.delta.model_copy(update={"tool_calls": []})
                        chunk = chunk.model_copy(update={"delta": delta})
                    yield chunk
        finally:
            session.off("error", forget_attempt)
        if retries:  # A failed attempt's last chunks can arrive after its error.
            calls[:] = {(each.name, each.arguments): each for each in calls}.values()
