"""`[backends.agno]`."""

import os

from agno.db.base import AsyncBaseDb, BaseDb
from agno.models.base import Model
from pydantic import Field, InstanceOf, PositiveFloat, SecretStr

from toolspan.adapter import ModelSettings, ServerSettings


def key_from_environment() -> SecretStr:
    """The key that any AgentOS demands by default."""
    return SecretStr(os.environ.get("OS_SECURITY_KEY", ""))


class AgnoSettings(ModelSettings, ServerSettings):
    """Where conversations are kept, and how AgentOS serves them."""

    port: int = Field(default=7777, ge=0, le=65535)
    id: str | None = Field(default=None, pattern=r"^[\w.-]+$")
    """The agent's id in AgentOS's paths. The default is the first agent's name."""
    model: InstanceOf[Model] | None = None
    """One of Agno's own models, in place of the app's."""
    db: SecretStr | BaseDb | AsyncBaseDb = SecretStr("sqlite:///toolspan.db")
    """A SQLite or PostgreSQL URL, or one of Agno's database objects."""
    store: SecretStr | None = None
    """Where replicas lock a session. PostgreSQL does that itself."""
    busy_timeout: PositiveFloat = 120.0
    """Seconds that a run waits for earlier runs of its session."""
    security_key: SecretStr = Field(default_factory=key_from_environment)
    """The bearer token that AgentOS demands."""
