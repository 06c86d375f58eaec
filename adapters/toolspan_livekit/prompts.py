"""Core's agents and views, in LiveKit's terms."""

from livekit.agents import llm

from toolspan.adapter import Conversation, Plan, View
from toolspan.adapter.schema import ToolList
from toolspan_livekit.agent import Listener, NativeAgent, Prompt
from toolspan_livekit.calls import native_tool
from toolspan_livekit.models import Models
from toolspan_livekit.session import agent_options
from toolspan_livekit.settings import LiveKitSettings


class Prompts:
    """Makes one conversation's prompts and native agents, with its own model clients."""

    def __init__(self, plan: Plan, settings: LiveKitSettings, models: Models) -> None:
        self._plan, self._settings, self._models = plan, settings, models

    def of(self, view: View) -> Prompt:
        """What a native agent holds between replies."""
        model = self._models.for_agent(view.model, view.options)
        return Prompt(view.instructions, self.tools(view.enabled), model)

    def tools(self, tools: ToolList) -> list[llm.Tool]:
        return tools.translated(native_tool, self._settings.tool_schema)

    def native_agent(self, conversation: Conversation, listener: Listener) -> NativeAgent:
        """For the active agent. Its instructions may depend on hooks, so `show` completes it."""
        name, options = conversation.agent, conversation.options
        agent, tools = conversation.session.agents[name], self._plan.agents[name].table.tools
        model = self._models.for_agent(conversation.model, options)
        instructions = agent.instructions if isinstance(agent.instructions, str) else ""
        parts = agent_options({} if self._plan.text_chat else options, model, self._settings)
        prompt = Prompt(instructions, self.tools(tools), model)
        return NativeAgent(listener, prompt, id=agent.name, **parts)
