"""The `[backends.mcp]` table."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt, SecretStr, field_validator

from toolspan.adapter import ServerSettings


class MCPSettings(ServerSettings):
    transport: Literal["stdio", "streamable-http"] = "stdio"
    token: SecretStr | None = None
    """The bearer token that HTTP clients must send."""
    max_sessions: PositiveInt = 1000
    """HTTP clients at one time. One more is refused, and none is evicted."""
    session_idle_timeout: PositiveFloat = 1800.0
    """Seconds until the conversation of an HTTP client that has gone silent is closed."""
    model_timeout: PositiveFloat = 30.0
    """Seconds that `chat` waits for the model. A served app calls no model."""

    @field_validator("workers")
    @classmethod
    def _only_one(cls, workers: int) -> int:
        if workers > 1:
            raise ValueError("an MCP session lives in one process, so use 1 and add replicas")
        return workers
