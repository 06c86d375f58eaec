"""The `[backends.elevenlabs]` table."""

from functools import partial
from typing import ClassVar

from pydantic import Field, SecretStr

from toolspan_relay.settings import RelaySettings, secret_in


class ElevenLabsSettings(RelaySettings):
    secret_name: ClassVar[str] = "api_key"

    api_key: SecretStr | None = Field(
        default_factory=partial(secret_in, "ELEVENLABS_API_KEY"), min_length=1
    )
    """The key that the Speech Engine was made with."""
