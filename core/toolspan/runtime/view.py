"""What core tells an adapter before and after each step of the model."""

import enum
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from toolspan.agents.tables import ToolList
from toolspan.model.messages import ChatMessage
from toolspan.model.one_off import split_one_off, with_one_off
from toolspan.runtime.history_limit import HistoryLimit
from toolspan.types.model import Model

NO_TOOLS = ToolList()


class View(NamedTuple):
    """What the model is to be given for its next step."""

    agent: str
    instructions: str
    tools: ToolList
    enabled: ToolList
    """The tools before this step's or turn's limits, for a platform without `step_control`."""
    model: Model | None
    options: Mapping[str, Any]
    """The agent's native options for this backend, with those from config."""
    messages: Sequence[ChatMessage]
    """The history, without the instructions, and within the agent's limit."""
    history_limit: HistoryLimit | None = None
    """That limit, for a platform that keeps the history itself."""

    def for_hold_message(self, instructions: str) -> "View":
        """The view for one line that the model speaks while a tool is running."""
        standing, _ = split_one_off(self.instructions)
        prompt = with_one_off(standing, instructions)
        return self._replace(instructions=prompt, tools=NO_TOOLS)


class Settled(enum.Enum):
    """What follows the start of a conversation, or a step of the model."""

    ASK_AGAIN = enum.auto()
    """The model is to speak, or to read its calls' results."""
    FAREWELL = enum.auto()
    """The outgoing agent speaks once. With `batches`, the next `settle` completes the handoff."""
    HANDED_OFF = enum.auto()
    """Another agent is now active, and it is to answer."""
    PAUSED = enum.auto()
    """A call waits for the user's answer to a `question`."""
    HANG_UP = enum.auto()
    """The turn is over, and `session.ending` says how the conversation ends."""
    DONE = enum.auto()
    """It is the caller's turn."""

    @property
    def reply(self) -> bool:
        """Whether to ask the model now."""
        return self in (Settled.ASK_AGAIN, Settled.FAREWELL, Settled.HANDED_OFF)
