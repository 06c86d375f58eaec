"""The `[backends.smallest]` table."""

from typing import Literal

from pydantic import Field, PositiveFloat, SecretStr
from smallestai.atoms.crew.clients.base import BaseLLMClient

from toolspan.adapter import ModelSettings, ServerSettings


class SmallestSettings(ServerSettings, ModelSettings):
    """Voice, transcription and barge-in are not here, since Smallest's dashboard owns them."""

    token: SecretStr | None = Field(default=None, min_length=1)
    """The bearer token that a connection must carry."""
    drain_timeout: PositiveFloat = 1800.0
    """Long enough for a phone call to finish."""
    model: BaseLLMClient | None = None
    """One of Smallest's own model clients, in place of `[model]`."""
    on_hold_music: Literal["ringtone", "relaxing_sound", "uplifting_beats", "none"] | None = None
    """What the caller hears during a transfer. Music makes it a warm one."""
    sdk_logs: bool = False
    """Let Smallest's SDK write to loguru. It logs phone numbers and call variables."""
