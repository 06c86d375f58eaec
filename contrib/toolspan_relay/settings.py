"""The settings that the three backends share."""

import os
from typing import ClassVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, SecretStr

from toolspan.adapter import ModelSettings, ServerSettings, Store
from toolspan.adapter.serving import open_store


class RelaySettings(ServerSettings, ModelSettings):
    secret_name: ClassVar[str]
    """The vendor's setting that connections are verified with."""

    store: SecretStr | None = None
    """Where processes record which of them has each call, such as `redis://host:6379/0`."""
    reconnect_timeout: NonNegativeFloat = 15.0
    """Seconds that a conversation waits for the platform after its socket drops."""
    max_frame_size: int = Field(default=4_000_000, gt=0, le=16_000_000)
    """In characters. A frame may hold a long call's transcript. Uvicorn stops at 16 MB."""
    drain_timeout: PositiveFloat = 1800.0
    """Long enough for a phone call to finish."""

    @property
    def secret(self) -> str:
        """That setting's value, or empty text."""
        given: SecretStr | None = getattr(self, self.secret_name)
        return given.get_secret_value() if given else ""

    def open_store(self) -> Store:
        """Raises `ConfigError` if the URL is unknown, or several workers would share nothing."""
        return open_store(self.store.get_secret_value() if self.store else None, self.workers)


def secret_in(variable: str) -> SecretStr | None:
    """The secret in a vendor's usual environment variable."""
    return SecretStr(value) if (value := os.environ.get(variable)) else None
