"""What the model is given at each step, and so which of its calls may run."""

from collections.abc import Mapping
from typing import Any

from toolspan.agents.agent import Instructions
from toolspan.agents.instances import AgentInstances, is_enabled
from toolspan.agents.tables import ToolList
from toolspan.context.context import Context
from toolspan.context.threads import contained
from toolspan.model.one_off import with_one_off
from toolspan.runtime.handoff import Handoff
from toolspan.runtime.history import History
from toolspan.runtime.history_limit import describe_message
from toolspan.runtime.spec import BoundApp
from toolspan.runtime.view import NO_TOOLS, View
from toolspan.state.envelope import Progress
from toolspan.tools.options import ToolFlag
from toolspan.tools.tool import Tool
from toolspan.types.checks import wrong_value
from toolspan.types.model import Model

_FIRST_REPLY_ONLY = "For your first reply only: "


class Offer:
    """Reads one conversation, and changes nothing in it."""

    def __init__(
        self,
        app: BoundApp,
        agents: AgentInstances,
        progress: Progress,
        handoff: Handoff,
        history: History,
    ) -> None:
        self._app, self._agents, self._progress = app, agents, progress
        self._handoff, self._history = handoff, history
        self._session = agents.session
        self.is_loop_remote = False
        """Whether the platform asks the model, where toolspan cannot see each step."""

    def context(self) -> Context:
        """The context outside any call."""
        return Context(self._session, agent=self._agents.active.agent)

    @property
    def model(self) -> Model | None:
        shared, own = self._app.model, self._agents.active.agent.model
        if own := Model(own) if isinstance(own, str) else own:
            return shared.for_agent(own) if shared else own
        return shared

    @property
    def options(self) -> Mapping[str, Any]:
        return self._app.options_of(self._agents.active.spec.name, self._agents.active.agent)

    def view(self) -> View:
        bound, ctx = self._agents.active, self.context()
        with contained:  # Toolsets and instructions are users' code.
            tools = enabled = bound.enabled_tools(ctx, self._session.host.tools)
            parts = [
                _text(self._app.app_spec.instructions, ctx),
                _text(bound.agent.instructions, ctx),
                *enabled.instructions,
            ]
        if self._must_answer():
            tools = NO_TOOLS
        elif self._is_entering() and (enabled is not bound.table.tools or bound.table.flagged):
            allowed = ToolList(tool for tool in enabled if not self._withheld(tool))
            tools = enabled if allowed == enabled else allowed
        once = list(filter(None, self._session.reply_instructions))
        if self.is_loop_remote:  # It keeps the prompt until the next tool call.
            parts += [_FIRST_REPLY_ONLY + each.removeprefix(_FIRST_REPLY_ONLY) for each in once]
            once = []
        prompt = with_one_off("\n\n".join(filter(None, parts)), "\n\n".join(once))
        messages = self._history.messages
        can_hide = self._session.host.capabilities.has("history_limit")
        if limit := self._handoff.history_limit() if can_hide else None:
            messages = limit.apply(messages, describe_message)
        name = bound.spec.name
        return View(name, prompt, tools, enabled, self.model, self.options, messages, limit)

    def find(self, name: str) -> Tool | None:
        """The active agent's tool of that name, whether or not it may run now."""
        return self._agents.active.find(name, self.context(), self._session.host.tools)

    def offered(self, name: str) -> Tool | None:
        if self._progress.closed or self._must_answer():
            return None
        tool = self.find(name)
        if tool is None or self._withheld(tool):
            return None
        return tool if not tool.enabled or is_enabled(tool, self.context()) else None

    def is_over_limit(self) -> bool:
        """The model has called a tool though it was given none."""
        return self._steps_left() < 0

    def _steps_left(self) -> float:
        """A tool server sees no turns, so the limits of a turn are its client's to keep."""
        if not self._session.steers_replies:
            return float("inf")
        return self._app.app_spec.max_tool_steps - self._progress.steps

    def _must_answer(self) -> bool:
        return self._handoff.in_farewell or self._steps_left() <= 0

    def _is_entering(self) -> bool:
        return self._progress.entering and self._session.steers_replies

    def _withheld(self, tool: Tool) -> bool:
        return self._is_entering() and ToolFlag.IGNORE_ON_ENTER in tool.flags


def _text(instructions: Instructions, ctx: Context) -> str:
    text = instructions(ctx) if callable(instructions) else instructions
    if not isinstance(text, str | None):
        raise wrong_value("A function that gives instructions", text, "text as its result")
    return text or ""
