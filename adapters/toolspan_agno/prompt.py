"""What Agno has prepared for the model, with a place in it for the active agent's instructions."""

from collections.abc import Sequence
from typing import NamedTuple

from agno.models.message import Message as AgnoMessage

PLACEHOLDER = "<toolspan:instructions>"
"""Agno builds its system message around this. So it never sees, expands or stores the app's."""


class Prompt(NamedTuple):
    """Agno's messages for one run."""

    system: AgnoMessage
    examples: Sequence[AgnoMessage]
    """The agent's `additional_input`."""
    has_history: bool
    own: list[AgnoMessage]
    """The caller's line, or all of a paused run."""

    def opening(self, instructions: str) -> list[AgnoMessage]:
        """What comes before the history in a request."""
        before, found, after = self.system.get_content_string().partition(PLACEHOLDER)
        if found:
            text = before + (instructions + after if instructions else after.lstrip())
        else:  # The built agent has instructions or a system message of its own.
            text = "\n\n".join(filter(None, [instructions, before]))
        system = [self.system.model_copy(update={"content": text})] if text else []
        return [*system, *self.examples]
