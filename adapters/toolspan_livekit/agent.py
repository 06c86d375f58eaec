"""The native agent and session that a conversation runs in. They pass everything to its line."""

import asyncio
from collections.abc import AsyncIterable
from typing import TYPE_CHECKING, Any

from livekit import agents
from livekit.agents import APIConnectOptions, inference, llm
from livekit.agents.voice.agent_session import SessionConnectOptions

from toolspan import Agent
from toolspan_livekit.settings import Pipeline
from toolspan_livekit.steps import native_tool

if TYPE_CHECKING:
    from toolspan_livekit.line import Line


class NativeAgent(agents.Agent):
    """Stands for one agent, from when it takes over until it hands on.

    `reply` says whether it answers on entering, or is the caller's message that it must answer.
    """

    def __init__(self, line: "Line", agent: Agent, reply: bool | llm.ChatMessage) -> None:
        options = None if line.plan.text_chat else agent.options.get("livekit")
        declared = line.plan.agents.get(agent.name, line.plan.entry)
        # Each step replaces the instructions, the tools and the model with what core then offers.
        super().__init__(
            id=agent.name,
            instructions=agent.instructions if isinstance(agent.instructions, str) else "",
            tools=declared.table.tools.translated(native_tool, line.settings.tool_schema),
            **(Pipeline.model_validate(options).voice() if options else {}),
        )
        self.reply = reply
        self.entered = asyncio.Event()
        self._line = line

    async def on_enter(self) -> None:
        await self._line.enter(self)

    async def on_exit(self) -> None:
        await self._line.leave(self)

    async def on_user_turn_completed(
        self, turn_ctx: llm.ChatContext, new_message: llm.ChatMessage
    ) -> None:
        await self._line.steps.catch_up()
        if self._line.successor:  # The caller talked over a handoff. The new agent answers them.
            self._line.hand_over(new_message)
            raise llm.StopResponse

    def llm_node(
        self, chat_ctx: llm.ChatContext, tools: list[llm.Tool], model_settings: agents.ModelSettings
    ) -> AsyncIterable[llm.ChatChunk | str]:
        return self._line.steps.take(self, chat_ctx, tools, model_settings)


class NativeSession(agents.AgentSession[Any]):
    """Its `userdata` is the conversation's, whichever side assigns it."""

    def __init__(self, line: "Line") -> None:
        self.line = line
        settings = line.settings
        voice = {} if line.plan.text_chat else settings.voice()
        listens = "stt" in voice
        # LiveKit's defaults would send audio to its cloud, and start turns on draft transcripts.
        turns = {
            "turn_detection": inference.TurnDetector(version="v1-mini") if listens else "manual",
            "preemptive_generation": {"enabled": False},
            **voice.pop("turn_handling", {}),
        }
        turns["interruption"] = {"mode": "vad", **turns.get("interruption", {})}
        connection = APIConnectOptions(max_retry=0, timeout=settings.model_timeout)
        options: dict[str, Any] = {
            "llm": line.models.default(),
            "turn_handling": turns,
            "conn_options": SessionConnectOptions(llm_conn_options=connection),
            "max_tool_steps": line.plan.app_spec.max_tool_steps + 1,  # Core's limit comes first.
            **({} if listens else {"vad": None}),
        }
        super().__init__(**options | voice | settings.session_options)

    @property
    def userdata(self) -> Any:
        return self.line.conversation.session.userdata

    @userdata.setter
    def userdata(self, value: Any) -> None:
        self.line.conversation.session.userdata = value
