"""The `[backends.openai-agents]` table."""

import agents
from agents.lifecycle import RunHooksBase

from toolspan.adapter import (
    ModelSettings,
)


class AgentsSettings(ModelSettings):
    model: agents.Model | None = None
    """One of the SDK's own model objects, in place of the app's model."""
    tracing: bool = False
    """Send traces, with the conversation in them, to the SDK's processors: by default, OpenAI."""
    hooks: RunHooksBase | None = None
    """The SDK's `RunHooks`, for every run."""
